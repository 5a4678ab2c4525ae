#include "runtime/budget.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace taruca {
namespace {

// A model that leaves room for less than this does not fit, unless the user asks for so little.
constexpr int least_useful_context = 256;

constexpr uint64_t most_default_cache_bytes = uint64_t{8} << 30;
constexpr double most_spare_pages = 1 << 20;

// A sequence has room for its own window or state, and for two snapshots: its prompt's end and its reply's.
constexpr int copies_for_a_sequence = 3;

// Spare memory is divided among the kinds as a conversation of this length and so many snapshots uses them.
constexpr int typical_length = 8192;
constexpr int typical_snapshots = 5;

using Counts = ByKind<int64_t>;

int64_t pages_for(int64_t positions) {
    return divide_rounding_up(positions, page_positions);
}

// Between steps, and with a page of slack.
int64_t window_pages(const Placement& model) {
    return pages_for(model.plan.widest_window()) + 2;
}

Counts needed_pages(const Placement& model) {
    const ModelOptions& options = model.options;
    const int64_t sequences = std::max(options.sequences, options.concurrent);
    const int64_t full = pages_for(model.context) * options.sequences;
    const int64_t windows =
        sequences * copies_for_a_sequence * window_pages(model) + pages_for(model.capacity.rows);
    return {full, std::min(full, windows), sequences * copies_for_a_sequence + 2 + model.longest_draft};
}

Counts typical_pages(const Placement& model) {
    const int64_t full = pages_for(std::min(model.context, typical_length));
    return {full, std::min(full, typical_snapshots * window_pages(model)), typical_snapshots + 1};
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

    double fixed_bytes() const {
        double bytes = 0;
        for (const Placement* model : models_)
            bytes += static_cast<double>(model->footprint.weights + model->footprint.scratch);
        return bytes;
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
            const Counts needed = needed_pages(*model);
            const Counts typical = typical_pages(*model);
            const Counts snapshots{1, (copies_for_a_sequence - 1) * window_pages(*model),
                                   copies_for_a_sequence};
            if (model->options.shared) model->spare_pages.emplace();
            for (const PageKind kind : page_kinds) {
                if (model->footprint.page[kind] == 0) continue;
                const auto share = [&](double bytes) {
                    return static_cast<int64_t>(std::min(
                        bytes / typical_bytes * static_cast<double>(typical[kind]), most_spare_pages));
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
    int64_t fitting = pages_for(least_useful_context);
    int64_t too_many = pages_for(trained_context) + 1;
    while (too_many - fitting > 1) {
        const int64_t pages = (fitting + too_many) / 2;
        tenants.set_context(static_cast<int>(pages * page_positions));
        (tenants.bytes(needed_pages) <= bytes ? fitting : too_many) = pages;
    }
    return static_cast<int>(std::min<int64_t>(fitting * page_positions, trained_context));
}

}  // namespace

void divide_budget(Placement& placement) {
    const ModelOptions& options = placement.options;
    const Tenants tenants(placement);
    const double room = std::max(static_cast<double>(placement.budget) - tenants.fixed_bytes(), 0.0);
    const uint64_t usual = options.shared ? std::min(most_default_cache_bytes, placement.budget / 4) : 0;
    const auto wanted = static_cast<double>(options.cache_memory.value_or(usual));

    // Short sequences can share the full pages of one long context, but each needs a window and a state.
    const bool only_full = placement.footprint.page.windowed == 0 && placement.footprint.page.state == 0;
    const double set_aside = only_full ? 0 : std::min(wanted, room / 4);
    tenants.set_context(options.context
                            ? *options.context
                            : longest_context_within(tenants, placement.trained_context, room - set_aside));
    tenants.set_pages(std::clamp(room - tenants.bytes(needed_pages), 0.0, wanted), wanted);
}

}  // namespace taruca
