#include "backends/cpu/cpu_executor.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/expert_cache.h"
#include "backends/cpu/expert_prefetcher.h"
#include "backends/cpu/read_ahead.h"
#include "backends/cpu/step.h"

namespace taruca::cpu {
namespace {

int64_t max_scratch_bytes(const Plan& plan, const Capacity& capacity, const Processor& processor) {
    const Sizes sizes{plan, processor.kernels, capacity.rows, processor.threads, processor.node_count()};
    int64_t max = 0;
    for (const Operation& operation : sizes.plan.operations) {
        max =
            std::max(max, std::visit([&](const auto& one) { return scratch_bytes(sizes, one); }, operation));
    }
    return max;
}

int64_t buffer_bytes(const Plan& plan, const Capacity& capacity) {
    int64_t bytes = 0;
    for (const Buffer& buffer : plan.buffers) bytes += Arena::bytes_for<float>(capacity.floats(buffer));
    return bytes;
}

class CpuExecutor final : public HostExecutor {
public:
    CpuExecutor(const Plan& plan, const Capacity& capacity, const Processor& processor, PageLayout layout)
        : HostExecutor(layout.bytes(), capacity.pages),
          capacity_(capacity),
          layout_(std::move(layout)),
          workspace_{processor.kernels, ThreadPool(processor.threads, hybrid_cores(), processor.nodes),
                     Arena(max_scratch_bytes(plan, capacity, processor))},
          expert_cache_(capacity.expert_cache
                            ? std::make_unique<ExpertCache>(plan, processor.kernels, processor.threads,
                                                            *capacity.expert_cache)
                            : nullptr),
          weights_(plan, processor.kernels, workspace_.pool,
                   expert_cache_ ? expert_cache_->matrices() : Weights::Matrices{}),
          buffer_memory_(buffer_bytes(plan, capacity)),
          step_{plan, weights_, layout_, pages(), workspace_},
          seconds_(plan.operations.size()) {
        for (const Buffer& buffer : plan.buffers)
            step_.buffers.push_back(buffer_memory_.take<float>(capacity.floats(buffer)));
        for (const Rope& rope : plan.ropes) step_.rotations.emplace_back(rope, capacity.rows);
        read_ahead_.fill(plan, weights_, processor.threads);
        if (expert_cache_) {
            step_.expert_cache = expert_cache_.get();
            step_.prefetcher = &prefetcher_.emplace(plan, *expert_cache_);
        }
    }

    std::span<const float> run(const Batch& batch) override {
        assert(std::ssize(batch.rows) <= capacity_.rows);
        assert(std::ranges::count(batch.rows, true, &Row::wants_logits) <= capacity_.output_rows);
        step_.batch = batch;
        const Pass& pass = step_.plan.passes.at(batch.pass);
        for (Rotation& rotation : step_.rotations) rotation.set_rows(workspace_, batch.rows);
        for (int index = pass.begin; index < pass.end && step_.row_count() > 0; ++index) {
            const Stopwatch stopwatch;
            const Operation& operation = step_.plan.operations[index];
            workspace_.scratch.release_all();
            step_.upcoming = read_ahead_.after(index);
            std::visit([this](const auto& one) { cpu::run(step_, one); }, operation);
            if (std::holds_alternative<KeepOutputRows>(operation)) {
                for (Rotation& rotation : step_.rotations) rotation.keep_output_rows(batch.rows);
            }
            seconds_[index] += stopwatch.seconds();
        }
        hidden_ = {};
        if (pass.hidden) hidden_ = rows_of(pass.hidden->value, pass.hidden->all_rows ? batch : step_.batch);
        return rows_of(pass.result, step_.batch);
    }

    std::span<const float> hidden() const override { return hidden_; }
    bool observe_inputs(const InputObserver& observer) override {
        step_.observer = observer;
        return true;
    }
    ThreadPool* threads() override { return &workspace_.pool; }
    std::span<const double> operation_seconds() const override { return seconds_; }

private:
    void zero_unused(PageKind kind, int entries, std::span<std::byte> page) const override {
        for (int id = 0; const Cache& cache : step_.plan.caches) {
            const CacheId own{id++};
            for (int head = 0; cache.kind == kind && head < cache.heads; ++head)
                zero_end_of_head(layout_.head_layout(own), entries, &page[layout_.offset(own, head)]);
        }
    }

    std::span<const float> rows_of(ValueId value, const Batch& batch) const {
        return {step_.rows(value).data, batch.rows.size() * step_.plan.width(value)};
    }

    Capacity capacity_;
    PageLayout layout_;
    ReadAhead read_ahead_;  // outlives the threads
    Workspace workspace_;
    std::unique_ptr<ExpertCache> expert_cache_;
    std::optional<ExpertPrefetcher> prefetcher_;
    Weights weights_;
    Arena buffer_memory_;
    Step step_;
    std::span<const float> hidden_;
    std::vector<double> seconds_;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const Processor& processor) {
    const Kernels& kernels = processor.kernels;
    const std::vector<int64_t> weights = Weights::bytes_needed(plan, kernels, processor.node_count());
    int64_t scratch = max_scratch_bytes(plan, capacity, processor) + buffer_bytes(plan, capacity);
    for (const Rope& rope : plan.ropes) scratch += Rotation::bytes_needed(rope, capacity.rows);
    return {
        .weights = static_cast<uint64_t>(std::reduce(weights.begin(), weights.end())),
        .scratch = static_cast<uint64_t>(scratch),
        .page = PageLayout(plan, capacity.cache_type).bytes(),
        .experts = static_cast<uint64_t>(ExpertCache::expert_bytes(plan, kernels)),
        .min_expert_cache = static_cast<uint64_t>(ExpertCache::min_bytes(plan, kernels, processor.threads))};
}

std::unique_ptr<Executor> make_executor(const Plan& plan, const Capacity& capacity,
                                        const Processor& processor) {
    return std::make_unique<CpuExecutor>(plan, capacity, processor, PageLayout(plan, capacity.cache_type));
}

}  // namespace taruca::cpu
