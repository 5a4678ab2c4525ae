#pragma once

#include <map>
#include <optional>

#include "backends/gpu/memory.h"
#include "plan/plan.h"

namespace taruca::gpu {

// A plan's matrices and other constants. Until load(), it has their sizes, and every address is 0.
class Weights {
public:
    explicit Weights(const Plan& plan);

    uint64_t bytes() const { return Regions::bytes_needed(sizes_); }
    void load(Device& device, int threads);

    Matrix matrix(MatrixId id) const;
    Address vector(std::optional<VectorId> id) const;
    Address slopes(const Attend& attend) const;

private:
    Address address(size_t region) const { return regions_ ? (*regions_)[region].address() : 0; }
    void add_constant(const void* data, size_t bytes);

    const Plan& plan_;
    std::vector<uint64_t> sizes_;              // the matrices, the vectors, and then the constants
    std::map<const void*, size_t> constants_;  // codebooks and slopes, by where the host has them
    std::optional<Regions> regions_;
};

}  // namespace taruca::gpu
