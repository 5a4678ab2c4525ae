#pragma once

#include <bit>

#include "backends/cuda/kernels/matmul_parts.h"

// What follows a matmul's sums: the rest of MatmulArguments' formula.
namespace taruca::cuda {

// What comes before the activation, for four columns.
class LinearColumns {
public:
    TARUCA_DEVICE LinearColumns(const MatmulArguments& the, int layer, int column)
        : the_(the), column_(column), scale_(element(the.layer_scales, layer, 1)) {
        const int outputs = the.matrix.outputs;
        if (the.bias != 0) bias_ = load_quad(line_of(the.bias, layer, outputs), column, outputs);
        if (the.matrix.row_scales_at != 0)
            row_scales_ = row_scales_of(the.matrix, layer, column).as<Quad>()[0];
    }

    // The same bits as values_of(), where that has nothing more to do.
    TARUCA_DEVICE Quad plain_values(Quad values) const {
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index)
            values[index] = (values[index] * row_scales_[index] * scale_ + 0) + bias_[index];
        return values;
    }

    TARUCA_DEVICE Quad values_of(int item, Quad values) const {
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) values[index] = values[index] * row_scales_[index] * scale_;
        if (the_.adapter >= 0) {
            const float scale =
                lora_scale_of(the_.rows, item / the_.items_per_row, the_.adapter) * the_.adapter_scale;
            TARUCA_UNROLL()
            for (int index = 0; index < 4; ++index) values[index] = scale == 0 ? 0 : values[index] * scale;
        }
        const int outputs = the_.matrix.outputs;
        const float weight = element(the_.item_weights, item, 1);
        const Quad addends =
            the_.addends != 0 ? load_quad(line_of(the_.addends, item, outputs), column_, outputs) : Quad{};
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index)
            values[index] = (values[index] + addends[index]) * weight + bias_[index];
        return values;
    }

private:
    const MatmulArguments& the_;
    int column_;
    float scale_;
    Quad bias_{};
    Quad row_scales_{{1, 1, 1, 1}};
};

TARUCA_DEVICE Quad activated(const ActivationArguments& the, Quad values) {
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) values[index] = smaller(values[index], the.gate_limit);
    values = evaluate(the.function, values, the.slope);
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) values[index] = smaller(values[index], the.result_limit);
    return values;
}

TARUCA_DEVICE Quad times_ups(const ActivationArguments& the, Quad gates, const Quad& ups) {
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index)
        gates[index] *= larger(smaller(ups[index], the.up_limit), -the.up_limit) + the.up_offset;
    return gates;
}

constexpr Ending ending_of(const FusedMatmulArguments& fused) {
    const MatmulArguments& the = fused.matmul;
    if (the.adapter >= 0 || (the.addends | the.item_weights | the.ups | fused.up.addends) != 0 ||
        the.target % 16 != 0 || (the.target_stride | the.matrix.outputs) % 4 != 0 ||
        fused.gated != (the.activation.function >= 0))
        return Ending::any;
    return fused.gated ? Ending::gated : Ending::linear;
}

// A block finishes the outputs of so many `pairs`, and a thread four columns of them, for `together` items at
// once. `sums_at(place, row)` gives an item's sums for four rows from 16 * pair + 8 * side + output, where
// pairs count from `first_pair`.
template <int threads, int together, class Sums>
TARUCA_DEVICE void finish_outputs(const MatmulLaunch& launch, Tile tile, int first_pair, int pairs,
                                  const Sums& sums_at) {
    const MatmulArguments& the = launch.matmul;
    const int outputs = the.matrix.outputs;
    const int pair_columns = launch.gated ? strip_outputs : pair_outputs;
    const int quads = pairs * pair_columns / 4;
    const int shift = std::bit_width(static_cast<unsigned>(quads - 1));
    const int step = threads >> shift;
    const int first_place = thread() >> shift;
    const int own = 4 * (thread() - (first_place << shift));
    const int column = first_pair * pair_columns + own;
    if (first_place >= tile.count || own >= 4 * quads || column >= outputs) return;
    const int row = launch.gated ? own + own / strip_outputs * strip_outputs : own;
    const LinearColumns linear(the, tile.layer, column);
    const auto put_each = [&](const auto& values_at) {
        TARUCA_UNROLL(1)
        for (int first = first_place; first < tile.count; first += together * step) {
            std::array<Quad, together> values;
            std::array<int, together> items;
            TARUCA_UNROLL()
            for (int turn = 0; turn < together; ++turn)
                items[turn] = item_of(the, tile, smaller(first + turn * step, tile.count - 1));
            TARUCA_UNROLL()
            for (int turn = 0; turn < together; ++turn)
                values[turn] = values_at(smaller(first + turn * step, tile.count - 1));
            TARUCA_UNROLL()
            for (int turn = 0; turn < together; ++turn) {
                const Pointer<Quad> target =
                    (line_of(the.target, items[turn], the.target_stride) + column).template as<Quad>();
                if (first + turn * step >= tile.count) continue;
                if (the.accumulate != 0) add_in_memory(target[0], values[turn]);
                if (the.accumulate == 0) target[0] = values[turn];
            }
        }
    };
    if (launch.ending == Ending::linear)
        return put_each([&](int place) { return linear.plain_values(sums_at(place, row)); });
    const LinearColumns up(launch.up, tile.layer, column);
    if (launch.ending == Ending::gated) {
        return put_each([&](int place) {
            return times_ups(the.activation,
                             activated(the.activation, linear.plain_values(sums_at(place, row))),
                             up.plain_values(sums_at(place, row + strip_outputs)));
        });
    }
    TARUCA_UNROLL(1)
    for (int place = first_place; place < tile.count; place += step) {
        const int item = item_of(the, tile, place);
        Quad values = linear.values_of(item, sums_at(place, row));
        if (the.activation.function >= 0) values = activated(the.activation, values);
        if (launch.gated || the.ups != 0) {
            values = times_ups(the.activation, values,
                               launch.gated ? up.values_of(item, sums_at(place, row + strip_outputs))
                                            : load_quad(line_of(the.ups, item, outputs), column, outputs));
        }
        store_quad(line_of(the.target, item, the.target_stride), column, outputs, values, the.accumulate);
    }
}

// `slice_at` gives a slice's Quad.
template <class Slices>
TARUCA_DEVICE Quad sum_of_slices(const Slices& slice_at) {
    Quad total{};
    TARUCA_UNROLL()
    for (int slice = 0; slice < fused_slices; ++slice) total = plus(total, slice_at(slice));
    return total;
}

}  // namespace taruca::cuda
