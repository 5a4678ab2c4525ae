#include "runtime/offload/offload_backend.h"

#include "base/log.h"
#include "base/units.h"
#include "os/machine.h"
#include "runtime/offload/assignment.h"
#include "runtime/offload/offload_executor.h"
#include "runtime/page_counts.h"

namespace taruca {
namespace {

// With no -c, weights leave the GPU room for so many positions, which coding agents need, but for no more
// than a share of its memory.
constexpr int usual_context = 32768;
constexpr double usual_cache_share = 0.25;

// Room for uploads may displace only so much that would otherwise stay on the GPU.
constexpr double max_upload_share = 0.25;

class OffloadBackend final : public Backend {
public:
    OffloadBackend(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu, const ModelOptions& options,
                   int trained_context)
        : gpu_(std::move(gpu)),
          cpu_(std::move(cpu)),
          options_(options),
          context_(options.context.value_or(std::min(trained_context, usual_context))),
          memory_(gpu_->device_memory().value()),
          budget_(device_budget(memory_, options.overrides)) {}

    std::string description() const override { return gpu_->description(); }
    BackendFacts facts() const override { return gpu_->facts(); }
    std::optional<DeviceMemory> device_memory() const override { return memory_; }
    std::optional<Ceilings> measure_ceilings() const override { return gpu_->measure_ceilings(); }

    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        const Assignment assignment = assign(plan, capacity);
        const Division division = divide(plan, assignment.on_gpu);
        const DeviceShare share = share_of(plan, division, assignment.supported, capacity);
        const uint64_t weights = gpu_->footprint(division.gpu, without_expert_cache(capacity)).weights;
        Footprint total = division.detours.empty() ? Footprint{} : cpu_->footprint(division.cpu, capacity);
        total.weights += weights;
        total.scratch += share.fixed - weights;
        for (const PageKind kind : page_kinds) total.page[kind] += share.page[kind];
        total.device = share;
        return total;
    }

    std::string explain(const Plan& plan, const Capacity& capacity) const override {
        const Assignment assignment = assign(plan, capacity);
        const std::string share = describe_cpu_share(plan, assignment.on_gpu);
        if (share.empty()) return "all of it is on the GPU";
        std::string text = fmt::format(
            "{} of weights stay on the CPU: {}",
            format_size(cpu_->footprint(divide(plan, assignment.on_gpu).cpu, capacity).weights), share);
        if (const std::string kinds = describe_unsupported(plan, assignment.supported); !kinds.empty())
            text += fmt::format("; the GPU cannot run {}", kinds);
        const std::optional<Ceilings> gpu = gpu_->measure_ceilings();
        if (!gpu || !cpu_ceilings()) return text;
        return fmt::format(
            "{}; expect up to {:.3g} tokens a second, from {:.0f} and {:.0f} GB/s", text,
            predicted_speed(plan, assignment.on_gpu, capacity.cache_type, *gpu, *cpu_ceilings()),
            gpu->bytes_per_second / 1e9, cpu_ceilings()->bytes_per_second / 1e9);
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        const Assignment assignment = assign(plan, capacity);
        Division division = divide(plan, assignment.on_gpu);
        std::unique_ptr<Uploader> uploader;
        Uploads uploads = uploads_for(plan, division, assignment.supported, capacity);
        // Uploads read the file, which the system must have room to cache beside the CPU's own copy.
        if (!uploads.plans.empty() && !capacity.expert_cache && cpu_ceilings() &&
            2 * cpu_->footprint(division.cpu, capacity).weights <= available_memory()) {
            uploader = std::make_unique<Uploader>(gpu_, std::move(uploads.plans), capacity, *cpu_ceilings());
            if (uploader->min_rows() <= capacity.rows)
                log_info("steps of {} rows or more upload the CPU's experts", uploader->min_rows());
        }
        return make_offload_executor(std::move(division), *gpu_, *cpu_, capacity, std::move(uploader));
    }

private:
    struct Uploads {
        std::map<int, Plan> plans;
        uint64_t bytes = 0;  // on the GPU
    };

    static Capacity without_expert_cache(Capacity capacity) {
        capacity.expert_cache.reset();
        return capacity;
    }

    const std::optional<Ceilings>& cpu_ceilings() const {
        if (!cpu_ceilings_) cpu_ceilings_ = cpu_->measure_ceilings();
        return cpu_ceilings_;
    }

    Uploads uploads_for(const Plan& plan, const Division& division, const Sides& supported,
                        const Capacity& capacity) const {
        if (!options_.upload_experts || options_.exact) return {};
        Uploads uploads{uploadable_detours(plan, division, supported)};
        for (const auto& [detour, own] : uploads.plans) {
            const Footprint layer = gpu_->footprint(own, without_expert_cache(capacity));
            uploads.bytes = std::max(uploads.bytes, Uploader::layers_held * (layer.weights + layer.scratch));
        }
        const bool affordable =
            static_cast<double>(uploads.bytes) <= max_upload_share * static_cast<double>(budget_);
        return affordable ? std::move(uploads) : Uploads{};
    }

    DeviceShare share_of(const Plan& plan, const Division& division, const Sides& supported,
                         const Capacity& capacity) const {
        const Footprint own = gpu_->footprint(division.gpu, without_expert_cache(capacity));
        return {own.weights + own.scratch + uploads_for(plan, division, supported, capacity).bytes, own.page,
                budget_, memory_.shared};
    }

    double cache_bytes(const ByKind<uint64_t>& page, const Paging& paging, const Capacity& capacity) const {
        const PageCounts pages = needed_pages(
            {context_, paging, capacity.rows, options_.draft_length.value_or(max_model_draft)}, options_);
        const auto bytes = [&](PageKind kind) {
            return static_cast<double>(page[kind]) * static_cast<double>(pages[kind]);
        };
        double growing = 0;
        for (const PageKind kind : page_kinds) growing += kind == PageKind::state ? 0 : bytes(kind);
        const double max = usual_cache_share * static_cast<double>(budget_);
        return (options_.context ? growing : std::min(growing, max)) + bytes(PageKind::state);
    }

    Assignment assign(const Plan& plan, const Capacity& capacity) const {
        const auto fits = [&](const Assignment& assignment) {
            const DeviceShare share =
                share_of(plan, divide(plan, assignment.on_gpu), assignment.supported, capacity);
            return static_cast<double>(share.fixed + options_.device_set_aside) +
                       cache_bytes(share.page, plan.paging(), capacity) <=
                   static_cast<double>(budget_);
        };
        return assign_operations(plan, *gpu_, options_.overrides, fits);
    }

    std::shared_ptr<const Backend> gpu_;
    std::unique_ptr<Backend> cpu_;
    ModelOptions options_;
    int context_;
    DeviceMemory memory_;  // as at the start, so that every call decides alike
    uint64_t budget_;
    mutable std::optional<Ceilings> cpu_ceilings_;
};

}  // namespace

std::unique_ptr<Backend> make_offload_backend(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu,
                                              const ModelOptions& options, int trained_context) {
    return std::make_unique<OffloadBackend>(std::move(gpu), std::move(cpu), options, trained_context);
}

}  // namespace taruca
