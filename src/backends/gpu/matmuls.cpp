#include <map>
#include <utility>

#include "backends/gpu/extras.h"
#include "backends/gpu/step.h"
#include "backends/gpu/weight_layout.h"

namespace taruca::gpu {
namespace {

// Floats that matmuls read. They are prepared once for each form that the matrices want.
class Operand {
public:
    Operand(Address source, int64_t count, int width, int stride)
        : source_(source), count_(count), width_(width), stride_(stride) {}

    Operand(Step& step, const Input& input)
        : Operand(step.value(input.value), step.rows.count, step.plan.width(input.value),
                  step.plan.width(input.value)) {
        if (!input.norm || input.norm->size == width_) {
            norm_ = step.norm(input.norm);
            return;
        }
        const Address normalized = step.take_words(count_ * width_);
        step.copy_columns(count_, source_, width_, normalized, width_, width_, input.norm);
        source_ = normalized;
    }

    // For when a matmul is to change the floats themselves.
    void never_read_in_place() { in_place_ = false; }

    // Its words are 0 if that is left to a fused matmul.
    const InputArguments& prepared_for(Step& step, TensorType type) {
        const bool extras = step.traits.has_extras;
        const int block = extras || is_quantized(type) ? fused_input_block(type) : 0;
        const auto groups = static_cast<int>(divide_rounding_up(width_, group_values(type)));
        const auto [place, is_new] = forms_.try_emplace(
            block, InputArguments{source_, source_, 0, norm_, stride_, width_, groups, block});
        InputArguments& form = place->second;
        const bool usable_as_it_is = !extras && in_place_ && block == 0 && norm_.size == 0 &&
                                     stride_ == 8 * groups && stride_ == width_;
        if (!is_new || usable_as_it_is) return form;
        if (extras && step.rows.count == 1 && in_place_ && is_in_quads(form) &&
            input_bytes(groups) <= max_prepared_bytes) {
            form.words = 0;
            return form;
        }
        form.words = step.take_words(count_ * (extras ? input_bytes(groups) / 4 : groups * 8));
        if (block > 0 && !extras) form.factors = step.take_words(count_ * groups * 4);
        step.commands->launch({KernelName::inputs}, form,
                              count_ * workgroups_for(divide_rounding_up(width_, 16)));
        return form;
    }

private:
    Address source_;
    int64_t count_;
    int width_;
    int stride_;
    NormArguments norm_{};
    bool in_place_ = true;
    std::map<int, InputArguments> forms_;  // by block
};

// What becomes of a matmul's sums. See MatmulArguments.
struct Target {
    Address address;
    int stride = 0;  // by default, the matrix's outputs
    bool accumulate = false;
    const Activation* activation = nullptr;
    Address ups = 0;
    Address item_weights = 0;
};

ActivationArguments arguments_of(const Activation* activation) {
    if (activation == nullptr) return {.function = -1};
    return {static_cast<int>(activation->function),
            activation->slope,
            activation->gate_limit,
            activation->result_limit,
            activation->up_limit,
            activation->up_offset};
}

// Both kernels and all sizes give the same bits, so this is a matter of speed alone.
int tile_size_for(const Step& step, int64_t items, int max_for_few) {
    if (step.traits.has_extras) {
        if (2 * items <= max_for_few) return std::min(step.rows.count, few_fused_items);
        return items <= 2 * max_for_few ? many_fused_items / 2 : many_fused_items;
    }
    if (items <= max_for_few) return items == 1 ? 1 : 4;
    return items <= 96 ? 32 : 64;
}

// The matmuls of one operation, which all cut their items into the same tiles.
class Matmuls {
public:
    explicit Matmuls(Step& step, int heads = 1)
        : step_(step),
          common_{.rows = step.rows.rows, .row_count = step.rows.count, .items_per_row = heads},
          tile_size_(tile_size_for(step, step.rows.count, 16)),
          has_plain_rows_(heads == 1) {
        common_.tile_count = static_cast<int>(divide_rounding_up(step.rows.count, tile_size_)) * heads;
    }

    Matmuls(Step& step, const Experts& experts) : Matmuls(step, step.plan.width(experts.choices)) {
        has_plain_rows_ = false;
        const Tensor& stack = step.plan.matrices[experts.gate.matrix];
        const auto count = static_cast<int>(stack.row_count() / stack.shape[1]);
        const auto items = static_cast<int>(item_count());
        const Address order = step.take_words(items);
        const Address tiles = step.take_words(int64_t{items} * sizeof(Tile) / 4);
        if (step.rows.count == 1) {
            common_.choices = step.value(experts.choices);
            return;
        }
        tile_size_ = tile_size_for(step, std::max(items / count, 2), 8);
        common_.order = order;
        common_.tiles = tiles;
        common_.tile_count = std::min(items, items / tile_size_ + count);
        step.commands->launch({KernelName::sort_items},
                              SortArguments{step.value(experts.choices), order, tiles, items, count,
                                            tile_size_, common_.tile_count},
                              1);
    }

    int64_t item_count() const { return int64_t{common_.row_count} * common_.items_per_row; }
    int outputs_of(MatrixId matrix) const { return step_.weights.matrix(matrix).outputs; }
    Address take_outputs(MatrixId matrix) { return step_.take_words(item_count() * outputs_of(matrix)); }

    // A linear layer's last matmul, with all that it reads recorded before it.
    struct Ready {
        MatrixId matrix;
        MatmulArguments arguments;
        InputArguments inputs;
        int outputs_beside = 0;
    };

    // With `by_row`, the operand has rows and not items.
    Ready prepare(const Linear& linear, Operand& operand, bool by_row = false) {
        Address addends = 0;
        bool adapted = false;
        for (const Lora& update : linear.updates) {
            if (!step_.tables.adapters[static_cast<size_t>(update.adapter)]) continue;
            const int rank = outputs_of(update.down);
            const Address lowered = take_outputs(update.down);
            launch(prepare(update.down, operand, by_row), {lowered});
            Operand middle(lowered, item_count(), rank, rank);
            Ready up = prepare(update.up, middle, false);
            up.arguments.adapter = static_cast<int>(update.adapter);
            up.arguments.adapter_scale = update.scale;
            if (!adapted) addends = take_outputs(update.up);
            launch(up, {.address = addends, .accumulate = adapted});
            adapted = true;
        }
        Ready ready = prepare(linear.matrix, operand, by_row);
        ready.arguments.layer_scales = step_.weights.vector(linear.scale);
        ready.arguments.addends = addends;
        ready.arguments.bias = step_.weights.vector(linear.bias);
        return ready;
    }

    void note_shared_grids(std::span<Ready> all, const auto& is_independent) const {
        for (size_t first = 0, end = 0; first < all.size(); first = end) {
            const TensorType type = type_of(all[first].matrix);
            const auto joins = [&](size_t index) {
                const TensorType own = type_of(all[index].matrix);
                return is_independent(index) && index < first + max_fused_parts &&
                       type_of(all[index - 1].matrix) == type &&
                       (own == type || (own == TensorType::q6_k && takes_q6_beside(type)));
            };
            int outputs = outputs_of(all[end++].matrix);
            while (end < all.size() && joins(end)) outputs += outputs_of(all[end++].matrix);
            for (Ready& ready : all.subspan(first, end - first))
                ready.outputs_beside = outputs - outputs_of(ready.matrix);
        }
    }

    void launch(const Ready& ready, const Target& target, const MatmulArguments* fused_up = nullptr) {
        start(ready, target, Order::after, fused_up);
        finish();
    }

    // Nothing may read or write the target before finish().
    void start(Ready ready, const Target& target, Order order, const MatmulArguments* fused_up = nullptr) {
        MatmulArguments& arguments = ready.arguments;
        arguments.target = target.address;
        arguments.target_stride = target.stride > 0 ? target.stride : arguments.matrix.outputs;
        arguments.accumulate = target.accumulate;
        arguments.activation = arguments_of(target.activation);
        arguments.ups = target.ups;
        arguments.item_weights = target.item_weights;
        // Reading a weight takes about as long as four multiply-adds.
        const int outputs = arguments.matrix.outputs;
        const auto output_work = static_cast<double>(int64_t{std::max(common_.row_count, 4)} *
                                                     common_.items_per_row * arguments.matrix.inputs);
        if (step_.traits.has_extras) {
            step_.before_work(output_work * outputs * (fused_up != nullptr ? 2 : 1));
            FusedMatmulArguments fused{.matmul = arguments,
                                       .up = fused_up != nullptr ? *fused_up : MatmulArguments{},
                                       .inputs = ready.inputs,
                                       .pairs_beside = ready.outputs_beside / pair_outputs,
                                       .gated = fused_up != nullptr,
                                       .prepares = arguments.words == 0};
            fused.partials = take_partials(fused);
            if (fused.partials != 0) unfinished_.push_back(fused);
            step_.commands->launch({KernelName::fused_matmul, type_of(ready.matrix), tile_size_}, fused,
                                   arguments.tile_count, order);
            return;
        }
        const bool few = tile_size_ <= 4;
        const double affordable = std::min<double>(step_.traits.work_at_once / output_work, INT32_MAX / 2);
        const int piece = std::max(static_cast<int>(affordable) / tile_outputs, 1) * tile_outputs;
        for (int& first = arguments.first_output; first < outputs; first += piece) {
            const int count = std::min(piece, outputs - first);
            step_.before_work(output_work * count);
            step_.commands->launch(
                {few ? KernelName::matmul_few : KernelName::matmul_many, type_of(ready.matrix), tile_size_},
                arguments,
                arguments.tile_count * divide_rounding_up(count, few ? strip_outputs : tile_outputs), order);
        }
    }

    void finish() {
        for (Order order = Order::after; const FusedMatmulArguments& fused : std::exchange(unfinished_, {}))
            step_.commands->launch({KernelName::sum_slices}, fused, common_.row_count,
                                   std::exchange(order, Order::alongside));
    }

    void gate(const Linear& gate, const Linear* up, Operand& rows, Target target) {
        if (up != nullptr && step_.traits.has_extras && type_of(up->matrix) == type_of(gate.matrix)) {
            MatmulArguments fused_up = prepare(*up, rows, true).arguments;
            fused_up.item_weights = target.item_weights;
            launch(prepare(gate, rows, true), target, &fused_up);
            return;
        }
        if (up != nullptr) {
            const Address ups = take_outputs(up->matrix);
            launch(prepare(*up, rows, true), {.address = ups, .item_weights = target.item_weights});
            target.ups = ups;
        }
        launch(prepare(gate, rows, true), target);
    }

private:
    TensorType type_of(MatrixId matrix) const { return step_.plan.matrices[matrix].type; }

    // 0 unless the matmul has too few workgroups without them.
    Address take_partials(const FusedMatmulArguments& fused) const {
        const int pairs = fused_pairs(fused);
        const int64_t workgroups =
            divide_rounding_up(pairs + fused.pairs_beside, many_fused_pairs);  // for each tile
        if (!has_plain_rows_ || workgroups >= step_.traits.ample_workgroups ||
            fused.matmul.matrix.groups <= chunk_groups)
            return 0;
        const int64_t row_words = int64_t{fused_slices} * pairs * pair_outputs;
        const int64_t most_rows = (step_.traits.ample_workgroups - 1) / workgroups * many_fused_items;
        const bool splits = tile_size_ > few_fused_items && common_.row_count <= most_rows;
        const Address partials =
            step_.take_words(splits ? row_words * common_.row_count : 0,
                             row_words * std::min<int64_t>(common_.row_count, most_rows));
        return splits ? partials : 0;
    }

    Ready prepare(MatrixId matrix, Operand& operand, bool by_row) {
        const InputArguments& inputs = operand.prepared_for(step_, type_of(matrix));
        Ready ready{matrix, common_, inputs};
        ready.arguments.matrix = step_.weights.matrix(matrix);
        ready.arguments.words = inputs.words;
        ready.arguments.factors = inputs.factors;
        ready.arguments.items_per_input = by_row ? common_.items_per_row : 1;
        ready.arguments.adapter = -1;
        return ready;
    }

    Step& step_;
    MatmulArguments common_;
    int tile_size_;
    bool has_plain_rows_;  // as items, which all meet one matrix
    std::vector<FusedMatmulArguments> unfinished_;
};

}  // namespace

void record(Step& step, const Project& project) {
    Matmuls matmuls(step);
    Operand operand(step, project.input);
    const auto writers = [&](ValueId value) {
        return std::ranges::count(project.projections, value, &Projection::output);
    };
    if (writers(project.input.value) > 0) operand.never_read_in_place();
    std::vector<Matmuls::Ready> ready;
    ready.reserve(project.projections.size());
    for (const Projection& projection : project.projections)
        ready.push_back(matmuls.prepare(projection.linear, operand));
    const auto is_independent = [&](size_t index) {
        return index > 0 && writers(project.projections[index].output) == 1;
    };
    matmuls.note_shared_grids(ready, is_independent);
    for (size_t index = 0; index < ready.size(); ++index) {
        const Projection& projection = project.projections[index];
        const bool independent = is_independent(index);
        if (!independent) matmuls.finish();
        matmuls.start(ready[index],
                      {.address = step.value(projection.output), .accumulate = projection.accumulate},
                      independent ? Order::alongside : Order::after);
    }
    matmuls.finish();
}

void record(Step& step, const GatedProject& project) {
    Operand operand(step, project.input);
    if (project.output == project.input.value) operand.never_read_in_place();
    Matmuls(step).gate(project.gate, project.up ? &*project.up : nullptr, operand,
                       {.address = step.value(project.output), .activation = &project.activation});
}

void record(Step& step, const ProjectHeads& project) {
    const Matrix matrix = step.weights.matrix(project.linear.matrix);
    const auto heads =
        static_cast<int>(step.plan.matrices[project.linear.matrix].row_count() / matrix.outputs);
    const int input_size = step.plan.width(project.input) / heads;
    const int output_size = step.plan.width(project.output) / heads;
    const Address input = step.value(project.input);
    const Address output = step.value(project.output);
    Matmuls matmuls(step, heads);
    Operand operand(input, matmuls.item_count(), matrix.inputs, input_size);
    matmuls.launch(matmuls.prepare(project.linear, operand), {output, output_size});
    step.copy_columns(matmuls.item_count(), input + matrix.inputs * sizeof(float), input_size,
                      output + matrix.outputs * sizeof(float), output_size, input_size - matrix.inputs);
}

void record(Step& step, const Experts& experts) {
    Matmuls matmuls(step, experts);
    Operand rows(step, experts.input);
    const Address weights = step.value(experts.weights);
    const Address hidden = matmuls.take_outputs(experts.gate.matrix);
    matmuls.gate(experts.gate, experts.up ? &*experts.up : nullptr, rows,
                 {.address = hidden,
                  .activation = &experts.activation,
                  .item_weights = experts.weigh_input ? weights : 0});

    const int hidden_size = matmuls.outputs_of(experts.gate.matrix);
    Operand items(hidden, matmuls.item_count(), hidden_size, hidden_size);
    const Address results = matmuls.take_outputs(experts.down.matrix);
    matmuls.launch(matmuls.prepare(experts.down, items), {results});

    const int width = step.plan.width(experts.output);
    step.commands->launch({KernelName::sum_experts},
                          SumArguments{results, experts.weigh_input ? 0 : weights, step.value(experts.output),
                                       step.plan.width(experts.choices), width, experts.accumulate},
                          step.rows.count * workgroups_for(width));
}

}  // namespace taruca::gpu
