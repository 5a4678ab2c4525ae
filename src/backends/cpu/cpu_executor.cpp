#include "backends/cpu/cpu_executor.h"

#include <algorithm>
#include <array>

#include "backends/cpu/attention.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/rotation.h"
#include "formats/hadamard.h"

namespace taruca::cpu {
namespace {

// The scratch memory that each operation takes at full capacity.
struct ScratchBytes {
    const Plan& plan;
    const Kernels& kernels;
    int rows;
    int threads;

    Matrix matrix(MatrixId id) const { return {plan.matrices[id], kernels}; }
    int64_t linear(const Linear& linear) const {
        return prepare_scratch_bytes(matrix(linear.matrix), rows, threads) +
               multiply_scratch_bytes(kernels, 1, threads);
    }

    int64_t operator()(const Project& project) const {
        int64_t bytes = 0;
        for (const Projection& projection : project.projections) bytes += linear(projection.linear);
        return bytes;
    }
    int64_t operator()(const GatedProject& project) const {
        return linear(project.gate) + linear(project.up);
    }
    int64_t operator()(const Attend& attend) const {
        const Cache& cache = plan.caches[attend.cache];
        return attend_scratch_bytes(cache, plan.width(attend.queries) / cache.key_size, rows, threads);
    }
    int64_t operator()(const Route& route) const {
        return route_scratch_bytes(plan.width(route.logits), threads);
    }
    int64_t operator()(const Experts& experts) const {
        return experts_scratch_bytes(kernels,
                                     {matrix(experts.gate), matrix(experts.up), matrix(experts.down)},
                                     int64_t{rows} * plan.width(experts.choices), threads);
    }
    int64_t operator()(const Embed& /*unused*/) const { return 0; }
    int64_t operator()(const PrepareAttention& /*unused*/) const { return 0; }
    int64_t operator()(const KeepOutputRows& /*unused*/) const { return 0; }
};

int64_t scratch_bytes(const Plan& plan, const Capacity& capacity, const Kernels& kernels, int threads) {
    int64_t most = 0;
    for (const Operation& operation : plan.operations) {
        most = std::max(most, std::visit(ScratchBytes{plan, kernels, capacity.rows, threads}, operation));
    }
    return most;
}

int64_t floats_of(const Buffer& buffer, const Capacity& capacity) {
    return int64_t{buffer.width} * (buffer.output_rows_only ? capacity.output_rows : capacity.rows);
}

int64_t buffer_bytes(const Plan& plan, const Capacity& capacity) {
    int64_t bytes = 0;
    for (const Buffer& buffer : plan.buffers) bytes += Arena::bytes_for<float>(floats_of(buffer, capacity));
    return bytes;
}

class CpuExecutor final : public Executor {
public:
    CpuExecutor(const Plan& plan, const Capacity& capacity, const Kernels& kernels, int threads)
        : plan_(plan),
          capacity_(capacity),
          workspace_{kernels, ThreadPool(threads), Arena(scratch_bytes(plan, capacity, kernels, threads))},
          cache_(plan, capacity),
          weights_(plan, kernels, workspace_.pool),
          buffer_memory_(buffer_bytes(plan, capacity)),
          seconds_(plan.operations.size()) {
        for (const Buffer& buffer : plan.buffers)
            buffers_.push_back(buffer_memory_.take<float>(floats_of(buffer, capacity)));
        for (const Rope& rope : plan.ropes) rotations_.emplace_back(rope, capacity.rows);
    }

    std::span<const float> run(const Batch& batch) override {
        assert(std::ssize(batch.rows) <= capacity_.rows);
        batch_ = batch;
        for (Rotation& rotation : rotations_) rotation.set_rows(workspace_, batch_.rows);
        for (size_t index = 0; index < plan_.operations.size() && !batch_.rows.empty(); ++index) {
            const Stopwatch stopwatch;
            workspace_.scratch.release_all();
            std::visit([this](const auto& operation) { execute(operation); }, plan_.operations[index]);
            seconds_[index] += stopwatch.seconds();
        }
        const Rows result = rows(plan_.result);
        return {result.data, result[result.count]};
    }

    void copy_page(Page from, Page to) override { cache_.copy_page(from, to); }

    std::span<const double> operation_seconds() const override { return seconds_; }

private:
    Rows rows(ValueId value) const {
        return {buffers_[plan_.values[value].buffer], static_cast<int>(batch_.rows.size()),
                plan_.width(value)};
    }

    Source source(const Input& input) const {
        if (!input.norm) return {rows(input.value)};
        const auto size = static_cast<int>(plan_.vectors[input.norm->weights].row_length());
        return {rows(input.value), weights_[input.norm->weights], size, input.norm->epsilon};
    }

    Factor factor(const Linear& linear) const {
        return {&weights_[linear.matrix], linear.bias ? weights_[*linear.bias] : nullptr};
    }

    void execute(const Embed& embed) {
        const Matrix& table = weights_[embed.table];
        const Rows output = rows(embed.output);
        const int columns = table.strip_columns;
        workspace_.for_each_row(output.count, [&](int row, int) {
            const Token token = batch_.rows[row].token;
            assert(token >= 0 && token < table.outputs);
            table.kernels.read_column(table.strip(0, token / columns), table.inputs, token % columns,
                                      output[row]);
        });
    }

    void execute(const Project& project) {
        factors_.clear();
        for (const Projection& projection : project.projections)
            factors_.push_back(factor(projection.linear));
        prepare(workspace_, source(project.input), factors_);
        products_.clear();
        for (const Projection& projection : project.projections) {
            products_.push_back(
                {factors_[products_.size()], {}, rows(projection.output), projection.accumulate});
        }
        multiply(workspace_, products_);
    }

    void execute(const GatedProject& project) {
        std::array factors{factor(project.up), factor(project.gate)};
        prepare(workspace_, source(project.input), factors);
        const Product product{factors[0], factors[1], rows(project.output)};
        multiply(workspace_, {&product, 1});
    }

    // A task is one cache head for a page's worth of rows, so threads seldom write to the same cache line.
    void execute(const PrepareAttention& prepare) {
        const Cache& shape = plan_.caches[prepare.cache];
        std::array sources{source({prepare.queries, prepare.query_norm}),
                           source({prepare.keys, prepare.key_norm})};
        const Rows keys = rows(prepare.keys);
        const Rows values = rows(prepare.values);
        const bool quantized = is_quantized(capacity_.cache_type);
        for (Source& whole : sources) {
            if (whole.norm_size <= shape.key_size) continue;
            workspace_.for_each_row(keys.count, [&](int row, int) {
                normalize(workspace_.kernels, whole, whole.rows.part(row, 0, 1), whole.rows[row]);
            });
            whole.norm_weights = nullptr;
        }
        workspace_.pool.for_each(
            divide_rounding_up(keys.count, page_positions) * shape.heads, [&](int64_t task, int) {
                const auto head = static_cast<int>(task % shape.heads);
                const auto first = static_cast<int>(task / shape.heads * page_positions);
                for (int row = first; row < std::min(first + page_positions, keys.count); ++row) {
                    for (const Source& own : sources) {
                        const std::span heads = own.rows.part(row, head, shape.heads);
                        if (own.norm_weights != nullptr)
                            normalize(workspace_.kernels, own, heads, heads.data());
                        if (prepare.rope)
                            rotations_[*prepare.rope].rotate(workspace_.kernels, row, shape.key_size, heads);
                        if (quantized) hadamard_transform(heads, shape.key_size);
                    }
                    if (quantized) hadamard_transform(values.part(row, head, shape.heads), shape.value_size);
                    const int index = batch_.rows[row].index;
                    write_head(workspace_.kernels, cache_.layout(prepare.cache),
                               keys.part(row, head, shape.heads), values.part(row, head, shape.heads),
                               index % page_positions,
                               cache_.head(batch_.page_of(batch_.rows[row], index), prepare.cache, head));
                }
            });
    }

    void execute(const Attend& operation) {
        attend(workspace_, operation, plan_.caches[operation.cache], cache_, batch_, rows(operation.queries),
               rows(operation.output));
    }

    void execute(const Route& operation) {
        route(workspace_, rows(operation.logits), operation.renormalize, rows(operation.choices),
              rows(operation.weights));
    }

    void execute(const Experts& experts) {
        run_experts(workspace_, source(experts.input), rows(experts.choices), rows(experts.weights),
                    {weights_[experts.gate], weights_[experts.up], weights_[experts.down]},
                    rows(experts.output));
    }

    void execute(const KeepOutputRows& keep) {
        for (const ValueId value : keep.values) {
            const Rows all = rows(value);
            for (int row = 0, kept = 0; row < all.count; ++row) {
                if (!batch_.rows[row].wants_logits) continue;
                if (kept != row) std::copy_n(all[row], all.width, all[kept]);
                ++kept;
            }
        }
        std::erase_if(batch_.rows, [](const Row& row) { return !row.wants_logits; });
        assert(std::ssize(batch_.rows) <= capacity_.output_rows);
    }

    const Plan& plan_;
    Capacity capacity_;
    Workspace workspace_;
    KvCache cache_;
    Weights weights_;
    Arena buffer_memory_;
    std::vector<float*> buffers_;
    Table<RopeId, Rotation> rotations_;
    std::vector<double> seconds_;

    // These keep their room from one run to the next.
    Batch batch_;
    std::vector<Factor> factors_;
    std::vector<Product> products_;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const Kernels& kernels, int threads) {
    int64_t scratch = scratch_bytes(plan, capacity, kernels, threads) + buffer_bytes(plan, capacity);
    for (const Rope& rope : plan.ropes) scratch += Rotation::bytes_needed(rope, capacity.rows);
    return {.weights = static_cast<uint64_t>(Weights::bytes_needed(plan, kernels)),
            .scratch = static_cast<uint64_t>(scratch),
            .page = static_cast<uint64_t>(PageLayout(plan, capacity.cache_type).bytes())};
}

std::unique_ptr<Executor> make_executor(const Plan& plan, const Capacity& capacity, const Kernels& kernels,
                                        int threads) {
    return std::make_unique<CpuExecutor>(plan, capacity, kernels, threads);
}

}  // namespace taruca::cpu
