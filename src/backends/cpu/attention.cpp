#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/step.h"
#include "tensor/hadamard.h"

namespace taruca::cpu {
namespace {

// A segment stays in the second-level cache while so many queries pass.
constexpr int max_run_queries = 4 * max_segment_queries;
constexpr int attention_tasks_by_thread = 4;
constexpr int64_t split_floats = 1 << 20;  // room for the partial results of segments taken in parallel

// Queries of one sequence that meet the keys together. Counting over rows and then over the query heads
// that share a cache head, they are `count` consecutive ones from `first`.
struct QueryRun {
    int first;
    int count;
    int first_segment;
    int end_segment;
};

int64_t partial_floats(const Cache& shape) {
    return round_up(shape.value_size, value_size_multiple) + partial_tail;
}

int64_t query_floats(const Cache& shape) {
    return max_run_queries *
           std::max<int64_t>(round_up(shape.key_size, 16), sizeof(Int16Query) / sizeof(float));
}

int64_t floats_by_thread(const Cache& shape) {
    return query_floats(shape) + 2 * max_run_queries * partial_floats(shape);
}

// Each task merges a run's segments in order. With too few runs to fill the threads, as in decoding,
// every segment is a task and a second pass does the same merges, so the bits are the same.
class Attention {
public:
    Attention(Step& step, const Attend& operation)
        : step_(step),
          workspace_(step.workspace),
          operation_(operation),
          shape_(step.plan.caches[operation.cache]),
          layout_(step.layout.head_layout(operation.cache)),
          batch_(step.batch),
          queries_(step.rows(operation.queries)),
          output_(step.rows(operation.output)),
          group_(queries_.width / shape_.key_size / shape_.heads),
          partial_floats_(partial_floats(shape_)),
          runs_(workspace_.scratch.take<QueryRun>(int64_t{queries_.count} * group_)),
          thread_scratch_(workspace_.thread_rows(floats_by_thread(shape_))) {
        // Long runs would leave threads idle at the end if there were few. Short ones read the keys again.
        const int threads = workspace_.pool.size();
        const int long_runs = queries_.count * group_ * shape_.heads / max_run_queries;
        int max_queries = long_runs >= 16 * threads ? max_run_queries : max_segment_queries;
        do {
            find_runs(max_queries);
            max_queries /= 2;
        } while (max_queries > 0 && run_count_ * shape_.heads * max_segments_ < threads);
    }

    void run() {
        const int threads = workspace_.pool.size();
        const bool few_runs = threads > 1 && run_count_ * shape_.heads < attention_tasks_by_thread * threads;
        // One slot is for the merged result.
        const int wave = static_cast<int>(std::min<int64_t>(max_segments_, split_floats / slot_floats() - 1));
        if (few_runs && wave > 1) return run_in_waves(wave);
        run_whole();
    }

private:
    // One partial result for every query of every head.
    int64_t slot_floats() const { return int64_t{queries_.count} * group_ * shape_.heads * partial_floats_; }

    // For a gathered cache, these are places in the list of the entries that the row keeps.
    Visible visible_to(int query) const {
        const Row& row = batch_.rows[query / group_];
        if (shape_.gathered) return {0, step_.plan.kept(operation_, row).count() - 1};
        const auto [first, last] =
            step_.plan.visible(operation_, row, batch_.sequences[row.sequence].source_length);
        return {first, last};
    }

    bool can_join(const QueryRun& run, int query, int max_queries) const {
        const int row = query / group_;
        const int first_row = run.first / group_;
        if (shape_.gathered)
            return run.count < std::min(max_queries, max_gathered_queries) && row == first_row;
        return run.count < max_queries && batch_.rows[row].sequence == batch_.rows[first_row].sequence;
    }

    void find_runs(int max_queries) {
        run_count_ = 0;
        const int total = queries_.count * group_;
        for (int query = 0; query < total;) {
            QueryRun run{query, 0, INT32_MAX, 0};
            for (; query < total && can_join(run, query, max_queries); ++query) {
                const Visible visible = visible_to(query);
                run.first_segment = std::min(run.first_segment, visible.first / segment_positions);
                run.end_segment = std::max(run.end_segment, visible.last / segment_positions + 1);
                ++run.count;
            }
            max_segments_ = std::max(max_segments_, run.end_segment - run.first_segment);

            runs_[run_count_++] = run;
        }
    }

    int query_head(int query, int head) const { return head * group_ + query % group_; }

    // In rows that hold `size` floats for each query head.
    float* place_of(Rows rows, int query, int head, int size) const {
        return rows[query / group_] + int64_t{query_head(query, head)} * size;
    }

    float* transpose_queries(const QueryRun& run, int head, float* transposed) const {
        std::fill_n(transposed, shape_.key_size * max_gathered_queries, 0.0F);
        for (int query = 0; query < run.count; ++query) {
            const float* own = place_of(queries_, run.first + query, head, shape_.key_size);
            for (int index = 0; index < shape_.key_size; ++index)
                transposed[index * max_gathered_queries + query] = own[index] * operation_.scale;
        }
        return transposed;
    }

    float* gather_queries(const QueryRun& run, int head, int thread) const {
        float* gathered = thread_scratch_[thread];
        if (shape_.gathered) return transpose_queries(run, head, gathered);
        for (int query = 0; query < run.count; ++query) {
            const float* own = place_of(queries_, run.first + query, head, shape_.key_size);
            if (layout_.int16) {
                Int16Query& rounded = reinterpret_cast<Int16Query*>(gathered)[query];
                rounded.scale = operation_.scale * workspace_.kernels.round_to_int16(
                                                       own, shape_.key_size, INT16_MAX, rounded.levels);
                continue;
            }
            float* scaled = gathered + query * shape_.key_size;
            std::copy_n(own, shape_.key_size, scaled);
            workspace_.kernels.scale(scaled, operation_.scale, shape_.key_size);
        }
        return gathered;
    }

    DistanceTerms distance_terms(int query, int head, int segment_start) const {
        DistanceTerms terms{batch_.rows[query / group_].index / shape_.stride - segment_start};
        if (!operation_.slopes.empty()) terms.slope = operation_.slopes[query_head(query, head)];
        if (const auto& bias = operation_.distance_bias) {
            terms.reach = bias->reach;
            terms.biases =
                step_.weights[bias->table] + query_head(query, head) * (2 * bias->reach + 1) + bias->reach;
        }
        return terms;
    }

    // Works out the bias of each of the segment's positions.
    DistanceTerms profile_terms(int query, int head, int segment_start, float* biases) const {
        const auto [weights, table, extent] = *operation_.profiles;
        const int furthest = batch_.rows[query / group_].index / shape_.stride - segment_start - extent + 1;
        const int first = std::max(furthest, 0);
        const int end = std::min(furthest + extent, segment_positions);
        if (first >= end) return {};
        const int count = step_.plan.width(weights) / (group_ * shape_.heads);
        const float* own = place_of(step_.rows(weights), query, head, count);
        std::fill_n(biases, segment_positions, 0.0F);
        for (int64_t profile = 0; profile < count; ++profile) {
            workspace_.kernels.add_scaled(step_.weights[table] + profile * extent + (first - furthest),
                                          own[profile], end - first, biases + first);
        }
        return {.biases = biases, .reach = segment_positions};
    }

    // The list has the chosen entries, then the rest, and then those nearby.
    void attend_gathered(const QueryRun& run, int head, int start, const float* queries,
                         float* partials) const {
        const int row = run.first / group_;
        const Row& place = batch_.rows[row];
        const Kept kept = step_.plan.kept(operation_, place);
        const auto find_entry = [&](int index) {
            if (index < kept.chosen) {
                const Selection& selection = *operation_.selection;
                const auto choice =
                    static_cast<int>(step_.rows(selection.choices)[row][index / selection.run]);
                return step_.cache_entry(operation_.cache, place,
                                         choice * selection.run + index % selection.run, head);
            }
            index -= kept.chosen;
            if (index < kept.rest.size())
                return step_.cache_entry(operation_.cache, place, kept.rest.first + index, head);
            return step_.cache_entry(*operation_.nearby, place, kept.nearby.first + index - kept.rest.size(),
                                     head);
        };
        std::array<const std::byte*, segment_positions> entries;
        const int count = std::min(kept.count() - start, segment_positions);
        for (int index = 0; index < count; ++index) entries[index] = find_entry(start + index);
        workspace_.kernels.attend_gathered({layout_, entries.data(), count, queries, run.count, partials});
    }

    // For up to max_segment_queries.
    void attend_pages(const QueryRun& run, int head, int start, const std::byte* queries, float* partials,
                      bool warm) const {
        std::array<Visible, max_segment_queries> visible;
        std::array<DistanceTerms, max_segment_queries> distances;
        std::array<std::array<float, segment_positions>, max_segment_queries> biases;
        const bool by_distance =
            !operation_.slopes.empty() || operation_.distance_bias || operation_.profiles;
        Visible seen{INT32_MAX, 0};
        for (int query = run.first; query < run.first + run.count; ++query) {
            const auto [first, last] = visible_to(query);
            seen = {std::min(seen.first, first), std::max(seen.last, last)};
            visible[query - run.first] = {first - start, last - start};
            if (!by_distance) continue;
            distances[query - run.first] =
                operation_.profiles ? profile_terms(query, head, start, biases[query - run.first].data())
                                    : distance_terms(query, head, start);
        }
        std::array<const std::byte*, 2 * segment_pages> pages;
        for (int page = 0; page < 2 * segment_pages; ++page) {
            const int index = std::clamp(start + page * page_positions, seen.first, seen.last);
            pages[page] = step_.cache_head(
                operation_.cache, batch_.page_of(shape_.kind, batch_.rows[run.first / group_], index), head);
        }
        workspace_.kernels.attend_segment({layout_, pages.data(), queries, visible.data(), run.count,
                                           operation_.soft_cap, by_distance ? distances.data() : nullptr,
                                           partials, warm});
    }

    void attend_segment(const QueryRun& run, int head, int segment, const float* queries,
                        float* partials) const {
        const int start = segment * segment_positions;
        if (shape_.gathered) return attend_gathered(run, head, start, queries, partials);
        const int64_t query_bytes = layout_.int16 ? sizeof(Int16Query) : shape_.key_size * sizeof(float);
        for (int first = 0; first < run.count; first += max_segment_queries) {
            attend_pages({run.first + first, std::min(run.count - first, max_segment_queries)}, head, start,
                         reinterpret_cast<const std::byte*>(queries) + first * query_bytes,
                         partials + first * partial_floats_, first > 0);
        }
    }

    void merge(const QueryRun& run, const float* later, float* earlier) const {
        for (int64_t query = 0; query < run.count; ++query) {
            workspace_.kernels.merge_partial(later + query * partial_floats_,
                                             static_cast<int>(partial_floats_ - partial_tail),
                                             earlier + query * partial_floats_);
        }
    }

    void write_output(const QueryRun& run, int head, const float* partials) const {
        for (int query = 0; query < run.count; ++query, partials += partial_floats_) {
            const auto& totals =
                *reinterpret_cast<const SoftmaxTotals*>(partials + partial_floats_ - partial_tail);
            float* output = place_of(output_, run.first + query, head, shape_.value_size);
            if ((shape_.stride > 1 || shape_.gathered) && visible_to(run.first + query).last < 0) {
                std::fill_n(output, shape_.value_size, 0.0F);
                continue;
            }
            float sum = totals.sum;
            if (operation_.sinks)
                sum += std::exp(step_.weights[*operation_.sinks][query_head(run.first + query, head)] -
                                totals.largest);
            if (operation_.row_sinks)
                sum += std::exp(*place_of(step_.rows(*operation_.row_sinks), run.first + query, head, 1) -
                                totals.largest);
            std::copy_n(partials, shape_.value_size, output);
            workspace_.kernels.scale(output, 1 / sum, shape_.value_size);
            if (is_quantized(layout_.type))
                hadamard_transform({output, output + shape_.value_size}, shape_.mixed_value_size());
            if (operation_.output_rope) {
                step_.rotations[*operation_.output_rope].rotate(
                    workspace_.kernels, (run.first + query) / group_, shape_.value_size,
                    {output, output + shape_.value_size});
            }
        }
    }

    void run_whole() {
        workspace_.pool.for_each(int64_t{shape_.heads} * run_count_, [&](int64_t task, int thread) {
            const QueryRun& run = runs_[task % run_count_];
            const auto head = static_cast<int>(task / run_count_);
            float* queries = gather_queries(run, head, thread);
            float* merged = queries + query_floats(shape_);
            float* later = merged + max_run_queries * partial_floats_;
            attend_segment(run, head, run.first_segment, queries, merged);
            for (int segment = run.first_segment + 1; segment < run.end_segment; ++segment) {
                attend_segment(run, head, segment, queries, later);
                merge(run, later, merged);
            }
            write_output(run, head, merged);
        });
    }

    // Takes `wave` segments of each run at a time, which bounds the memory at any context length.
    void run_in_waves(int wave) {
        float* const slots = workspace_.scratch.take<float>(split_floats);
        const auto partials = [&](int slot, const QueryRun& run, int head) {
            return slots + slot * slot_floats() +
                   (int64_t{head} * queries_.count * group_ + run.first) * partial_floats_;
        };
        const int64_t merges = int64_t{shape_.heads} * run_count_;
        for (int done = 0; done < max_segments_; done += wave) {
            // A run's very first segment goes straight to slot 0, which the others then merge into.
            const auto slot_of = [done](int index) { return done + index == 0 ? 0 : index + 1; };
            workspace_.pool.for_each(merges * wave, [&](int64_t task, int thread) {
                const QueryRun& run = runs_[task / wave % run_count_];
                const auto head = static_cast<int>(task / wave / run_count_);
                const auto index = static_cast<int>(task % wave);
                const int segment = run.first_segment + done + index;
                if (segment >= run.end_segment) return;
                attend_segment(run, head, segment, gather_queries(run, head, thread),
                               partials(slot_of(index), run, head));
            });
            workspace_.pool.for_each(merges, [&](int64_t task, int) {
                const QueryRun& run = runs_[task % run_count_];
                const auto head = static_cast<int>(task / run_count_);
                for (int index = 0; index < std::min(wave, run.end_segment - run.first_segment - done);
                     ++index) {
                    if (slot_of(index) != 0)
                        merge(run, partials(slot_of(index), run, head), partials(0, run, head));
                }
                if (done + wave >= max_segments_) write_output(run, head, partials(0, run, head));
            });
        }
    }

    const Step& step_;
    Workspace& workspace_;
    const Attend& operation_;
    const Cache& shape_;
    const HeadLayout& layout_;
    const Batch& batch_;
    Rows queries_;
    Rows output_;
    int group_;  // query heads for each cache head
    int64_t partial_floats_;
    QueryRun* runs_;
    Rows thread_scratch_;
    int run_count_ = 0;
    int max_segments_ = 0;
};

}  // namespace

int64_t scratch_bytes(const Sizes& sizes, const Attend& attend) {
    const Cache& shape = sizes.plan.caches[attend.cache];
    const int group = sizes.plan.width(attend.queries) / shape.key_size / shape.heads;
    return Arena::bytes_for<QueryRun>(int64_t{sizes.rows} * group) +
           sizes.thread_rows_bytes(floats_by_thread(shape)) + Arena::bytes_for<float>(split_floats);
}

void run(Step& step, const Attend& attend) {
    Attention(step, attend).run();
}

}  // namespace taruca::cpu
