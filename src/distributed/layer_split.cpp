// The ranks form a ring. Rank 0 has the embedding and the first layers, and the last rank hands the stream
// back to it for the output matrix. So a tied embedding is held once, logits never cross the network, and a
// MTP head runs on rank 0 alone.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "distributed/share.h"

namespace taruca::distributed {
namespace {

// The rank runs the operations from `begin` to the next stretch's.
struct Stretch {
    int begin;
    int rank;
};
using Stretches = std::vector<Stretch>;

void extend(Stretches& stretches, Stretch next) {
    if (stretches.size() > 1 && stretches.back().begin == next.begin) stretches.pop_back();
    if (stretches.back().rank != next.rank) stretches.push_back(next);
}

// What it would mean to cut a pass before each of its operations, or after the last.
class Cuts {
public:
    Cuts(const Plan& plan, const PassDraft& pass) : cuts_(pass.operations.size() + 1) {
        std::map<ValueId, IndexRange> values;
        std::map<CacheId, int> last_uses;
        const auto touch = [&](ValueId value, int index) {
            values.try_emplace(value, IndexRange{index, index}).first->second.last = index;
        };
        for (int index = 0; index < end(); ++index) {
            const Operation& operation = pass.operations[index];
            cuts_[index + 1].bytes_before = cuts_[index].bytes_before;
            if (std::holds_alternative<KeepOutputRows>(operation)) {
                keep_ = index;
                continue;
            }
            for (const ValueId value : values_of(operation)) touch(value, index);
            for (const CacheId cache : caches_of(operation)) {
                // An encoder's layers write over each other's keys, so each rank can have such a cache of its
                // own.
                const bool overwrites =
                    std::holds_alternative<PrepareAttention>(operation) && writes_cache(operation, cache);
                int& last_use = last_uses.try_emplace(cache, index).first->second;
                while (last_use < index) cuts_[++last_use].possible &= overwrites;
            }
            if (!caches_of(operation).empty() || !states_of(operation).empty()) last_paged_ = index;
            if (const auto* embed = std::get_if<Embed>(&operation); embed != nullptr && embed->table)
                after_tables_ = index + 1;
            for (const Linear* linear : linears_of(operation)) {
                cuts_[index + 1].bytes_before += plan.matrices[linear->matrix].bytes();
                last_matmul_ = index;
            }
        }
        touch(pass.result, end());
        if (pass.hidden) touch(pass.hidden->value, end());
        for (const auto& [value, life] : values) {
            for (int index = life.first + 1; index <= life.last; ++index) {
                cuts_[index].values += 1;
                cuts_[index].width += plan.width(value);
            }
        }
        // All rows of such a value must reach rank 0.
        latest_return_ = pass.hidden && pass.hidden->all_rows ? keep_ : end();
    }

    int end() const { return static_cast<int>(cuts_.size()) - 1; }
    int keep() const { return keep_; }

    // The last of those that the least crosses.
    int narrowest(int first, int last) const {
        for (int index = first + 1; index <= last; ++index) {
            if (cuts_[index].width <= cuts_[first].width) first = index;
        }
        return first;
    }

    // Before the output matrix.
    int find_return() const {
        int last = std::min(last_matmul_ > last_paged_ ? last_matmul_ : end(), latest_return_);
        if (last > last_paged_) return narrowest(last_paged_ + 1, last);
        while (!cuts_[last].possible) --last;
        return last;
    }

    // Shares out the weights between the tables and `last`, cutting only between blocks.
    Stretches balance(std::span<const double> shares, int last) const {
        const int first = std::min(after_tables_, last);
        const auto fraction = [&](int index) {
            return static_cast<double>(cuts_[index].bytes_before) /
                   static_cast<double>(std::max<int64_t>(cuts_[last].bytes_before, 1));
        };
        // Between blocks the fewest values are alive. Near the ends some long-lived ones may be missing.
        int fewest = std::numeric_limits<int>::max();
        for (int index = first; index <= last; ++index) {
            if (cuts_[index].possible && std::abs(fraction(index) - 0.5) <= 0.4)
                fewest = std::min(fewest, cuts_[index].values);
        }
        Stretches stretches{{0, 0}};
        double wanted = 0;
        for (int rank = 1, cut = first; rank < std::ssize(shares); ++rank) {
            wanted += shares[rank - 1];
            int best = last;
            for (int index = last - 1; index >= cut; --index) {
                if (!cuts_[index].possible || cuts_[index].values > fewest) continue;
                if (std::abs(fraction(index) - wanted) < std::abs(fraction(best) - wanted)) best = index;
            }
            extend(stretches, {cut = best, rank});
        }
        return stretches;
    }

    // Ranks are taken to be as fast as their shares are large.
    double find_taper(const Stretches& stretches, std::span<const double> shares) const {
        constexpr double steepest = 0.8;
        double first = 0;
        double later = 0;
        for (size_t index = 0; index + 1 < stretches.size(); ++index) {
            const int64_t bytes = cuts_[std::min(stretches[index + 1].begin, keep_)].bytes_before -
                                  cuts_[std::min(stretches[index].begin, keep_)].bytes_before;
            double& slowest = index == 0 ? first : later;
            if (bytes > 0)
                slowest = std::max(slowest, static_cast<double>(bytes) / shares[stretches[index].rank]);
        }
        return later < first ? std::max(later / first, steepest) : 1;
    }

private:
    struct Cut {
        bool possible = true;  // nothing after it reads what was cached before it
        int values = 0;        // that are alive
        int64_t width = 0;     // of them all
        int64_t bytes_before = 0;
    };

    std::vector<Cut> cuts_;
    int keep_ = 0;
    int latest_return_ = 0;
    int after_tables_ = 0;
    int last_paged_ = -1;
    int last_matmul_ = -1;
};

class LayerSplitter {
public:
    LayerSplitter(const Plan& plan, std::span<const double> shares, Channel channel)
        : source_(plan), shares_(shares), channel_(channel) {}

    Share split() && {
        const std::vector<PassDraft> passes = drafts_of(source_);
        for (size_t number = 0; number < passes.size(); ++number) {
            const PassDraft& pass = passes[number];
            const Cuts cuts(source_, pass);
            const Stretches stretches = find_stretches(pass, cuts, number == 0 || pass.encoder);
            share_.routes.push_back({.taper = cuts.find_taper(stretches, shares_)});
            for (size_t index = 0; index < stretches.size(); ++index)
                add_stretch(pass, source_.passes[number].begin, cuts, stretches, index);
        }
        note_idle_ranks();
        if (own_passes_.empty()) {
            share_.origins.push_back(-1);
            end_without_result(source_, own_passes_.emplace_back(PassDraft{{KeepOutputRows{}}}),
                               share_.origins);
        }
        share_.plan = rebuild(source_, std::move(own_passes_));
        return std::move(share_);
    }

private:
    // An encoder ends by filling its decoder's caches, and so goes on to wherever those are.
    Stretches find_stretches(const PassDraft& pass, const Cuts& cuts, bool is_shared_out) const {
        std::optional<Stretches> stretches;
        const auto start = [&](int last) {
            return is_shared_out ? cuts.balance(shares_, last) : Stretches{{0, 0}};
        };
        int after_cache = 0;
        for (int index = 0; index < cuts.end(); ++index) {
            const std::vector<CacheId> caches = caches_of(pass.operations[index]);
            if (caches.empty()) continue;
            if (const auto owner = owners_.find(caches.front()); owner != owners_.end()) {
                const int cut = cuts.narrowest(after_cache, index);
                if (!stretches) stretches = start(cut);
                extend(*stretches, {cut, owner->second});
            }
            after_cache = index + 1;
        }
        const int last = cuts.find_return();
        assert(!stretches || last >= after_cache);
        if (!stretches) stretches = start(last);
        extend(*stretches, {last, 0});
        return *stretches;
    }

    void add_stretch(const PassDraft& pass, int offset, const Cuts& cuts, const Stretches& stretches,
                     size_t number) {
        const auto [begin, rank] = stretches[number];
        const bool is_last = number + 1 == stretches.size();
        const int end = is_last ? cuts.end() : stretches[number + 1].begin;
        for (int index = begin; index < end; ++index) {
            for (const CacheId cache : caches_of(pass.operations[index])) owners_[cache] = rank;
        }
        Share::Route& route = share_.routes.back();
        if (rank != 0) {
            std::erase(route.helpers, rank);
            route.helpers.push_back(rank);
            route.pipeline = true;
        }
        if (rank != channel_.rank()) return;

        const bool output_rows_only = begin > cuts.keep();
        route.stages.push_back({static_cast<int>(own_passes_.size()), output_rows_only});
        PassDraft& own = own_passes_.emplace_back(PassDraft{{}, pass.result, pass.hidden, pass.encoder});
        const auto add = [&](Operation operation, int origin = -1) {
            own.operations.push_back(std::move(operation));
            share_.origins.push_back(origin);
        };
        if (output_rows_only) add(KeepOutputRows{});
        if (number > 0) {
            add(Exchange{.received = values_alive_at(pass, begin),
                         .peer = make_receiver(channel_, stretches[number - 1].rank)});
        }
        for (int index = begin; index < end; ++index) add(pass.operations[index], offset + index);
        if (is_last) return;
        add(Exchange{.sent = values_alive_at(pass, end),
                     .peer = make_sender(channel_, stretches[number + 1].rank)});
        if (end <= cuts.keep()) add(KeepOutputRows{});
        end_without_result(source_, own, share_.origins);
    }

    void note_idle_ranks() {
        for (int rank = 1; rank < channel_.size(); ++rank) {
            if (shares_[rank] == 0 || std::ranges::count(share_.routes.front().helpers, rank) > 0) continue;
            share_.notes.push_back(
                fmt::format("rank {} has no layers: there are too few, or they share their caches", rank));
        }
    }

    Plan source_;
    std::span<const double> shares_;
    Channel channel_;
    std::map<CacheId, int> owners_;
    std::vector<PassDraft> own_passes_;
    Share share_;
};

}  // namespace

Share split_by_layer(const Plan& plan, std::span<const double> shares, Channel channel) {
    return LayerSplitter(plan, shares, channel).split();
}

}  // namespace taruca::distributed
