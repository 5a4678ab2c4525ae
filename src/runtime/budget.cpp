#include <algorithm>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "os/machine.h"
#include "runtime/page_counts.h"
#include "runtime/placement.h"

namespace taruca {
namespace {

// A model that leaves room for less than this does not fit, unless the user asks for so little.
constexpr int min_useful_context = 256;

constexpr uint64_t max_default_cache_bytes = uint64_t{8} << 30;
constexpr double max_spare_pages = 1 << 20;
constexpr double max_room = 1e18;

// Spare memory is divided among the kinds as a conversation of this length and so many snapshots uses them.
constexpr int typical_length = 8192;
constexpr int typical_snapshots = 5;

// Experts are read from disk, or weights quantized, rather than leave less context than this.
constexpr int min_ample_context = 4096;
// Of the room beside an expert cache, the share for a longer context, and for a server's prompt cache.
constexpr double context_share = 1.0 / 8;
constexpr double prompt_cache_share = 1.0 / 16;

// What the process needs beside a model: its code and libraries, the tokenizer and the file's copy of the
// vocabulary, and a share of what it holds for page tables and the like.
constexpr uint64_t program_bytes = 32 << 20;
constexpr uint64_t bytes_for_a_rank = 32 << 20;  // MPI, and messages
constexpr uint64_t bytes_for_a_token = 512;
constexpr uint64_t held_parts_for_overhead = 100;

// A server's cache could take all of the budget, so its requests are sure of the most of these. With the
// last, no prompt is too large that fits the context.
constexpr uint64_t min_bytes_for_requests = 32 << 20;
constexpr uint64_t held_parts_for_requests = 31;
constexpr uint64_t request_bytes_for_a_position = 128;

using Counts = PageCounts;

int64_t pages_for(int64_t positions) {
    return divide_rounding_up(positions, page_positions);
}

int64_t window_pages(const Placement& model) {
    return pages_for_window(model.plan.paging().window);
}

Counts min_pages(const Placement& model) {
    return needed_pages({model.context, model.plan.paging(), model.capacity.rows, model.max_draft},
                        model.options);
}

Counts typical_pages(const Placement& model) {
    const Paging paging = model.plan.paging();
    Counts pages;
    for (const PageKind kind : page_kinds)
        pages[kind] = paging.pages_for(kind, std::min(model.context, typical_length));
    pages.windowed = std::min(pages.windowed, typical_snapshots * window_pages(model));
    pages.state = typical_snapshots + 1;
    return pages;
}

double bytes_of(const Placement& model, const Counts& pages) {
    double bytes = 0;
    for (const PageKind kind : page_kinds) {
        bytes += static_cast<double>(model.footprint.page[kind]) * static_cast<double>(pages[kind]);
    }
    return bytes;
}

// A model, and any draft model.
class Tenants {
public:
    explicit Tenants(Placement& placement) : models_{&placement} {
        if (placement.draft) models_.push_back(placement.draft.get());
    }

    void set_context(int context) const {
        for (Placement* model : models_) model->context = std::min(context, model->trained_context);
        models_.front()->context = context;
    }

    // The most of any kind of page that lies on a GPU, or else in main memory.
    double largest_share(bool on_device) const {
        double largest = 0;
        for (const Placement* model : models_) {
            const std::optional<DeviceShare>& device = model->footprint.device;
            for (const PageKind kind : page_kinds) {
                const uint64_t all = model->footprint.page[kind];
                const uint64_t there = device ? device->page[kind] : 0;
                const uint64_t own = on_device ? there : all - (device && device->shared ? 0 : there);
                if (all > 0) largest = std::max(largest, static_cast<double>(own) / static_cast<double>(all));
            }
        }
        return largest;
    }

    void clear_pages() const {
        for (Placement* model : models_) model->capacity.pages = {};
    }

    double bytes(Counts (*count)(const Placement&)) const {
        double bytes = 0;
        for (const Placement* model : models_) bytes += bytes_of(*model, count(*model));
        return bytes;
    }

    // `granted` bytes are added to the pools. A shared pool's cache may grow to `wanted` bytes, in those or
    // in pages that are there for a long context.
    void set_pages(double granted, double wanted) const {
        const double typical_bytes = std::max(bytes(typical_pages), 1.0);
        for (Placement* model : models_) {
            const Counts needed = min_pages(*model);
            const Counts typical = typical_pages(*model);
            Counts snapshots{1, (copies_for_a_sequence - 1) * window_pages(*model), copies_for_a_sequence};
            snapshots.strided.fill(copies_for_a_sequence);
            if (model->options.shared) model->spare_pages.emplace();
            for (const PageKind kind : page_kinds) {
                if (model->footprint.page[kind] == 0) continue;
                const auto share = [&](double bytes) {
                    return static_cast<int64_t>(std::min(
                        bytes / typical_bytes * static_cast<double>(typical[kind]), max_spare_pages));
                };
                const int64_t pages = needed[kind] + share(granted);
                if (pages > std::numeric_limits<Page>::max()) {
                    fail(
                        "{} sequences of {} positions are more than a cache can hold; ask for fewer or "
                        "shorter ones",
                        model->options.sequences, model->context);
                }
                model->capacity.pages[kind] = static_cast<int>(pages);
                if (model->spare_pages)
                    (*model->spare_pages)[kind] = static_cast<int>(snapshots[kind] + share(wanted));
            }
        }
    }

private:
    std::vector<Placement*> models_;
};

int longest_context_within(const Tenants& tenants, int trained_context, double bytes) {
    int64_t fitting = pages_for(min_useful_context);
    int64_t too_many = pages_for(trained_context) + 1;
    while (too_many - fitting > 1) {
        const int64_t pages = (fitting + too_many) / 2;
        tenants.set_context(static_cast<int>(pages * page_positions));
        (tenants.bytes(min_pages) <= bytes ? fitting : too_many) = pages;
    }
    return static_cast<int>(std::min<int64_t>(fitting * page_positions, trained_context));
}

// A page may lie partly on a GPU, and then the memory that runs out first sets the room.
double room_for_pages(const Placement& placement, const Tenants& tenants) {
    tenants.clear_pages();
    const auto room = [&](uint64_t budget, uint64_t taken, bool on_device) {
        const double share = tenants.largest_share(on_device);
        return share == 0 ? max_room : static_cast<double>(budget - std::min(budget, taken)) / share;
    };
    const double on_host = room(placement.budget, placement.total_bytes(), false);
    if (!placement.footprint.device) return on_host;
    return std::min(on_host, room(placement.footprint.device->budget, placement.device_bytes(), true));
}

double wanted_cache_bytes(const Placement& placement, double max_by_default) {
    const ModelOptions& options = placement.options;
    if (options.cache_memory) return static_cast<double>(*options.cache_memory);
    return options.shared ? std::min(static_cast<double>(max_default_cache_bytes), max_by_default) : 0;
}

void divide_with_all_weights(Placement& placement, uint64_t fixed_reserve) {
    const ModelOptions& options = placement.options;
    const Tenants tenants(placement);
    tenants.clear_pages();
    placement.capacity.expert_cache.reset();
    placement.reserve = 0;
    placement.reserve =
        fixed_reserve + (placement.total_bytes() - options.projector_bytes) / held_parts_for_overhead;
    const double room = room_for_pages(placement, tenants);
    const double wanted = wanted_cache_bytes(placement, static_cast<double>(placement.budget) / 4);

    // Short sequences can share the full pages of one long context, but each needs a window and a state.
    const bool only_full = placement.footprint.page.windowed == 0 && placement.footprint.page.state == 0;
    const double set_aside = only_full ? 0 : std::min(wanted, room / 4);
    tenants.set_context(options.context
                            ? *options.context
                            : longest_context_within(tenants, placement.trained_context, room - set_aside));
    tenants.set_pages(std::clamp(room - tenants.bytes(min_pages), 0.0, wanted), wanted);
}

// Every byte of pages is taken from the expert cache, and so from the speed of every token.
void divide_with_expert_cache(Placement& placement, uint64_t fixed_reserve) {
    placement.capacity.expert_cache = placement.footprint.min_expert_cache;
    placement.reserve = fixed_reserve + placement.budget / held_parts_for_overhead;
    const Tenants tenants(placement);
    const double room = room_for_pages(placement, tenants);
    const auto within = [&](double bytes) {
        return longest_context_within(tenants, placement.trained_context, bytes);
    };
    tenants.set_context(placement.options.context.value_or(
        std::max(within(room * context_share), std::min(within(room / 2), min_ample_context))));
    const double wanted = wanted_cache_bytes(placement, room * prompt_cache_share);
    tenants.set_pages(std::clamp(room - tenants.bytes(min_pages), 0.0, wanted), wanted);
    if (placement.fits()) *placement.capacity.expert_cache += placement.budget - placement.total_bytes();
}

void divide_beside(Placement& placement, uint64_t fixed_reserve) {
    divide_with_all_weights(placement, fixed_reserve);
    const int context = placement.context;
    const uint64_t bytes = placement.total_bytes();
    const bool fits = placement.fits();
    // Quantizing an expert each time that it is read would take far longer than using it.
    if ((fits && has_ample_context(placement)) || placement.footprint.experts == 0 ||
        placement.options.quantize)
        return;

    divide_with_expert_cache(placement, fixed_reserve);
    const bool better =
        fits ? placement.fits() && placement.context > context : placement.total_bytes() < bytes;
    if (!better) divide_with_all_weights(placement, fixed_reserve);
}

}  // namespace

bool has_ample_context(const Placement& placement) {
    return placement.options.context ||
           placement.context >= std::min(min_ample_context, placement.trained_context);
}

// The rest is for other processes' growth.
uint64_t default_budget() {
    return available_memory() / 20 * 19;
}

void divide_budget(Placement& placement, Overhead overhead) {
    const uint64_t own = program_bytes + bytes_for_a_token * overhead.vocabulary_size +
                         placement.lookup_bytes +
                         (placement.options.rank_shares.size() > 1 ? bytes_for_a_rank : 0);
    divide_beside(placement, own);
    if (overhead.serves) {
        // The second division can only shorten the context.
        placement.request_bytes =
            std::max({min_bytes_for_requests, placement.total_bytes() / held_parts_for_requests,
                      request_bytes_for_a_position * placement.context});
        divide_beside(placement, own + placement.request_bytes);
    }
    const std::optional<uint64_t> cache = placement.capacity.expert_cache;
    placement.cached_share =
        cache ? static_cast<double>(*cache) / static_cast<double>(placement.footprint.experts) : 1;
}

}  // namespace taruca
