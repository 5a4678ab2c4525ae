#pragma once

#include <array>

#include "models/blocks/stepped_tower.h"

// A causal Conformer (arXiv 2005.08100), as Gemma 4 has it. What looks across rows sees only a dozen of them,
// which is little work, and so the host does that between the passes.
namespace taruca {

// conv1d.0 and conv1d.1, which each halve both time and frequency, and then input_projection.
class Subsampler {
public:
    explicit Subsampler(const Scope& tower);

    static int64_t rows_for(int64_t frames) { return (frames + 3) / 4; }

    // From [frames][bins].
    TowerRows run(Executor& executor, const TowerRows& features) const;

private:
    std::array<int, 2> convolution_passes_{};
    int projection_pass_;
};

class ConformerLayer {
public:
    explicit ConformerLayer(const Scope& layer);

    void run(Executor& executor, TowerRows& stream) const;

private:
    TowerRows attend(Executor& executor, const TowerRows& stream) const;
    TowerRows convolve(Executor& executor, const TowerRows& stream) const;

    int head_size_;
    Tensor query_scales_;  // [head size]
    Tensor taps_;          // [width][taps], the oldest row's first
    int first_pass_;
    std::array<int, 3> attention_passes_{};  // for queries, keys and values
    int distance_pass_;
    int attended_pass_;
    int gate_pass_;
    int last_pass_;
};

void map_subsampler(const Mapping& tower, const std::string& prefix);
void map_conformer_layer(const Mapping& layer);

}  // namespace taruca
