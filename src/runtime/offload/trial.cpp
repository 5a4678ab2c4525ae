#include <cmath>
#include <random>

#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "quant/fit_blocks.h"
#include "runtime/offload/offload_backend.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

constexpr int head_size = 64;
constexpr int width = 4 * head_size;
// Each takes other kernels, and the last is past attention's first segment.
constexpr std::array trial_steps{1, 3, 24, 104, 1};
// Of the largest value. A back end may round a matmul's inputs to 8 bits.
constexpr float tolerance = 0.03F;

Plan tiny_layer() {
    Plan plan;
    std::mt19937 random(1);
    const auto matrix = [&](TensorType type, const std::vector<int64_t>& shape = {width, width}) {
        const Tensor outline{"trial", type, shape};
        std::vector<float> values(outline.value_count());
        for (float& value : values) value = (static_cast<float>(random() % 2001) - 1000) / 10000;
        std::vector<std::byte> bytes(outline.bytes());
        if (is_quantized(type)) {
            fit_blocks(type, SearchEffort::brief, values, std::vector<float>(shape[0], 1), bytes);
        } else {
            quantize(type, values, bytes);
        }
        return plan.matrices.add(tensor_from_bytes("trial", type, shape, std::move(bytes)));
    };
    const Input stream{plan.add_value(width), Norm{width, 1e-6F}};
    const ValueId queries = plan.add_value(width);
    const ValueId keys = plan.add_value(width);
    const ValueId values = plan.add_value(width);
    const ValueId mixed = plan.add_value(width);
    const ValueId hidden = plan.add_value(width);
    const CacheId cache = plan.caches.add({width / head_size, head_size, head_size});
    const RopeId rope = plan.ropes.add({Rope::Pairing::half, std::vector<float>(head_size / 2, 0.1F)});
    const Linear eight_bits{matrix(TensorType::q8_0)};
    const Linear four_bits{matrix(TensorType::q4_k)};
    const Linear five_bits{matrix(TensorType::q5_k)};
    const Linear six_bits{matrix(TensorType::q6_k)};  // whose scales are subnormal
    const Linear halves{matrix(TensorType::f16)};
    // Both experts are chosen, so that rounding cannot change the choice.
    const Route route{plan.add_value(2), true, plan.add_value(2), plan.add_value(2)};
    const Linear up{matrix(TensorType::q4_k, {width, 32, 2})};
    const Linear down{matrix(TensorType::q8_0, {32, width, 2})};
    plan.operations = {
        Embed{.table = eight_bits.matrix, .output = stream.value},
        Embed{.table = matrix(TensorType::f32, {2, width}), .output = route.logits},
        Project{stream, {{eight_bits, queries}, {four_bits, keys}, {six_bits, values}}},
        PrepareAttention{.queries = queries, .keys = keys, .values = values, .rope = rope, .cache = cache},
        Attend{queries, cache, 0.125F, mixed},
        Project{{mixed}, {{halves, stream.value, true}, {five_bits, stream.value, true}}},
        route,
        Experts{stream, route.choices, route.weights, up, up, down, stream.value},
        GatedProject{stream, four_bits, four_bits, hidden, {}}};
    plan.finish(hidden);
    return plan;
}

std::vector<float> results_of(const Plan& plan, const Backend& backend) {
    const int most = std::ranges::max(trial_steps);
    const auto executor = backend.load(plan, {most, most, {.full = 5}});
    const std::array<Page, 5> pages{4, 3, 2, 1, 0};
    std::vector<float> results;
    for (int index = 0; const int rows : trial_steps) {
        Batch batch{.sequences = {{{pages}}}};
        for (int row = 0; row < rows; ++row, ++index)
            batch.rows.push_back(text_row(index * 5 % width, 0, index, true));
        const std::span<const float> result = executor->run(batch);
        results.insert(results.end(), result.begin(), result.end());
    }
    return results;
}

}  // namespace

void require_agreement_with_reference(const Backend& backend) {
    const Plan plan = tiny_layer();
    const std::vector<float> expected = results_of(plan, *make_reference_backend());
    const std::vector<float> actual = results_of(plan, backend);
    float largest = 0;
    for (const float value : expected) largest = std::max(largest, std::abs(value));
    for (size_t index = 0; index < expected.size(); ++index) {
        if (std::abs(actual.at(index) - expected[index]) <= tolerance * largest) continue;
        fail(ErrorKind::internal,
             "{} computed {} where the reference has {}; update its driver, and see 'taruca ops --check'",
             backend.description(), actual[index], expected[index]);
    }
}

}  // namespace taruca
