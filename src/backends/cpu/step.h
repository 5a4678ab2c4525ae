#pragma once

#include "backends/cpu/pages.h"
#include "backends/cpu/rotation.h"
#include "backends/cpu/weights.h"
#include "plan/backend.h"

namespace taruca::cpu {

class ExpertCache;
class ExpertPrefetcher;

// What an operation works with while a batch runs.
struct Step {
    const Plan& plan;
    const Weights& weights;
    const PageLayout& layout;
    const HostPages& pages;
    Workspace& workspace;
    std::vector<float*> buffers;
    Table<RopeId, Rotation> rotations;
    Batch batch;  // the rows that are still being computed
    InputObserver observer;
    ExpertCache* expert_cache = nullptr;  // both null if all experts are held
    ExpertPrefetcher* prefetcher = nullptr;
    const ThreadPool::Reading* upcoming = nullptr;  // by thread, for the next projection

    int row_count() const { return static_cast<int>(batch.rows.size()); }
    Rows rows(ValueId value) const {
        return {buffers[plan.values[value].buffer], row_count(), plan.width(value)};
    }
    const float* vector(std::optional<VectorId> id) const { return id ? weights[*id] : nullptr; }

    std::byte* cache_head(CacheId cache, Page page, int head) const {
        return pages(plan.caches[cache].kind, page).data() + layout.offset(cache, head);
    }
    // Of a gathered cache, in the row's sequence.
    std::byte* cache_entry(CacheId cache, const Row& row, int entry, int head) const {
        return cache_head(cache, batch.page_of(plan.caches[cache].kind, row, entry), head) +
               entry % page_positions * (layout.head_layout(cache).bytes / page_positions);
    }
};

// The most that a step can ask for.
struct Sizes {
    const Plan& plan;
    const Kernels& kernels;
    int rows;
    int threads;
    int nodes;

    int64_t thread_rows_bytes(int64_t width) const { return Arena::bytes_for<float>(threads * width); }
};

// Each operation, and the scratch memory that it takes.
void run(Step& step, const Embed& embed);
void run(Step& step, const EmbedNgrams& embed);
void run(Step& step, const Project& project);
void run(Step& step, const GatedProject& project);
void run(Step& step, const ProjectHeads& project);
void run(Step& step, const Combine& combine);
void run(Step& step, const Blend& blend);
void run(Step& step, const Clip& clip);
void run(Step& step, const Steer& steer);
void run(Step& step, const MixStreams& mix);
void run(Step& step, const WeighStreams& weigh);
void run(Step& step, const MatchStreams& match);
void run(Step& step, const PrepareAttention& prepare);
void run(Step& step, const Compress& compress);
void run(Step& step, const Select& select);
void run(Step& step, const Attend& attend);
void run(Step& step, const Convolve& convolve);
void run(Step& step, const Scan& scan);
void run(Step& step, const Route& route);
void run(Step& step, const Experts& experts);
void run(Step& step, const Exchange& exchange);
void run(Step& step, const KeepOutputRows& keep);

int64_t scratch_bytes(const Sizes& sizes, const Embed& embed);
int64_t scratch_bytes(const Sizes& sizes, const EmbedNgrams& embed);
int64_t scratch_bytes(const Sizes& sizes, const Project& project);
int64_t scratch_bytes(const Sizes& sizes, const GatedProject& project);
int64_t scratch_bytes(const Sizes& sizes, const ProjectHeads& project);
int64_t scratch_bytes(const Sizes& sizes, const Combine& combine);
int64_t scratch_bytes(const Sizes& sizes, const Blend& blend);
int64_t scratch_bytes(const Sizes& sizes, const Clip& clip);
int64_t scratch_bytes(const Sizes& sizes, const Steer& steer);
int64_t scratch_bytes(const Sizes& sizes, const MixStreams& mix);
int64_t scratch_bytes(const Sizes& sizes, const WeighStreams& weigh);
int64_t scratch_bytes(const Sizes& sizes, const MatchStreams& match);
int64_t scratch_bytes(const Sizes& sizes, const PrepareAttention& prepare);
int64_t scratch_bytes(const Sizes& sizes, const Compress& compress);
int64_t scratch_bytes(const Sizes& sizes, const Select& select);
int64_t scratch_bytes(const Sizes& sizes, const Attend& attend);
int64_t scratch_bytes(const Sizes& sizes, const Convolve& convolve);
int64_t scratch_bytes(const Sizes& sizes, const Scan& scan);
int64_t scratch_bytes(const Sizes& sizes, const Route& route);
int64_t scratch_bytes(const Sizes& sizes, const Experts& experts);
int64_t scratch_bytes(const Sizes& sizes, const Exchange& exchange);
int64_t scratch_bytes(const Sizes& sizes, const KeepOutputRows& keep);

// Applies a norm to `values`, which start at `column` of their row. `output` may be `values` itself.
void normalize(const Step& step, const Norm& norm, std::span<const float> values, float* output,
               int64_t column = 0);

// Route's work, on rows of the caller's own.
void choose_experts(Step& step, const Route& route, Rows logits, Rows choices, Rows weights);

}  // namespace taruca::cpu
