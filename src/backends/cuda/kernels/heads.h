#pragma once

#include "backends/cuda/kernels/cache.h"

// All that HeadArguments asks for. A warp takes a head, and keeps its `values` in shared memory. A `line`
// counts the heads of all rows.
namespace taruca::cuda {

constexpr int head_bytes_of(int size) {
    return parts_of(size, 4) * 16;
}

TARUCA_DEVICE void rotate_head(const HeadArguments& the, const RowEntry& row, Floats values) {
    const auto rotations = line_of<Vector<float, 2>>(the.rotations, row.batch_row, the.pairs);
    TARUCA_UNROLL(2)
    for (int pair = lane(); pair < the.pairs; pair += warp_size) {
        const int place = the.first_turned + (the.adjacent != 0 ? 2 * pair : pair);
        const int other = place + (the.adjacent != 0 ? 1 : the.pairs);
        const Vector<float, 2> turn = rotations[pair];  // the cosine and the sine
        const float first = values[place];
        values[place] = first * turn[0] - values[other] * turn[1];
        values[other] = first * turn[1] + values[other] * turn[0];
    }
    sync_warp();
}

// tensor/hadamard.h, but for its scale.
TARUCA_DEVICE void mix_head(const HeadArguments& the, Floats values) {
    for (int gap = 1; gap < the.mixed_size; gap *= 2) {
        for (int pair = lane(); pair < the.size / 2; pair += warp_size) {
            const int place = 2 * pair - (pair & (gap - 1));
            const float left = values[place];
            values[place] = left + values[place + gap];
            values[place + gap] = left - values[place + gap];
        }
        sync_warp();
    }
}

TARUCA_DEVICE void prepare_head(const HeadArguments& the, int line, Floats values) {
    const RowEntry& row = row_entry(the.rows, line / the.heads);
    for (int quad = lane(); 4 * quad < the.size; quad += warp_size)
        values.as<Quad>()[quad] = load_quad(line_of(the.values, line, the.size), 4 * quad, the.size);
    sync_warp();
    const Moments moments = moments_of<warp_size>(the.norm, values);
    sync_warp();
    float scale = the.mixed_scale;
    if (the.temperature_length > 0) {
        const int periods = (row.position[0] + the.temperature_offset) / the.temperature_length;
        scale *= 1 + the.temperature_scale * log1pf(static_cast<float>(periods));
    }
    const int first = line % the.heads * the.size;
    for (int index = lane(); index < the.size; index += warp_size) {
        const float value = values[index];
        values[index] =
            scale * (index < the.norm.size ? normalized(the.norm, moments, value, first + index) : value);
    }
    sync_warp();
    if (the.pairs > 0) rotate_head(the, row, values);
    mix_head(the, values);
}

TARUCA_DEVICE uint32_t saturated_half(float value) {
    return to_half(larger(smaller(value, 65504.0F), -65504.0F));
}

TARUCA_DEVICE Words2 saturated_halves(const Quad& quad) {
    return {{saturated_half(quad[0]) | saturated_half(quad[1]) << 16,
             saturated_half(quad[2]) | saturated_half(quad[3]) << 16}};
}

// Blocks of 32 are rounded as tensor/quantize.cpp does.
template <bool nibbles>
TARUCA_DEVICE void store_blocks(const HeadArguments& the, Slot slot, Floats values) {
    for (int block = 0; block < the.size / 32; ++block) {
        const float value = values[32 * block + lane()];
        const uint64_t peak = over_lanes<Largest>(uint64_t{magnitude_of(value)} << 32 | (31 - lane()));
        const float extreme = values[32 * block + 31 - static_cast<int>(peak & 31)];
        const float scale = nibbles ? extreme / -8 : fabsf(extreme) / 127;
        const float exact = value * (fabsf(scale) > 1e-30F ? 1 / scale : 0);
        const int level =
            nibbles ? clamped(static_cast<int>(exact + 8.5F), 0, 15) : static_cast<int>(roundf(exact));
        constexpr int cell_values = nibbles ? 8 : 4;
        const int place = lane() % cell_values;
        const uint32_t cell = over_lanes<Sum, 1, cell_values>(static_cast<uint32_t>(level & 0xFF)
                                                              << (place % 4 * 8 + place / 4 * 4));
        if (place == 0)
            slot.head.as<uint32_t>()[slot.cell(the.part, (32 * block + lane()) / cell_values)] = cell;
        if (lane() == 0) slot.scale(the.part, block) = saturated_half(scale);
    }
}

template <TensorType type>
TARUCA_DEVICE void store_head(const HeadArguments& the, int line, Floats values) {
    const RowEntry& row = row_entry(the.rows, line / the.heads);
    const Slot slot{head_in(the.part, row, line % the.heads, row.index), row.index % page_positions};
    if constexpr (type == TensorType::f16 || type == TensorType::f32) {
        for (int cell = lane(); 4 * cell < the.size; cell += warp_size) {
            const Quad quad = values.as<Quad>()[cell];
            if constexpr (type == TensorType::f32) {
                slot.head.as<Quad>()[slot.cell(the.part, cell)] = quad;
            } else {
                slot.head.as<Words2>()[slot.cell(the.part, cell)] = saturated_halves(quad);
            }
        }
    } else {
        store_blocks<type == TensorType::q4_0>(the, slot, values);
    }
}

struct HeadsLaunch : HeadArguments {
    int lines;
};

// Queries, keys and values share a grid.
template <TensorType type>
struct HeadsKernel : KernelOf<HeadsLaunch, workgroup_size, 3> {
    static TARUCA_DEVICE void run(const HeadsLaunch& the, int block) {
        const int line = block * workgroup_warps + warp();
        if (line >= the.lines) return;
        const Floats values = (shared() + warp() * head_bytes_of(the.size)).as<float>();
        prepare_head(the, line, values);
        if (the.stores != 0) return store_head<type>(the, line, values);
        for (int index = lane(); index < the.size; index += warp_size)
            line_of(the.values, line, the.size)[index] = values[index];
    }
};

}  // namespace taruca::cuda
