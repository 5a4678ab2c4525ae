#pragma once

#include "backends/cpu/kernels/vectors.h"

// The fastest that a core can read and multiply, with nothing else to do.
namespace taruca::cpu::TARUCA_ISA {

// A core may need several streams at once to fill its share of the bus.
inline void read_memory(const std::byte* data, int64_t bytes, int streams) {
    const int64_t stream_bytes = bytes / streams;
    Words mixed{};
    for (int64_t offset = 0; offset < stream_bytes; offset += cache_line_bytes) {
        for (int stream = 0; stream < streams; ++stream) {
            const std::byte* line = data + stream * stream_bytes + offset;
            __builtin_prefetch(line + 2048);
            mixed ^= load<Words>(line);
        }
    }
    [[maybe_unused]] const volatile uint32_t used = mixed[0];
}

inline int64_t run_multiply_adds(int64_t rounds) {
    constexpr int chains = 12;
    const volatile uint32_t unknown = 1;
    Words sums[chains];
    Words operand = broadcast_word(unknown);
    TARUCA_UNROLL for (Words& sum : sums) sum = broadcast_word(unknown);
    for (int64_t round = 0; round < rounds; ++round) {
        TARUCA_UNROLL for (Words& sum : sums) {
            pin(operand);  // or the compiler would multiply once
            sum = dot(sum, operand, operand);
        }
    }
    TARUCA_UNROLL for (const Words& sum : sums) operand ^= sum;
    [[maybe_unused]] const volatile uint32_t used = operand[0];
    return rounds * chains * vector_bytes;
}

}  // namespace taruca::cpu::TARUCA_ISA
