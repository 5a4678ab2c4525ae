#pragma once

#include "backends/cuda/kernels/common.h"

// Choosing tokens, by the steps of engine/sampling/sampler.cpp.
namespace taruca::cuda {

// A draw's logits, after its mask, biases and penalties. NaN becomes +infinity, which no draw accepts.
class AdjustedLogits {
public:
    // Every thread of the block must make it.
    TARUCA_DEVICE AdjustedLogits(const DrawEntry& draw, Address logits, int vocabulary, int threads)
        : draw_(draw), logits_(line_of(logits, draw.row, vocabulary)) {
        if (draw.adjustment_count == 0) return;
        for (int word = thread(); word < mark_words; word += threads) marks()[word] = 0;
        sync_block();
        for (int index = thread(); index < draw.adjustment_count; index += threads) {
            const int token = adjustment(index).token;
            atomic_or(marks()[token >> 5 & (mark_words - 1)], 1U << (token & 31));
        }
        sync_block();
    }

    // Calls `visit(token, logit)` for this thread's share of the tokens, with many loads in flight.
    template <int threads, class Visit>
    TARUCA_DEVICE void for_each(int first, int end, const Visit& visit) const {
        constexpr int in_flight = 8;
        int token = first + thread();
        if (draw_.allowed == 0 && draw_.adjustment_count == 0) {
            TARUCA_UNROLL(1)
            for (; token + (in_flight - 1) * threads < end; token += in_flight * threads) {
                std::array<float, in_flight> logits;
                TARUCA_UNROLL()
                for (int turn = 0; turn < in_flight; ++turn) logits[turn] = logits_[token + turn * threads];
                TARUCA_UNROLL()
                for (int turn = 0; turn < in_flight; ++turn)
                    visit(token + turn * threads, fminf(logits[turn], infinity));
            }
        }
        TARUCA_UNROLL(4)
        for (; token < end; token += threads) visit(token, (*this)[token]);
    }

private:
    TARUCA_DEVICE float operator[](int token) const {
        float logit = logits_[token];
        const int word = token >> 5;
        const uint32_t bit = 1U << (token & 31);
        if (draw_.allowed != 0 &&
            (word >= draw_.allowed_words || (global<uint32_t>(draw_.allowed)[word] & bit) == 0))
            logit = -infinity;
        if (draw_.adjustment_count > 0 && (marks()[word & (mark_words - 1)] & bit) != 0)
            logit = adjusted(token, logit);
        return logit < infinity ? logit : infinity;
    }

    // A bit that several tokens share, set if any of them has an adjustment. It spares the others the search.
    static constexpr int mark_words = 1024;
    static TARUCA_DEVICE std::array<uint32_t, mark_words>& marks() {
        TARUCA_SHARED std::array<uint32_t, mark_words> words;
        return words;
    }

    TARUCA_DEVICE AdjustmentEntry adjustment(int index) const {
        return global<AdjustmentEntry>(draw_.adjustments)[index];
    }

    TARUCA_DEVICE float adjusted(int token, float logit) const {
        int first = 0;
        for (int last = draw_.adjustment_count - 1; first < last;) {
            const int middle = (first + last) / 2;
            if (adjustment(middle).token < token) {
                first = middle + 1;
            } else {
                last = middle;
            }
        }
        const AdjustmentEntry own = adjustment(first);
        if (own.token != token) return logit;
        logit += own.bias;
        if (own.occurrences == 0) return logit;
        logit = logit > 0 ? logit / draw_.repeat_penalty : logit * draw_.repeat_penalty;
        return logit -
               (draw_.presence_penalty + draw_.frequency_penalty * static_cast<float>(own.occurrences));
    }

    DrawEntry draw_;
    Floats logits_;
};

struct GreedyKernel : KernelOf<DrawArguments, 4 * workgroup_size> {
    static TARUCA_DEVICE void run(const DrawArguments& the, int block) {
        const int spans = parts_of(the.vocabulary, draw_span);
        const int first = block % spans * draw_span;
        const DrawEntry draw =
            the.draws != 0 ? global<DrawEntry>(the.draws)[block / spans] : DrawEntry{.row = block / spans};
        const AdjustedLogits logits(draw, the.logits, the.vocabulary, threads);
        uint64_t best = 0;
        logits.for_each<threads>(
            first, smaller(first + draw_span, the.vocabulary),
            [&](int token, float logit) { best = larger(best, ranking_key(logit, token)); });
        best = over_block<Largest, threads>(best);
        if (thread() == 0) global<Candidate>(the.candidates)[block] = {value_in(best), index_in(best)};
    }
};

// The tokens that a draw may still choose. Every filter keeps a run of the best, so they are those whose
// ranking_key() reaches a floor. Once they are few they are listed, and the logits are not read again.
// Every thread of the block must call each method.
template <int threads>
class Contenders {
public:
    TARUCA_DEVICE Contenders(const AdjustedLogits& logits, int vocabulary)
        : logits_(logits), vocabulary_(vocabulary) {
        Candidate best{-infinity, thread()};
        logits.template for_each<threads>(0, vocabulary, [&](int token, float logit) {
            if (logit > best.logit) best = {logit, token};
        });
        if (thread() < vocabulary) own_best_ = ranking_key(best.logit, best.token);
    }

    // In no order, and each on one thread.
    template <class Visit>
    TARUCA_DEVICE void for_each(const Visit& visit) const {
        if (listed_ >= 0) {
            for (int index = thread(); index < listed_; index += threads) {
                if (list()[index] >= floor_) visit(list()[index]);
            }
        } else if (own_best_ >= floor_) {
            // Most logits are turned away before they have a key. A floor of 0 reads as NaN, which none is
            // below.
            const float least = value_in(floor_);
            logits_.template for_each<threads>(0, vocabulary_, [&](int token, float logit) {
                if (!(logit < least) && ranking_key(logit, token) >= floor_) visit(ranking_key(logit, token));
            });
        }
    }

    // Of the tokens that this thread reads, or 0.
    TARUCA_DEVICE uint64_t own_best() const { return own_best_; }

    TARUCA_DEVICE void raise_floor(uint64_t floor) { floor_ = larger(floor_, floor); }

    TARUCA_DEVICE void list_if_few() {
        TARUCA_SHARED int count;
        if (listed_ >= 0) return;
        sync_block();
        if (thread() == 0) count = 0;
        sync_block();
        for_each([&](uint64_t key) {
            const int place = atomic_add(count, 1);
            if (place < max_listed) list()[place] = key;
        });
        sync_block();
        if (count <= max_listed) listed_ = count;
    }

private:
    static constexpr int max_listed = 4096;
    static TARUCA_DEVICE std::array<uint64_t, max_listed>& list() {
        TARUCA_SHARED std::array<uint64_t, max_listed> keys;
        return keys;
    }

    const AdjustedLogits& logits_;
    int vocabulary_;
    int listed_ = -1;
    uint64_t own_best_ = 0;
    uint64_t floor_ = 0;
};

// A floor that leaves the fewest best keys whose amounts reach `goal`, or 0 if all of them fall short. It is
// found a byte at a time. `for_each(add)` must call add(key, amount) for each key, on any one thread.
template <class Keys>
TARUCA_DEVICE uint64_t floor_for(uint64_t goal, const Keys& for_each) {
    struct Found {
        int digit;
        int count;
        uint64_t above;
    };
    TARUCA_SHARED std::array<Words2, 256> amounts;
    TARUCA_SHARED std::array<uint64_t, 16> sixteens;
    TARUCA_SHARED std::array<int, 256> counts;
    TARUCA_SHARED Found found;
    uint64_t floor = 0;
    for (int shift = 56; shift >= 0; shift -= 8) {
        sync_block();
        if (thread() < 256) {
            amounts[thread()] = {};
            counts[thread()] = 0;
        }
        if (thread() == 0) found = {};
        sync_block();
        for_each([&](uint64_t key, uint64_t amount) {
            const uint64_t digit = (key ^ floor) >> shift;
            if (digit >= 256) return;
            // Shared memory adds only 32 bits at a time.
            Words2& sum = amounts[digit];
            const auto low = static_cast<uint32_t>(amount);
            const auto high =
                static_cast<uint32_t>(amount >> 32) + (atomic_add(sum[0], low) + low < low ? 1 : 0);
            if (high != 0) atomic_add(sum[1], high);
            atomic_add(counts[digit], 1);
        });
        sync_block();
        const uint64_t own = thread() < 256 ? bits_as<uint64_t>(amounts[thread()]) : 0;
        if (thread() < 256) {
            const uint64_t sum = over_lanes<Sum, 1, 16>(own);
            if (thread() % 16 == 0) sixteens[thread() / 16] = sum;
        }
        sync_block();
        if (own > 0) {
            uint64_t above = 0;
            TARUCA_UNROLL()
            for (int other = 1; other < 16; ++other) {
                if (other > thread() / 16) above += sixteens[other];
                if (other > thread() % 16) above += bits_as<uint64_t>(amounts[thread() / 16 * 16 + other]);
            }
            if (above < goal && goal <= above + own) found = {thread(), counts[thread()], above};
        }
        sync_block();
        floor |= static_cast<uint64_t>(found.digit) << shift;
        goal -= found.above;
        if (found.count <= 1) break;
    }
    return floor;
}

// Weights are summed as integers, so that the order does not matter and a draw always repeats.
struct SampleKernel : KernelOf<SampleArguments, 1024> {
    static constexpr float negligible_weight = 0x1p-44F;
    static constexpr float whole_weight = 0x1p42F;  // which leaves room for a vocabulary of 2^21

    // A token's probability over the best one's.
    struct Weights {
        float best;
        float temperature;

        TARUCA_DEVICE float of(uint64_t key) const { return expf((value_in(key) - best) / temperature); }
        TARUCA_DEVICE uint64_t amount_of(uint64_t key) const {
            return static_cast<uint64_t>(of(key) * whole_weight);
        }

        // Safely below every token of this weight, and above those that are banned.
        TARUCA_DEVICE uint64_t floor_below(float weight) const {
            const float logit = best + temperature * logf(weight / 2);
            return ranking_key(fmaxf(logit - fabsf(logit) * 0x1p-22F, -std::numeric_limits<float>::max()),
                               -1);
        }
    };

    // Output number `token` of the SplitMix64 generator, in [0, 1).
    static TARUCA_DEVICE double random_fraction(uint64_t seed, int token) {
        uint64_t bits = seed + (static_cast<uint64_t>(token) + 1) * 0x9E3779B97F4A7C15U;
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
        return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
    }

    // The k best of the threads' own best tokens are no better than the k best of all, and seldom much worse.
    static TARUCA_DEVICE void keep_top_k(Contenders<threads>& contenders, int k) {
        contenders.raise_floor(floor_for(k, [&](const auto& add) { add(contenders.own_best(), 1); }));
        contenders.list_if_few();
        contenders.raise_floor(
            floor_for(k, [&](const auto& add) { contenders.for_each([&](uint64_t key) { add(key, 1); }); }));
    }

    static TARUCA_DEVICE void keep_top_p(Contenders<threads>& contenders, const Weights& weights, float share,
                                         int vocabulary) {
        uint64_t own = 0;
        contenders.for_each([&](uint64_t key) { own += weights.amount_of(key); });
        const auto total = static_cast<double>(over_block<Sum, threads>(own));
        // Tokens this light could not reach into the nucleus even if all were as light.
        contenders.raise_floor(
            weights.floor_below(static_cast<float>(total / whole_weight * (1 - share) / vocabulary)));
        contenders.list_if_few();
        const uint64_t goal = larger(static_cast<uint64_t>(ceil(share * total)), uint64_t{1});
        contenders.raise_floor(floor_for(goal, [&](const auto& add) {
            contenders.for_each([&](uint64_t key) { add(key, weights.amount_of(key)); });
        }));
    }

    // Each token arrives after an exponential time with its weight as the rate, and the first wins.
    static TARUCA_DEVICE int race(const Contenders<threads>& contenders, const Weights& weights,
                                  float min_weight, uint64_t seed) {
        double earliest = std::numeric_limits<double>::infinity();
        uint64_t winner = 0;
        contenders.for_each([&](uint64_t key) {
            const float weight = weights.of(key);
            if (weight < min_weight) return;
            const double uniform = random_fraction(seed, index_in(key));
            if (uniform >= earliest * weight) return;  // -log(1 - u) is at least u
            const double time = -log1p(-uniform) / weight;
            if (time >= earliest) return;
            earliest = time;
            winner = key;
        });
        const bool wins = over_block<Largest, threads>(-earliest) == -earliest;
        return index_in(over_block<Largest, threads>(wins ? winner : 0));
    }

    static TARUCA_DEVICE void run(const SampleArguments& the, int block) {
        const SampleEntry entry = global<SampleEntry>(the.draws)[block];
        const AdjustedLogits logits(entry.draw, the.logits, the.vocabulary, threads);
        Contenders<threads> contenders(logits, the.vocabulary);
        const Weights weights{value_in(over_block<Largest, threads>(contenders.own_best())),
                              entry.temperature};

        int token = -1;
        if (fabsf(weights.best) < infinity) {
            // Top-p is a share of all the weight, so it needs even the tokens that min-p drops.
            const float min_weight = larger(entry.min_p, negligible_weight);
            contenders.raise_floor(weights.floor_below(entry.top_p < 1 ? negligible_weight : min_weight));
            if (entry.top_k > 0) keep_top_k(contenders, entry.top_k);
            if (entry.top_p < 1) keep_top_p(contenders, weights, entry.top_p, the.vocabulary);
            token = race(contenders, weights, min_weight, entry.key);
        }
        if (thread() == 0) global<int>(the.tokens)[block] = token;
    }
};

}  // namespace taruca::cuda
