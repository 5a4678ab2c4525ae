#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/activation.h"
#include "plan/pages.h"
#include "tensor/tensor_type.h"

// What kernels/kernels.cpp provides, once for each instruction set. Kernels are single-threaded and
// allocate nothing. Every instruction set of one architecture gives the same bits.
namespace taruca::cpu {

// A matmul's summed axis is walked in chunks of this many inputs; the last may be shorter.
constexpr int chunk_values = 256;

// Whether weights or a cache of this type become 16-bit integers with a scale, which x86 multiplies at up to
// twice the rate of floats. Arm's cores multiply them no faster, and most at half the rate.
constexpr bool is_int16([[maybe_unused]] TensorType type) {
#if defined(__x86_64__)
    return type == TensorType::f16 || type == TensorType::bf16;
#else
    return false;
#endif
}

constexpr int int16_multiple = 16;  // lists of them are padded to this with zeros
[[gnu::always_inline]] constexpr int int16_padded(int count) {
    return (count + int16_multiple - 1) / int16_multiple * int16_multiple;
}

template <int size>
struct Int16Row {
    int16_t levels[size];
    float scale;
};

// Rows in the form that one type of weights is multiplied with: [chunks][rows][chunk_bytes].
struct PreparedRows {
    std::byte* data;
    int64_t chunk_stride;  // bytes
};

// See packing.h.
struct Tile {
    const std::byte* first_strip;
    int64_t strip_stride;  // bytes; 0 if only the first strip's sums are wanted
};

struct TileMatmul {
    Tile tile;
    int inputs;
    PreparedRows prepared;
    int rows;
    float* sums;  // [rows][tile columns]; added to
};

struct MatmulKernels {
    int chunk_bytes;
    // Fills one row. Types that share this function can share prepared rows.
    void (*prepare)(const float* values, int count, PreparedRows row);
    void (*multiply)(const TileMatmul& matmul);
    void (*read_column)(const std::byte* strip, int inputs, int column, float* values);
    // If null, pack_strip() does it.
    void (*pack)(const std::byte* rows, int inputs, std::byte* strip);
};

struct TileOutput {
    const float* sums;  // [rows][tile columns]
    int rows;
    int columns;  // fewer than a tile's at a matrix's edge
    float* output;
    int64_t output_stride;
    bool accumulate;
};

// Attention takes its softmax over segments that start at multiples of this, and merges them in order.
constexpr int segment_positions = 256;
constexpr int segment_pages = segment_positions / page_positions;
constexpr int max_segment_queries = 24;
constexpr int max_head_size = 1024;
constexpr int value_size_multiple = 16;  // a cache pads its values to this

// One head's part of a page: keys as [key_size][page_positions], then values as [page_positions][padded
// size]. pages.h has the other forms. A gathered cache has [page_positions]{padded key, padded value}.
struct HeadLayout {
    TensorType type;
    int key_size;
    int value_size;         // padded
    bool latent;            // there are no values: a position's is the start of its key
    int64_t values_offset;  // if gathered, within an entry
    int64_t bytes;
    bool gathered;
    bool int16;
};

using Int16Query = Int16Row<max_head_size>;
constexpr int int16_scales_bytes = page_positions * sizeof(float);
// A value's largest level. What it leaves of 32 bits goes to a segment's weights.
constexpr int max_int16_value = 8191;

struct Visible {
    int first;
    int last;
};

// What a query's scores gain by their distance from it.
struct DistanceTerms {
    int position;  // the query's own, counted from the segment's start
    float slope;
    const float* biases;  // from -reach to reach; or null
    int reach;
};

// A softmax in the making: for each query, value_size weighted sums and then this.
struct SoftmaxTotals {
    float largest;
    float sum;  // of exp(score - largest); 0 if no position has been seen
};
constexpr int partial_tail = 16;  // floats; keeps the sums aligned

struct SegmentAttention {
    HeadLayout layout;
    // The head's part of each page of the segment and of the next one. Pages that no query sees
    // may be any valid page.
    const std::byte* const* pages;
    const std::byte* queries;  // [query_count] of Int16Query or [key_size] floats, already scaled
    const Visible* visible;    // [query_count], counted from the segment's start; may reach outside it
    int query_count;
    float soft_cap;                  // none if 0
    const DistanceTerms* distances;  // [query_count], or null
    float* partials;                 // [query_count][value_size + partial_tail]
    bool warm;                       // other queries have just read these pages
};

// Entries of a gathered cache meet so many queries at once.
constexpr int max_gathered_queries = 16;

struct GatheredAttention {
    HeadLayout layout;
    const std::byte* const* entries;
    int entry_count;       // up to segment_positions
    const float* queries;  // [key_size][max_gathered_queries], already scaled
    int query_count;
    float* partials;  // as for a segment
};

// The sum over the heads of weight * relu(query . key), for each position of a page.
struct PageScores {
    HeadLayout layout;
    const std::byte* keys;
    const std::byte* upcoming;  // the next page's
    const float* queries;       // [heads][key_size]
    const float* weights;       // [heads], or null
    int heads;
    float* scores;  // [page_positions]
};

struct NormTerms {
    int size;
    float epsilon;
    bool centered;
    const float* weights;  // each may be null
    const float* bias;
};

// A recurrent state lies in blocks of so many columns. One block of a scan stays in the first-level cache.
constexpr int state_block_columns = 32;

struct ConvolvedRow {
    float* history;  // [blocks][taps - 1][state_block_columns], oldest first
    int taps;
    const float* weights;  // [taps][weights_stride]
    int64_t weights_stride;
    const float* bias;  // may be null
    float* values;      // replaced
    int columns;
};

constexpr int scan_terms = 4;

// Some rows of one sequence, for one block of one head.
struct ScanBlock {
    float* state;  // [key_size][state_block_columns]
    int key_size;
    int columns;  // from the block's start to the head's end
    int rows;
    const float* terms;  // [rows]{decays, key, query, decays * key}[key_size]; the last for the delta rule
    const float* gains;  // [rows]
    bool delta_rule;
    float skip;
    const float* values;
    float* outputs;
    int64_t stride;  // of both
};

struct Kernels {
    int tile_columns;
    MatmulKernels (*matmul)(TensorType weights);
    MatmulKernels (*fp8_matmul)();  // for f16 weights that came from FP8; null where those are not integers

    // For sums of [rows][tile columns].
    void (*add_bias)(float* sums, int rows, const float* bias);
    void (*store_tile)(const TileOutput& output);

    // An output may be one of the inputs. `ups` may be null.
    void (*normalize)(const NormTerms& norm, const float* values, float* output);
    void (*activate)(const Activation& activation, const float* gates, const float* ups, int count,
                     float* output);
    void (*scale)(float* values, float factor, int count);
    void (*soft_cap)(float* values, float cap, int count);
    void (*rotate_adjacent)(float* head, const float* cosines, const float* sines, int pairs);
    void (*rotate_halves)(float* head, const float* cosines, const float* sines, int pairs);
    void (*to_halves)(const float* values, int count, uint16_t* halves);  // clamped to the finite range
    float (*round_to_int16)(const float* values, int count, int max_level, int16_t* levels);  // the scale
    void (*add_scaled)(const float* values, float scale, int count, float* sums);
    void (*softmax)(float* values, int count);
    float (*dot_product)(const float* left, const float* right, int count);

    void (*attend_segment)(const SegmentAttention& attention);
    void (*attend_gathered)(const GatheredAttention& attention);
    void (*score_page)(const PageScores& page);
    void (*merge_partial)(const float* later, int value_size, float* earlier);

    void (*convolve)(const ConvolvedRow& row);
    void (*scan)(const ScanBlock& block);

    // For measuring the machine.
    void (*read_memory)(const std::byte* data, int64_t bytes, int streams);
    int64_t (*run_multiply_adds)(int64_t rounds);  // returns how many it did
};

}  // namespace taruca::cpu
