// What each kernel is given. C++ and GLSL both include this file, so it keeps to what they share: no
// default values, `int` for flags, and addresses first, which leaves no gaps between members.
// An address of 0 means that there is no such thing. Arrays hold floats unless a comment says otherwise.
#ifndef TARUCA_GPU_ARGUMENTS_H
#define TARUCA_GPU_ARGUMENTS_H

#ifdef __cplusplus
#include <cstdint>

namespace taruca::gpu {

using Address = uint64_t;
#else
#define Address uint64_t
#endif

const int workgroup_size = 128;  // of every kernel: the most that Vulkan promises

// ---- A batch's tables ----

struct RowEntry {
    Address full_pages;  // Address[]: its sequence's tables
    Address window_pages;
    Address saved_state;
    Address embedding;
    Address lora_scales;  // by AdapterId
    int embedding_size;
    int token;
    int index;
    int position[3];
    int last_visible;
    int source_length;
    int batch_row;  // its number before KeepOutputRows
    int run_first;  // the first row of its Run
};

// Up to DeviceTraits::max_run() rows with consecutive indices in one sequence, which read keys and values
// together.
struct Run {
    int first;
    int count;
};

struct SequenceEntry {
    Address state;
    int first;  // of the rows
    int count;
};

// ---- Row by row ----

struct NormArguments {
    Address weights;
    Address bias;
    int size;  // 0 for no norm
    int centered;
    int weight_count;
    int bias_count;
    float epsilon;
    int unused;
};

// A workgroup takes `run` values of a row.
struct CombineArguments {
    Address source;
    Address target;
    Address gates;
    Address learned_scale;
    Address rows;  // RowEntry[]
    NormArguments norm;
    int source_stride;
    int target_stride;
    int count;
    int run;
    int gate_count;
    int function;
    int adapter;  // or -1
    int accumulate;
    float scale;
    float soft_cap;
};

// A thread takes a column.
struct KeepArguments {
    Address values;
    Address rows;  // RowEntry[]: the kept ones
    int row_count;
    int width;
};

// A thread takes a column of a sequence.
struct ConvolveArguments {
    Address values;
    Address weights;
    Address bias;
    Address rows;       // RowEntry[]
    Address sequences;  // SequenceEntry[]
    Address state_at;   // bytes into a page
    int width;
    int function;
};

// A workgroup takes `scan_columns` columns of one head of a sequence.
struct ScanArguments {
    Address queries;
    Address keys;
    Address values;
    Address steps;
    Address rates;
    Address betas;
    Address skips;
    Address target;
    Address rows;       // RowEntry[]
    Address sequences;  // SequenceEntry[]
    Address state_at;   // bytes into a page
    int heads;
    int key_heads;
    int value_size;
    int tiled_heads;
    int steps_by_row;
    int unit_length;
    float unit_epsilon;
    float query_scale;
};
const int scan_columns = 16;

// A workgroup takes a row.
struct RouteArguments {
    Address logits;
    Address bias;
    Address choices;
    Address weights;
    int experts;
    int used;
    int sigmoid;
    int renormalize;
    int groups;  // or 0
    int groups_used;
    int ranked_by;
    float scale;
    float min_total;
};
const int max_experts = 1024;

// ---- Matmuls ----
// They work on items: rows, or the heads of rows, or rows' choices of experts.

// See weight_layout.h.
struct Matrix {
    Address address;
    Address codebook;  // uint[]
    int inputs;
    int outputs;
    int groups;        // in a row
    int slice_groups;  // an even number
    int strip_bytes;
    int high_codes_at;  // this and the rest are bytes into a strip
    int indices_at;
    int high_indices_at;
    int sub_scales_at;
    int scales_at;
    int row_scales_at;  // or 0
    int unused;
};
const int strip_outputs = 8;
const int line_bytes = 128;  // of a cache

// An output is the sum, in order, of this many slices, and a slice is the sum of its groups, in order.
const int slices = 16;

// A thread takes a group of a row.
struct EmbedArguments {
    Matrix table;
    Address rows;  // RowEntry[]
    Address target;
    int row_count;
    int axis;          // of the position, or -1 for the token
    int given_offset;  // or -1
    int accumulate;
    float scale;
};

// Turns items into groups of eight words: 8 floats, or 32 signed bytes. Bytes come with four factors: the
// scale and the scaled sum of the first 16, and then of the others. A thread takes 16 values.
struct InputArguments {
    Address source;
    Address words;
    Address factors;
    NormArguments norm;  // of a whole item
    int stride;
    int width;
    int groups;
    int block;  // how many values share a scale; 0 for floats
};

// Items that meet the same matrix of a stack.
struct Tile {
    int layer;
    int first;
    int count;
};

// One workgroup sorts the items by expert.
struct SortArguments {
    Address choices;
    Address order;  // int[items]
    Address tiles;  // Tile[tile_count], the last of them empty
    int items;
    int experts;
    int tile_size;
    int tile_count;
};

struct ActivationArguments {
    int function;  // or -1 for no activation
    float slope;
    float gate_limit;
    float result_limit;
    float up_limit;
    float up_offset;
};

// target (+)= activation(item_weight * (layer_scale * scale * matrix(item) + addend) + bias, up).
// A workgroup takes a tile, and `strip_outputs` or `tile_outputs` outputs.
struct MatmulArguments {
    Matrix matrix;
    Address words;  // see InputArguments
    Address factors;
    Address tiles;    // with `order`: see SortArguments
    Address order;    // without them or `choices`, head h of each row meets layer h
    Address choices;  // each item is a tile
    Address layer_scales;
    Address addends;  // [items][outputs]
    Address item_weights;
    Address bias;
    Address ups;   // [items][outputs]
    Address rows;  // RowEntry[]
    Address target;
    ActivationArguments activation;
    int row_count;
    int items_per_row;
    int items_per_input;
    int tile_count;
    int target_stride;  // between items
    int accumulate;
    int adapter;  // or -1 for a scale of 1
    float adapter_scale;
    int first_output;  // of this launch; 0 on a device with extras
    int unused;
};
const int tile_outputs = 64;

// A thread takes a column of a row.
struct SumArguments {
    Address matmuls;  // [rows][used][width]
    Address weights;  // [rows][used]
    Address target;
    int used;
    int width;
    int accumulate;
};

// ---- Attention ----

// The keys or the values of one cache, within a page. See page_layout.h.
struct CachePart {
    Address at;  // bytes into a page
    int head_bytes;
    int scales_at;  // bytes into a head
    int cell_stride;
    int position_stride;  // in cells, as the last
    int windowed;
    int unused;
};

// A workgroup takes one head of a row: norm, RoPE, temperature, Hadamard transform. The result goes to the
// cache if `stores`, and else back in place.
struct HeadArguments {
    Address values;
    Address rows;        // RowEntry[]
    Address rotations;   // [batch_row][pairs]{cosine, sine}
    NormArguments norm;  // of the head's first values
    CachePart part;
    int heads;
    int size;
    int pairs;
    int first_turned;
    int adjacent;
    int temperature_length;  // or 0
    int temperature_offset;
    float temperature_scale;
    int mixed_size;  // a power of two, or 0
    float mixed_scale;
    int stores;
};
const int max_head = 2048;

// Attention is cut at multiples of this, and the segments are merged in order.
const int segment_positions = workgroup_size;

// A run's queries for one cache head are [rows][heads that share it]. A workgroup takes a block of those,
// through all their segments, or if there are `partials` through one. Then `merge` follows, in which a
// workgroup takes one head of a row. The two take turns over waves of segments, which count from the first
// that the run sees.
struct AttendArguments {
    Address queries;
    Address target;
    Address rows;  // RowEntry[]
    Address runs;  // Run[]
    Address slopes;
    Address sinks;
    Address distance_bias;
    Address partials;  // [rows][heads][wave_size]{values[value_size], largest score, sum of weights}
    Address totals;    // [rows][heads]{largest score, sum of weights}, between waves
    // Only with extras: int[runs][cache_heads], all 0. The last workgroup to arrive then stands for `merge`.
    Address arrivals;
    CachePart keys;
    CachePart values;
    int heads;
    int cache_heads;
    int key_size;
    int value_size;
    int window;
    int chunked;
    int symmetric;
    int across;
    int reach;
    int blocks;  // of the longest run
    int wave_first;
    int wave_size;
    int last_wave;
    float scale;
    float soft_cap;
};

// ---- Greedy draws ----

struct AdjustmentEntry {
    int token;
    float bias;
    int occurrences;
};

struct DrawEntry {
    Address allowed;      // uint[]: a bit for each token
    Address adjustments;  // AdjustmentEntry[]
    int row;
    int allowed_words;
    int adjustment_count;
    float repeat_penalty;
    float presence_penalty;
    float frequency_penalty;
};

struct Candidate {
    float logit;  // -infinity if no token is left, and +infinity if one's logit is that or NaN
    int token;
};

// A workgroup finds the best of `draw_span` tokens, for one draw.
struct DrawArguments {
    Address logits;
    Address draws;       // DrawEntry[]; without them, one plain draw for each row
    Address candidates;  // Candidate[draws][spans]
    int vocabulary;
};
const int draw_span = 4096;

#ifdef __cplusplus
}  // namespace taruca::gpu
#endif

#endif
