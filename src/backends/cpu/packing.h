#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/scheme.h"

// How the CPU back end lays out a matrix.
//
// Each vector lane is one output (a "column"), so that a matmul needs no horizontal sum. One vector's
// worth of columns is a "strip", and four strips are a "tile", which kernels multiply at once. A matrix
// keeps all its tiles' first strips together, then their second ones, and so on. A thread that walks
// through tiles thus reads four long streams, which draws more bandwidth than one does.
//
// A float strip is [inputs][columns]. A strip of 16-bit integers has, for each chunk of inputs, [columns]
// float scales and then [inputs / 2][columns][2] levels. One of FP8 has [inputs / 4][columns][4] bytes in
// their place.
//
// A quantized strip is a list of blocks. A block holds each column's
// scale, then each column's offset or flags, then "lines" of one 32-bit word for each column. A word carries
// bits of four consecutive inputs, one in each byte: those four are a "step".
namespace taruca::cpu {

constexpr int tile_vectors = 4;
constexpr int step_values = 4;

// A list of steps whose bytes have `bits` bits. They are split into planes of 8, 4, 2 and 1 bits, from
// the low bits up. A line of a plane of width w holds 8 / w consecutive steps. Eight steps fill whole lines
// of every plane, and those lie together, so a kernel reads a block from its start to its end.
struct Field {
    int first_line = 0;
    int steps = 0;
    int bits = 0;

    constexpr bool has_plane(int width) const { return (bits & width) != 0; }
    constexpr int plane_lines(int width) const {  // of eight steps
        return has_plane(width) ? ((steps < 8 ? steps : 8) * width + 7) / 8 : 0;
    }
    constexpr int plane_shift(int width) const { return bits & ~(2 * width - 1); }
    constexpr int plane_line(int width) const {  // for the first eight steps; the next are `bits` lines on
        return width == 8 ? first_line : plane_line(2 * width) + plane_lines(2 * width);
    }
    constexpr int end_line() const {
        return steps < 8 ? plane_line(1) + plane_lines(1) : first_line + steps / 8 * bits;
    }
};

// Ternary codes are not a Field: each byte is a fraction of 256 whose digits in base 3 are five steps.
constexpr int ternary_steps_in_line = 5;

struct BlockLayout {
    int scale_bytes;   // for one column
    int offset_bytes;  // for one column
    Field sub_scales;  // followed by the sub-offsets
    Field low_indices;
    Field high_indices;
    Field codes;
    int lines;

    constexpr explicit BlockLayout(const Scheme& scheme)
        : scale_bytes(scheme.scale_format == ScaleFormat::single ? 4
                      : scheme.scale_format == ScaleFormat::half ? 2
                                                                 : 1),
          offset_bytes(scheme.has_offset || scheme.shift != 0 ? 2 : 0) {
        const int steps = scheme.block_values / step_values;
        if (scheme.has_sub_scales()) {
            sub_scales = {0, scheme.sub_blocks() * (scheme.has_offset ? 2 : 1) / step_values,
                          scheme.sub_scale_bits};
        }
        low_indices = high_indices = {sub_scales.end_line()};
        if (scheme.has_codebook()) {
            low_indices = {sub_scales.end_line(), steps / scheme.codebook.entry_values, 8};
            high_indices = {low_indices.end_line(), low_indices.steps, scheme.codebook.index_bits - 8};
        }
        codes = {high_indices.end_line(), scheme.paired ? steps / 2 : steps, scheme.code_bits};
        lines =
            scheme.ternary ? (steps + ternary_steps_in_line - 1) / ternary_steps_in_line : codes.end_line();
    }

    constexpr int column_bytes() const { return scale_bytes + offset_bytes + 4 * lines; }
};

// The size of a strip, over its number of columns.
int64_t packed_column_bytes(TensorType type, int64_t inputs);
int64_t fp8_column_bytes(int64_t inputs);

// Packs `columns` rows (a multiple of 4) of a file's matrix, each `inputs` long, into one strip.
void pack_strip(TensorType type, const std::byte* rows, int64_t inputs, int columns, std::byte* strip);

}  // namespace taruca::cpu
