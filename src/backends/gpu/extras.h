#pragma once

#include <array>

#include "backends/gpu/arguments.h"
#include "tensor/scheme.h"

// What the kernels of a device with DeviceTraits::has_extras are given, beside those of arguments.h.
namespace taruca::gpu {

// Such a device keeps a matmul's inputs in chunks of eight groups: an item's words, and then their factors.
// For 16-bit weights it rounds them to halves, and InputArguments::block is then `halves_block`.
constexpr int chunk_groups = 8;
constexpr int input_chunk_bytes = 320;
constexpr int halves_block = -1;

constexpr int fused_input_block(TensorType type) {
    if (is_quantized(type)) return scheme_of(type).block_values;
    return type == TensorType::f32 ? 0 : halves_block;
}

// Of one item, in whole cache lines.
constexpr int input_bytes(int groups) {
    return ((groups + chunk_groups - 1) / chunk_groups * input_chunk_bytes + line_bytes - 1) / line_bytes *
           line_bytes;
}

// Whether all of it can be read 16 bytes at a time. Only then may a matmul prepare it.
constexpr bool is_in_quads(const InputArguments& the) {
    return (the.source | the.norm.weights | the.norm.bias) % 16 == 0 && (the.stride | the.width) % 4 == 0;
}

// A matmul that takes in the launches before it. It is launched with a workgroup for each tile, and cuts
// the outputs as it likes.
struct FusedMatmulArguments {
    MatmulArguments matmul;
    MatmulArguments up;     // if `gated`, stands for matmul.ups: a matrix of the same type and shape
    InputArguments inputs;  // if `prepares`, stands for matmul.words and factors; a tile is then one item
    // [slices][rows][pairs][16]. If given, a workgroup takes one slice of the summed axis, and sum_slices
    // follows, with a workgroup for each row.
    Address partials;
    int pairs_beside;  // of the other matmuls in its grid
    bool gated;
    bool prepares;
};
constexpr int few_fused_items = 8;  // the most in a tile, of the kernel that is bound by reading weights
constexpr int many_fused_items = 64;
constexpr int many_fused_pairs = 8;  // in a workgroup of the other
constexpr int fused_slices = 4;
constexpr int pair_outputs = 2 * strip_outputs;
constexpr int max_prepared_bytes = 35 << 10;  // which a workgroup keeps in shared memory

// Up to so many matmuls in a row share a grid, if they have one type, or if the last is q6_k after one of
// these.
constexpr int max_fused_parts = 3;
constexpr bool takes_q6_beside(TensorType type) {
    return type == TensorType::q4_k || type == TensorType::q5_k;
}

// Of strips: two of one matrix, or one of the gate and one of `up`.
constexpr int fused_pairs(const FusedMatmulArguments& the) {
    const int columns = the.gated ? strip_outputs : pair_outputs;
    return (the.matmul.matrix.outputs + columns - 1) / columns;
}

// Attention of one row, in one wave, that takes in the launches of prepare_heads before it. It leaves the
// queries as they were. The target may be the keys' or values' own buffer only if no KV head is shared.
struct FusedAttendArguments : AttendArguments {
    std::array<HeadArguments, 3> prepared;  // the queries, and then whatever goes to the cache
    int prepared_count;
};

// AttendArguments::arrivals has this many counts.
constexpr int arrival_counts = 256;

// A draw with a temperature.
struct SampleEntry {
    DrawEntry draw;
    uint64_t key;
    float temperature;
    int top_k;
    float top_p;
    float min_p;
};

// A workgroup takes a draw.
struct SampleArguments {
    Address logits;
    Address draws;   // SampleEntry[]
    Address tokens;  // int[draws], with -1 where KeptResult would decline
    int vocabulary;
};

}  // namespace taruca::gpu
