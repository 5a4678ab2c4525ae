#pragma once

#include "backends/cpu/kernels/vectors.h"

// Intel's AMX, as assembly, so that the rest of the AVX-512 kernels need not be compiled again for it. g++
// 12's intrinsics do not tell the compiler what memory they touch.
namespace taruca::cpu::TARUCA_ISA {

class TileRegisters {
public:
    // The instruction's 64 bytes.
    struct Shapes {
        uint8_t palette = 1;
        uint8_t unused[15] = {};
        uint16_t row_bytes[16] = {};
        uint8_t rows[16] = {};
    };

    TARUCA_INLINE explicit TileRegisters(const Shapes& shapes) {
        asm volatile("ldtilecfg %0" : : "m"(shapes));
    }
    TARUCA_INLINE ~TileRegisters() { asm volatile("tilerelease"); }
    TileRegisters(const TileRegisters&) = delete;
    TileRegisters& operator=(const TileRegisters&) = delete;

    template <int tile>
    TARUCA_INLINE void zero() {
        asm volatile("tilezero %%tmm%c0" : : "i"(tile));
    }

    template <int tile>
    TARUCA_INLINE void load(const void* rows, int64_t stride) {
        asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(tile) : "memory");
    }

    template <int tile>
    TARUCA_INLINE void store(void* rows, int64_t stride) {
        asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(rows), "r"(stride), "i"(tile) : "memory");
    }

    // sums[row][column] += inputs[row][step][4] . weights[step][column][4], of signed bytes.
    template <int sums, int inputs, int weights>
    TARUCA_INLINE void multiply() {
        asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(inputs), "i"(weights));
    }
};

}  // namespace taruca::cpu::TARUCA_ISA
