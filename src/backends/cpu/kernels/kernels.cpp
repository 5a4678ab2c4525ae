// Compiled once for each instruction set; cmake/kernels.cmake has the list.
#include "backends/cpu/kernels.h"

#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/codebook_row.h"
#include "backends/cpu/kernels/float_attention.h"
#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/fp8_matmul.h"
#include "backends/cpu/kernels/int16_attention.h"
#include "backends/cpu/kernels/int16_matmul.h"
#include "backends/cpu/kernels/pack_k_quants.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/kernels/recurrences.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/sparse_attention.h"
#ifdef TARUCA_ISA_avx512
#include "backends/cpu/kernels/vectors_amx.h"
#include "backends/cpu/kernels/winograd_matmul.h"
// They need vectors_amx.h.
#include "backends/cpu/kernels/amx_int16_matmul.h"
#include "backends/cpu/kernels/amx_matmul.h"
#endif

namespace taruca::cpu::TARUCA_ISA {
namespace {

template <TensorType type, bool has_i8mm>
void multiply_quantized_tile(const TileMatmul& matmul) {
    if constexpr (has_codebook_planes<type>) {
        if (matmul.rows == 1 && matmul.tile.strip_stride != 0 && PermutedLine<type>::usable())
            return multiply_codebook_row<type>(matmul);
    }
    multiply_quantized<type>(matmul, has_i8mm);
}

template <bool has_i8mm>
MatmulKernels matmul_kernels(TensorType weights) {
    return with_type(weights, []<TensorType type>() -> MatmulKernels {
        if constexpr (is_quantized(type)) {
            constexpr Arithmetic arithmetic = PackedChunk<type>::arithmetic;
            return {sizeof(InputChunk<arithmetic>), prepare_quantized<arithmetic>,
                    multiply_quantized_tile<type, has_i8mm>, read_quantized_column<type>,
                    quantized_packer<type>};
        } else if constexpr (is_int16(type)) {
            return {sizeof(Int16Chunk), prepare_int16, multiply_int16_tile, read_int16_column,
                    pack_int16_strip<type>};
        } else {
            return {chunk_values * sizeof(float), prepare_floats, multiply_float_tile<type>,
                    read_float_column<type>};
        }
    });
}

#ifdef TARUCA_ISA_avx512
MatmulKernels winograd_matmul_kernels(TensorType weights) {
    MatmulKernels chosen = matmul_kernels<false>(weights);
    if (chosen.multiply == multiply_int16_tile) {
        chosen.prepare = prepare_for_winograd;
        chosen.multiply = multiply_by_winograd;
    }
    return chosen;
}

template <auto on_squares, auto on_vectors, int chunk_bytes, int min_rows>
void multiply_with_amx(const TileMatmul& matmul) {
    if (matmul.rows < min_rows || matmul.tile.strip_stride == 0) return on_vectors(matmul);
    on_squares(matmul);
    on_vectors(last_chunk_of(matmul, chunk_bytes));
}

MatmulKernels amx_matmul_kernels(TensorType weights) {
    return with_type(weights, []<TensorType type>() {
        MatmulKernels chosen = matmul_kernels<false>(type);
        if constexpr (is_int16(type)) {
            chosen.multiply = multiply_with_amx<multiply_int16_squares, multiply_int16_tile,
                                                int16_chunk_bytes, min_int16_amx_rows>;
        } else if constexpr (is_quantized(type)) {
            if constexpr (scheme_of(type).block_values >= 32) {
                chosen.multiply =
                    multiply_with_amx<multiply_quantized_squares<type>, multiply_quantized_tile<type, false>,
                                      PackedChunk<type>::bytes, min_amx_rows(scheme_of(type))>;
            }
        }
        return chosen;
    });
}
#endif

void attend_segment(const SegmentAttention& attention) {
    if constexpr (is_int16(TensorType::f16)) {
        if (attention.layout.int16) return Int16Segment(attention).attend();
    }
    switch (attention.layout.type) {
        case TensorType::f32:
            return FloatSegment<TensorType::f32>(attention).attend();
        case TensorType::q8_0:
            return FloatSegment<TensorType::q8_0>(attention).attend();
        case TensorType::q4_0:
            return FloatSegment<TensorType::q4_0>(attention).attend();
        default:
            return FloatSegment<TensorType::f16>(attention).attend();
    }
}

template <MatmulKernels (*matmul)(TensorType)>
constexpr Kernels table{
    .tile_columns = tile_columns,
    .matmul = matmul,
    .fp8_matmul = is_int16(TensorType::f16) ? fp8_matmul_kernels<matmul> : nullptr,
    .add_bias = add_bias,
    .store_tile = store_tile,
    .normalize = normalize,
    .activate = activate,
    .scale = scale,
    .soft_cap = soft_cap,
    .rotate_adjacent = rotate_adjacent,
    .rotate_halves = rotate_halves,
    .to_halves = to_halves,
    .round_to_int16 = round_to_int16<Exact::nothing>,
    .add_scaled = add_scaled,
    .softmax = softmax,
    .dot_product = dot_product,
    .attend_segment = attend_segment,
    .attend_gathered = attend_gathered,
    .score_page = score_page,
    .merge_partial = merge_partial,
    .convolve = convolve,
    .scan = scan,
    .read_memory = read_memory,
    .run_multiply_adds = run_multiply_adds,
};

}  // namespace

extern const Kernels kernels = table<matmul_kernels<false>>;
#ifdef TARUCA_ISA_neon
extern const Kernels matrix_kernels = table<matmul_kernels<true>>;
#endif
#ifdef TARUCA_ISA_avx512
extern const Kernels matrix_kernels = table<amx_matmul_kernels>;
extern const Kernels zen_kernels = table<winograd_matmul_kernels>;
#endif

}  // namespace taruca::cpu::TARUCA_ISA
