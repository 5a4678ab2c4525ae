#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// Rows rounded to 8 bits, with one scale for each block of the weights that they will meet.
namespace taruca::cpu::TARUCA_ISA {

// AMX loads rows faster if each is a whole cache line.
template <Arithmetic arithmetic>
struct alignas(vector_bytes == cache_line_bytes ? cache_line_bytes : 4) InputChunk {
    uint32_t steps[arithmetic.planes * chunk_steps];
    float scales[arithmetic.blocks_in_chunk()];
    // What each run's sum starts from.
    uint32_t starts[arithmetic.bias != 0 ? chunk_values / arithmetic.run_values() : 1];
    // The sum of each sub-block, which the weights' offsets multiply.
    int16_t totals[arithmetic.has_offset ? arithmetic.sub_blocks_in_chunk() : 2];
};

// Returns the scale. NaN and infinity have the largest bits, so they show in it.
template <int count>
TARUCA_INLINE float round_block(const float* values, void* rounded) {
    SignedWords magnitudes{};
    TARUCA_UNROLL for (int first = 0; first < count; first += lanes) {
        magnitudes = larger(magnitudes, load<SignedWords>(values + first) & INT32_MAX);
    }
    const auto largest = as<float>(largest_lane(magnitudes));
    const Floats inverse = broadcast(largest > 1e-30F ? largest_input / largest : 0);
    for (int first = 0; first < count; first += lanes) {
        const Floats shifted =
            multiply_add(load<Floats>(values + first), inverse, broadcast(rounding_constant));
        store_low_bytes(static_cast<int8_t*>(rounded) + first, as<Words>(shifted));
    }
    return largest / largest_input;
}

// In the form that dot() gives, and the same in each lane.
template <int count>
TARUCA_INLINE Words sum_steps(const uint32_t* steps) {
    Words sums{};
    TARUCA_UNROLL for (int step = 0; step < count; ++step) {
        sums = dot(sums, broadcast_word(in_each_byte(1)), broadcast_word(steps[step]));
    }
    return sums;
}

template <Arithmetic arithmetic>
void prepare_quantized(const float* values, int count, PreparedRows row) {
    constexpr int sub_block_steps = arithmetic.sub_block_values / step_values;
    const auto widen = [](Words sums) { return scale_sums<narrow_sums>(sums, as_factor<narrow_sums>(1)); };
    for (; count > 0; count -= chunk_values, values += chunk_values, row.data += row.chunk_stride) {
        auto& chunk = *reinterpret_cast<InputChunk<arithmetic>*>(row.data);
        const int length = smaller(count, chunk_values);
        for (int first = 0; first < length; first += arithmetic.block_values) {
            chunk.scales[first / arithmetic.block_values] =
                round_block<arithmetic.block_values>(values + first, &chunk.steps[first / step_values]);
        }
        if constexpr (arithmetic.bias != 0) {
            for (int run = 0; run < length / arithmetic.run_values(); ++run) {
                const Words sums = sum_steps<arithmetic.run_steps>(&chunk.steps[run * arithmetic.run_steps]);
                chunk.starts[run] = affine<arithmetic.narrow()>(arithmetic.narrow() ? sums : widen(sums),
                                                                -arithmetic.bias, 0)[0];
            }
        }
        if constexpr (arithmetic.has_offset) {
            for (int sub_block = 0; sub_block < length / arithmetic.sub_block_values; ++sub_block) {
                const Words sums = sum_steps<sub_block_steps>(&chunk.steps[sub_block * sub_block_steps]);
                chunk.totals[sub_block] = static_cast<int16_t>(widen(sums)[0]);
            }
        }
        for (int step = 0; arithmetic.planes == 2 && step < length / step_values; step += lanes) {
            const auto pairs = load<Shorts>(chunk.steps + step);
            store(chunk.steps + step, as<SignedShorts>(pairs << 8) >> 8);
            store(chunk.steps + chunk_steps + step, as<SignedShorts>(pairs) >> 8);
        }
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
