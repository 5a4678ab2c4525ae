#include "runtime/model.h"

#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/units.h"
#include "os/progress.h"
#include "runtime/drafting.h"
#include "runtime/load/quantized_copy.h"

namespace taruca {
namespace {

struct ReadingProgress {
    ReadingProgress(const std::string& label, uint64_t total) : bar(label, total) {}

    std::mutex mutex;
    uint64_t done = 0;
    ProgressBar bar;
};

// Shows how much of the matrices has been read, for as long as the result is kept.
std::shared_ptr<void> show_reading(Plan& plan, const std::string& label) {
    uint64_t total = 0;
    for (const Tensor& matrix : plan.matrices) total += matrix.bytes();
    auto progress = std::make_shared<ReadingProgress>(label, total);
    for (Tensor& matrix : plan.matrices) {
        matrix.read = [read = std::move(matrix.read), watched = std::weak_ptr(progress)](
                          int64_t first_row, std::span<std::byte> bytes) {
            read(first_row, bytes);
            const std::shared_ptr<ReadingProgress> shown = watched.lock();
            if (!shown) return;
            const std::scoped_lock lock(shown->mutex);
            shown->bar.update(shown->done += bytes.size());
        };
    }
    return progress;
}

}  // namespace

Model::Model(Placement placement) : placement_(std::move(placement)) {
    require_fit(placement_);
    for (const AdapterChoice& adapter : adapters()) default_lora_scales_.push_back(adapter.lora_scale);
    const std::string_view head = describe_head(placement_.speculation);
    log_info("loading {} of weights on {}, with a context of {}{}{}",
             format_size(footprint().weights - (capacity().expert_cache ? footprint().experts : 0)),
             device_description(), describe_context(placement_), head.empty() ? "" : " and ", head);
    if (const std::string shares = placement_.backend->explain(plan(), capacity()); !shares.empty())
        log_info("{}", shares);
    if (capacity().expert_cache) {
        log_info("the experts exceed the budget of {}: {}", format_size(placement_.budget),
                 describe_experts(placement_));
    }
    if (placement_.context > placement_.trained_context) {
        log_warning("the model was made for {} positions, and may write nonsense beyond them",
                    placement_.trained_context);
    }
    std::shared_ptr<void> progress;
    const bool is_kept = placement_.copy && placement_.copy->open();
    if (const std::optional<Quantization>& quantize = placement_.options.quantize; quantize && !is_kept)
        progress = show_reading(placement_.plan, "quantizing to " + quantize->mix);
    executor_ = placement_.backend->load(plan(), capacity());
    progress.reset();
    if (const std::unique_ptr<Placement> draft = std::move(placement_.draft)) {
        draft_ = std::make_unique<Model>(std::move(*draft));
    }
}

Digest Model::digest() {
    return placement_.identity.value().digest(executor_->threads());
}

}  // namespace taruca
