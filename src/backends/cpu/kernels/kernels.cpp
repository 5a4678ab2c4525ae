// Compiled once for each instruction set; cmake/kernels.cmake has the list.
#include "backends/cpu/kernels.h"

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/kernels/recurrences.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/sparse_attention.h"

namespace taruca::cpu::TARUCA_ISA {
namespace {

MatmulKernels matmul_kernels(TensorType weights) {
    return with_type(weights, []<TensorType type>() -> MatmulKernels {
        if constexpr (is_quantized(type)) {
            constexpr Arithmetic arithmetic = PackedChunk<type>::arithmetic;
            return {sizeof(InputChunk<arithmetic>), prepare_quantized<arithmetic>, multiply_quantized<type>,
                    read_quantized_column<type>};
        } else {
            return {chunk_values * sizeof(float), prepare_floats, multiply_float_tile<type>,
                    read_float_column<type>};
        }
    });
}

}  // namespace

extern const Kernels kernels{
    .tile_columns = tile_columns,
    .matmul = matmul_kernels,
    .add_bias = add_bias,

    .store_tile = store_tile,
    .normalize = normalize,
    .activate = activate,
    .scale = scale,
    .soft_cap = soft_cap,
    .rotate_adjacent = rotate_adjacent,
    .rotate_halves = rotate_halves,
    .to_halves = to_halves,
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

}  // namespace taruca::cpu::TARUCA_ISA
