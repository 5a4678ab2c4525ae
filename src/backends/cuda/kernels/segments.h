#pragma once

#include "backends/cuda/kernels/functions.h"

// Merging attention's segments. A team does it as it goes, or leaves it to the last of its blocks, or
// to MergeKernel. All use the same expressions in the same order, so a query's bits do not depend on which.
namespace taruca::cuda {

constexpr float unseen = -3e38F;  // stands for the score of a position that cannot be seen

struct Visible {
    int first;
    int last;
};

// As Plan::visible() has it.
TARUCA_DEVICE Visible visible_to(const AttendArguments& the, const RowEntry& row) {
    if (the.across != 0) return {0, row.source_length - 1};
    Visible range{row.index < row.source_length ? 0 : row.source_length, row.last_visible};
    if (the.window > 0)
        range.first =
            larger(range.first, row.index - (the.chunked != 0 ? row.index % the.window : the.window - 1));
    if (the.symmetric != 0) range.last = smaller(range.last, row.index + larger(the.window - 1, 0));
    return range;
}

TARUCA_DEVICE int first_of_wave(const AttendArguments& the, const RowEntry& row) {
    return visible_to(the, row_entry(the.rows, row.run_first)).first / segment_positions + the.wave_first;
}

// `line` counts the heads of all rows.
TARUCA_DEVICE Floats partial_of(const AttendArguments& the, int line, int place_in_wave) {
    return line_of(the.partials, line * the.wave_size + place_in_wave, the.value_size + 2);
}

// How much of the sum so far, and of a segment's, makes their merged sum.
struct Shares {
    float old;
    float added;

    TARUCA_DEVICE float blend(float so_far, float segment) const {
        return fmaf(so_far, old, segment * added);
    }
};

// The largest score, and the sum of the weights relative to it.
struct Total {
    float largest;
    float weight;

    // A segment that the query cannot see changes nothing.
    TARUCA_DEVICE Shares merge(Total segment) {
        const float both = larger(largest, segment.largest);
        const Shares shares{exponential(largest - both), exponential(segment.largest - both)};
        *this = {both, shares.blend(weight, segment.weight)};
        return shares;
    }

    // What turns a weighted sum into an average.
    TARUCA_DEVICE float share() const { return weight == 0 ? 0 : reciprocal(weight); }
};

TARUCA_DEVICE Total& total_in(const AttendArguments& the, Floats partial) {
    return (partial + the.value_size).as<Total>()[0];
}

TARUCA_DEVICE Total first_total(const AttendArguments& the, int head) {
    return the.sinks != 0 ? Total{table_entry<float>(the.sinks, head), 1} : Total{unseen, 0};
}

// `sharers` threads, of which this is `own`, merge one query's partial results into the target.
template <int sharers>
TARUCA_DEVICE Total merge_wave(const AttendArguments& the, int line, int own) {
    constexpr int columns = workgroup_size / sharers;  // that a thread takes at once
    const RowEntry& row = row_entry(the.rows, line / the.heads);
    const Visible seen = visible_to(the, row);
    const int start = first_of_wave(the, row);
    const int first = larger(seen.first / segment_positions - start, 0);
    const int end = smaller(seen.last / segment_positions - start + 1, the.wave_size);
    const Floats target = line_of(the.target, line, the.value_size);
    const Total before =
        the.wave_first == 0 ? first_total(the, line % the.heads) : global<Total>(the.totals)[line];

    Total total = before;
    for (int column = own * columns; column < the.value_size; column += workgroup_size) {
        const auto column_at = [&](int index) { return smaller(column + index, the.value_size - 1); };
        total = before;
        std::array<float, columns> sums;
        TARUCA_UNROLL()
        for (int index = 0; index < columns; ++index)
            sums[index] = the.wave_first == 0 ? 0 : target[column_at(index)];
        TARUCA_UNROLL(8)
        for (int place = first; place < end; ++place) {
            const Floats partial = partial_of(the, line, place);
            const Shares shares = total.merge(total_in(the, partial));
            TARUCA_UNROLL()
            for (int index = 0; index < columns; ++index)
                sums[index] = shares.blend(sums[index], partial[column_at(index)]);
        }
        TARUCA_UNROLL()
        for (int index = 0; index < columns; ++index)
            target[column_at(index)] = the.last_wave != 0 ? sums[index] * total.share() : sums[index];
    }
    return total;
}

struct MergeKernel : KernelOf<AttendArguments> {
    static TARUCA_DEVICE void run(const AttendArguments& the, int line) {
        const Total total = merge_wave<threads>(the, line, thread());
        sync_block();
        if (thread() == 0) global<Total>(the.totals)[line] = total;
    }
};

}  // namespace taruca::cuda
