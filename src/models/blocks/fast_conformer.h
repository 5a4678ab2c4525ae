#pragma once

#include <array>

#include "models/blocks/stepped_tower.h"

// NeMo's Fast Conformer (arXiv 2305.05084), in which every row sees every other. The host does the depthwise
// convolutions, which are little work, between the passes.
namespace taruca {

// A convolution of each channel with taps of its own.
struct DepthwiseKernel {
    DepthwiseKernel(const Scope& scope, const std::string& name, int taps, int channels);

    Tensor weights;  // [channels][taps]
    Tensor bias;
};

// conv1d.0 and two separable convolutions, which each halve both time and frequency; then pre_encode.out.
class SeparableSubsampler {
public:
    explicit SeparableSubsampler(const Scope& tower);

    static int64_t rows_for(int64_t frames) { return (frames + 7) / 8; }

    // From [frames][bins].
    TowerRows run(Executor& executor, const TowerRows& features) const;

private:
    // [time][frequency][channel] after so many stages, for a run of times. Those outside are zeros.
    TowerRows planes(Executor& executor, const TowerRows& features, int stages, int first, int count) const;

    int channels_;
    std::vector<DepthwiseKernel> kernels_;  // of the stages after the first
    std::vector<int> passes_;               // of each stage
    int projection_pass_;
};

// Attention whose scores gain a term for the distance to the key, as in Transformer-XL (arXiv 1901.02860).
// That term is the query, through linear_pos backwards, times the distance's sines and cosines, which is what
// RoPE makes of it and a constant key. So each head has that many more values. All layers share these two.
struct DistanceAttention {
    explicit DistanceAttention(const Scope& tower);

    CacheId cache;
    RopeId rope;
};

class FastConformerLayer {
public:
    FastConformerLayer(const Scope& layer, const DistanceAttention& attention);

    void run(Executor& executor, TowerRows& stream) const;

private:
    DepthwiseKernel kernel_;  // centred
    int first_pass_;
    SteppedLayer attention_;
    int gate_pass_;
    int last_pass_;
};

// `prefix` is the encoder's in the folder.
void map_fast_conformer(const Mapping& tower, const std::string& prefix);

}  // namespace taruca
