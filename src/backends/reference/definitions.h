#pragma once

#include "backends/reference/paged_cache.h"

namespace taruca::reference {

using Floats = std::vector<float>;

// What each operation computes. It is defined on one row at a time, so a row's result cannot depend on
// its company. A sequence's rows must come in order.
class Definitions {
public:
    // The batch is the executor's, and changes from run to run.
    Definitions(const Plan& plan, const Capacity& capacity, const HostPages& pages, const Batch& batch);

    std::span<float> at(ValueId id, size_t row) const;

    void apply(const Embed& embed, size_t row);
    void apply(const EmbedNgrams& embed, size_t row);
    void apply(const Project& project, size_t row);
    void apply(const GatedProject& project, size_t row);
    void apply(const ProjectHeads& project, size_t row);
    void apply(const Combine& combine, size_t row);
    void apply(const Blend& blend, size_t row);
    void apply(const Clip& clip, size_t row);
    void apply(const Steer& steer, size_t row);
    void apply(const MixStreams& mix, size_t row);
    void apply(const WeighStreams& weigh, size_t row);
    void apply(const MatchStreams& match, size_t row);
    void apply(const PrepareAttention& prepare, size_t row);
    void apply(const Compress& compress, size_t row);
    void apply(const Select& select, size_t row);
    void apply(const Attend& attend, size_t row);
    void apply(const Convolve& convolve, size_t row);
    void apply(const Scan& scan, size_t row);
    void apply(const Route& route, size_t row);
    void apply(const Experts& experts, size_t row);

private:
    void read_row(MatrixId matrix, int64_t row, std::span<float> values) const;
    Floats multiply(MatrixId matrix, std::span<const float> input, int layer) const;
    Floats multiply(const Linear& linear, std::span<const float> input, size_t row, int layer = 0) const;
    void normalize(const std::optional<Norm>& norm, std::span<float> values) const;
    Floats read_input(const Input& input, size_t row) const;
    float element(std::optional<VectorId> vector, size_t index, float otherwise) const;
    PagedCache::Slot slot(CacheId cache, size_t row, int entry) const;
    std::vector<PagedCache::Slot> attended(const Attend& attend, size_t row) const;
    void load_state(StateId state, size_t row);
    void save_state(StateId state, size_t row) const;

    const Plan& plan_;
    const Batch& batch_;
    PagedCache cache_;
    Table<MatrixId, std::vector<std::byte>> matrices_;  // as stored
    Table<VectorId, Floats> vectors_;
    std::vector<Memory> buffers_;
    Floats state_;  // of the sequence at hand, between its rows
};

}  // namespace taruca::reference
