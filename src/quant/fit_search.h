#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensor/scheme.h"

// What fit_blocks() asks of the search, which is compiled once for each instruction set.
namespace taruca::fitting {

// Where to put a run's extreme value, in levels past the end of the grid.
struct Reach {
    float first;
    float step;
    int count;
};

// The levels that a code can stand for: every integer in a range, or 16 from a table.
struct Grid {
    float lowest;
    float highest;
    std::array<float, 16> table{};    // ascending
    std::array<float, 16> codes{};    // of each of those
    std::array<float, 16> borders{};  // between each and the one before
};

struct Target {
    TensorType type;
    Scheme scheme;
    int block_bytes;
    Reach reach;
    Grid grid;
    float lowest_multiple;  // of a block's units, for a run's scale or offset
    float highest_multiple;
};

// Feedback has a triangular matrix for each span of a row's columns. Above the diagonal, [j][k] is how much
// of column j's error column k makes up for, were all inputs of one size. On it is the share of j's error
// that none can. The triangle lies in panels of 32 columns, each [rows to its last column][32].
constexpr int tile_side = 32;
constexpr int min_span = 256;  // the longest block
constexpr int max_span = 2048;

// In floats, among those of a whole row.
[[gnu::always_inline]] constexpr int64_t panel_start(int64_t panel, int span) {
    const int64_t across = span / tile_side;
    const int64_t own = panel % across;
    return (panel / across * across * (across + 1) + own * (own + 1)) / 2 * tile_side * tile_side;
}

struct FitTask {
    Target target;
    const float* values;
    int64_t blocks;
    const float* importance;
    int64_t row_length;
    std::byte* bytes;
    const float* feedback = nullptr;
    int span = 0;
    const float* spreads = nullptr;  // the size of each column's inputs
};

struct Kernels {
    void (*search)(const FitTask& job);
    // tile[j][k] += the sum of a[row][j] * b[row][k]. All three are 32 wide.
    void (*add_products)(const float* a, const float* b, int64_t rows, float* tile);
};

const Kernels& fastest_kernels();

// clang-format off
namespace plain { void search(const FitTask&); void add_products(const float*, const float*, int64_t, float*); }
namespace avx2 { void search(const FitTask&); void add_products(const float*, const float*, int64_t, float*); }
namespace avx512 { void search(const FitTask&); void add_products(const float*, const float*, int64_t, float*); }
// clang-format on

}  // namespace taruca::fitting
