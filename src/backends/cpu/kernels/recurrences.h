#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// A lane is a column of the state, so no sum crosses lanes.
namespace taruca::cpu::TARUCA_ISA {

inline void convolve(const ConvolvedRow& given) {
    const ConvolvedRow row = given;
    const int kept = row.taps - 1;
    for (int column = 0; column < row.columns; column += lanes) {
        const int left = row.columns - column;
        const int within = column % state_block_columns;
        float* const history = row.history + (column - within) * kept + within;
        const Floats latest = load_some(row.values + column, left);
        Floats sum = row.bias != nullptr ? load_some(row.bias + column, left) : Floats{};
        for (int tap = 0; tap < row.taps; ++tap) {
            const Floats input = tap < kept ? load<Floats>(history + tap * state_block_columns) : latest;
            sum = multiply_add(input, load_some(row.weights + tap * row.weights_stride + column, left), sum);
            if (tap > 0) store(history + (tap - 1) * state_block_columns, input);
        }
        store_some(row.values + column, left, sum);
    }
}

// One sweep over the state takes a row in, finds its output, and finds what the next row's key recalls.
template <bool delta_rule>
TARUCA_INLINE void scan_columns(const ScanBlock& block, int column) {
    constexpr int vectors = 2;
    const int size = block.key_size;
    float* const state = block.state + column;
    Floats recalled[vectors] = {};
    for (int index = 0; delta_rule && index < size; ++index) {
        TARUCA_UNROLL for (int part = 0; part < vectors; ++part) {
            const auto cell = load<Floats>(state + index * state_block_columns + part * lanes);
            recalled[part] = multiply_add(broadcast(block.terms[3 * size + index]), cell, recalled[part]);
        }
    }
    for (int row = 0; row < block.rows; ++row) {
        const float* const terms = block.terms + row * scan_terms * size;
        const float* const next_keys = terms + (row + 1 < block.rows ? scan_terms + 3 : 3) * size;
        const int64_t offset = row * block.stride + column;
        Floats change[vectors];
        Floats output[vectors];
        TARUCA_UNROLL for (int part = 0; part < vectors; ++part) {
            const Floats value =
                load_some(block.values + offset + part * lanes, block.columns - column - part * lanes);
            change[part] = (value - recalled[part]) * block.gains[row];
            output[part] = value * block.skip;
            recalled[part] = Floats{};
        }
        for (int index = 0; index < size; ++index) {
            const Floats decay = broadcast(terms[index]);
            const Floats key = broadcast(terms[size + index]);
            const Floats query = broadcast(terms[2 * size + index]);
            const Floats next_key = delta_rule ? broadcast(next_keys[index]) : Floats{};
            TARUCA_UNROLL for (int part = 0; part < vectors; ++part) {
                float* const place = state + index * state_block_columns + part * lanes;
                const Floats cell = multiply_add(key, change[part], load<Floats>(place) * decay);
                store(place, cell);
                output[part] = multiply_add(query, cell, output[part]);
                if (delta_rule) recalled[part] = multiply_add(next_key, cell, recalled[part]);
            }
        }
        TARUCA_UNROLL for (int part = 0; part < vectors; ++part) {
            store_some(block.outputs + offset + part * lanes, block.columns - column - part * lanes,
                       output[part]);
        }
    }
}

inline void scan(const ScanBlock& given) {
    const ScanBlock block = given;
    for (int column = 0; column < smaller(block.columns, state_block_columns); column += 2 * lanes) {
        block.delta_rule ? scan_columns<true>(block, column) : scan_columns<false>(block, column);
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
