#include "models/blocks/dynamic_convolution.h"

#include "models/blocks/row_arithmetic.h"
#include "plan/peer.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int max_dynamic_taps = 16;

// Gives each row the one before it, and a sequence's first row zeros. A Convolve would need a state.
class RowShifter final : public Peer {
public:
    void exchange(const Batch& batch, const Parcels& parcels) override {
        const size_t width = parcels.sent[0].size() / batch.rows.size();
        for (size_t row = 0; row < batch.rows.size(); ++row) {
            const std::span<float> shifted = parcels.received[0].subspan(row * width, width);
            if (row > 0 && batch.rows[row - 1].sequence == batch.rows[row].sequence) {
                std::ranges::copy(parcels.sent[0].subspan((row - 1) * width, width), shifted.begin());
            } else {
                std::ranges::fill(shifted, 0.0F);
            }
        }
    }
};

}  // namespace

Branch between_convolutions(const Scope& layer, const std::string& name, const Input& input,
                            const std::function<Branch(const Input&)>& block) {
    if (!layer.has_tensor(name + "_proj")) return block(input);
    Plan& plan = layer.plan();
    const int width = plan.width(input.value);
    const int taps = layer.size("conv_kernel_size", {.max = max_dynamic_taps});
    const int group_size = layer.size("conv_group_size");
    layer.require_divisor("conv_group_size", group_size, width, "values");
    const int groups = width / group_size;
    const Tensor& stored = layer.exact_tensor(name + "_base");
    check_shape(stored, std::array<int64_t, 3>{width, taps, 2});
    const Tensor bases = reshaped(stored, {width, 2 * taps});
    const ValueId corrections = project(layer, input, layer.linear(name + "_proj", width, 2 * taps * groups));

    const auto convolve_side = [=, &plan](int side, ValueId rows, Destination to) {
        for (int tap = side * taps; tap < (side + 1) * taps; ++tap) {
            if (tap > side * taps) {
                const ValueId earlier = plan.add_value(width);
                layer.append(Exchange{{rows}, {earlier}, std::make_shared<RowShifter>()});
                rows = earlier;
            }
            const VectorId base = plan.vectors.add(reshaped(slice_rows(bases, tap, 1), {width}));
            const ValueId correction = plan.add_value(groups);
            layer.append(Combine{{corrections}, correction, {{tap * groups, 0, groups}}});
            multiply_into(layer, to, constant_rows(layer, rows, base), rows);
            to.accumulate = true;
            multiply_into(layer, to, {rows}, correction);
        }
    };
    const ValueId convolved = plan.add_value(width);
    convolve_side(0, copy_of(layer, input), {convolved, false});
    return
        [=, result = evaluate(layer, block({convolved}))](Destination to) { convolve_side(1, result, to); };
}

void map_convolutions(const Mapping& layer, const std::string& from, const std::string& name) {
    layer.move(from + ".base_kernel", name + "_base");
    layer.rename(from + ".kernel_projection", name + "_proj");
}

}  // namespace taruca
