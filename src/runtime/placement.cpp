#include "runtime/placement.h"

#include <algorithm>
#include <cassert>
#include <limits>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/units.h"
#include "models/registry.h"
#include "runtime/open_adapter.h"
#include "runtime/quantize_plan.h"

namespace taruca {
namespace {

// A model that leaves room for less than this does not fit, unless the user asks for so little.
constexpr int least_useful_context = 256;

constexpr int64_t most_pages = std::numeric_limits<Page>::max();

// The rest is for the tokenizer, the program itself and other processes' growth.
uint64_t default_budget() {
    return available_memory() / 20 * 19;
}

uint64_t page_bytes(const Footprint& footprint) {
    return std::max<uint64_t>(footprint.page.full + footprint.page.windowed, 1);
}

int longest_context_that_fits(const Placement& placement, int sequences) {
    const Footprint& footprint = placement.footprint;
    const uint64_t room =
        placement.budget - std::min(placement.budget, footprint.weights + footprint.scratch);
    const uint64_t pages = std::min<uint64_t>(room / page_bytes(footprint), most_pages) / sequences;
    const uint64_t positions = std::max<uint64_t>(pages * page_positions, least_useful_context);
    return static_cast<int>(std::min<uint64_t>(positions, placement.trained_context));
}

}  // namespace

std::unique_ptr<Backend> make_backend(const ModelOptions& options) {
    if (options.device == Device::cuda || options.device == Device::vulkan) {
        fail("this build of Taruca has no {} back end; use --device cpu",
             options.device == Device::cuda ? "CUDA" : "Vulkan");
    }
    if (options.device == Device::reference) return make_reference_backend();
    return make_cpu_backend(options.threads ? *options.threads : default_thread_count());
}

uint64_t Placement::cache_bytes() const {
    // Capped, so that a hostile header cannot wrap the total around to a figure that fits.
    constexpr uint64_t most_bytes = uint64_t{1} << 62;
    return page_bytes(footprint) > most_bytes / capacity.pages.full
               ? most_bytes
               : page_bytes(footprint) * capacity.pages.full + footprint.page.state * capacity.pages.state;
}

uint64_t Placement::total_bytes() const {
    return footprint.weights + footprint.scratch + cache_bytes();
}

Placement place(const Checkpoint& checkpoint, const ModelOptions& options) {
    assert(options.rows > 0 && options.output_rows > 0 && options.sequences > 0);
    const BuildOptions build{.adapters = open_adapters(options.adapters, checkpoint),
                             .context = options.context};
    Placement placement{.plan = build_plan(checkpoint, build),
                        .backend = make_backend(options),
                        .capacity = {.rows = options.rows,
                                     .output_rows = std::min(options.output_rows, options.rows),
                                     .cache_type = options.cache_type},
                        .budget = options.memory ? *options.memory : default_budget(),
                        .trained_context = trained_context(checkpoint),
                        .context_was_given = options.context.has_value(),
                        .adapters = options.adapters};
    if (options.quantize) quantize_plan(placement.plan, *options.quantize);
    placement.footprint = placement.backend->footprint(placement.plan, placement.capacity);
    placement.context = options.context.value_or(longest_context_that_fits(placement, options.sequences));

    const int64_t pages = divide_rounding_up(placement.context, page_positions) * options.sequences;
    if (pages > most_pages) {
        fail("{} sequences of {} positions are more than a cache can hold; ask for fewer or shorter ones",
             options.sequences, placement.context);
    }
    placement.capacity.pages = {static_cast<int>(pages), static_cast<int>(pages), options.sequences};
    return placement;
}

std::string describe_context(const Placement& placement) {
    if (placement.context_was_given) return fmt::format("{} positions", placement.context);
    if (placement.context == placement.trained_context) {
        return fmt::format("{} positions (all of the model's)", placement.context);
    }
    return fmt::format("{} positions (cut from the model's {} to suit a budget of {})", placement.context,
                       placement.trained_context, format_size(placement.budget));
}

void require_fit(const Placement& placement) {
    if (placement.fits()) return;
    const Footprint& footprint = placement.footprint;
    const bool cache_is_to_blame =
        footprint.weights + footprint.scratch + page_bytes(footprint) <= placement.budget;
    fail(
        "the model does not fit in memory: it needs {} ({} of weights, {} of scratch and {} of cache for a "
        "context of {}), but the budget is {}; use {}, or raise the budget with --memory",
        format_size(placement.total_bytes()), format_size(footprint.weights), format_size(footprint.scratch),
        format_size(placement.cache_bytes()), placement.context, format_size(placement.budget),
        cache_is_to_blame ? "a shorter context (-c) or a smaller cache format (--kv q8_0)"
                          : "a smaller model or quantization (--quant q4_0)");
}

}  // namespace taruca
