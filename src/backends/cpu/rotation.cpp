#include "backends/cpu/rotation.h"

#include <cmath>

namespace taruca::cpu {
namespace {

int entries_of(const Rope& rope) {
    return static_cast<int>(rope.frequencies.size()) * (rope.pairing == Rope::Pairing::adjacent ? 2 : 1);
}

}  // namespace

int64_t Rotation::bytes_needed(const Rope& rope, int max_rows) {
    return int64_t{max_rows} * 2 * entries_of(rope) * sizeof(float);
}

Rotation::Rotation(const Rope& rope, int max_rows)
    : rope_(rope), entries_(entries_of(rope)), table_(bytes_needed(rope, max_rows) / sizeof(float)) {}

void Rotation::set_row(int row, const Row& place) {
    float* cosines = table_.data() + int64_t{row} * 2 * entries_;
    float* sines = cosines + entries_;
    for (size_t pair = 0; pair < rope_.frequencies.size(); ++pair) {
        const float angle = rope_.angle(place, pair);
        const float cosine = std::cos(angle) * rope_.magnitude;
        const float sine = std::sin(angle) * rope_.magnitude;
        if (rope_.pairing == Rope::Pairing::adjacent) {
            *cosines++ = cosine;
            *sines++ = -sine;
        }
        *cosines++ = cosine;
        *sines++ = sine;
    }
}

void Rotation::set_rows(Workspace& workspace, std::span<const Row> rows) {
    workspace.for_each_row(static_cast<int>(rows.size()), [&](int row, int) { set_row(row, rows[row]); });
}

void Rotation::keep_output_rows(std::span<const Row> rows) {
    const Rows table{table_.data(), static_cast<int>(rows.size()), 2 * entries_};
    for (int row = 0, kept = 0; row < table.count; ++row) {
        if (!rows[row].wants_logits) continue;
        if (kept != row) std::ranges::copy(table.whole(row), table[kept]);
        ++kept;
    }
}

void Rotation::rotate(const Kernels& kernels, int row, int head_size, std::span<float> heads) const {
    const float* cosines = table_.data() + int64_t{row} * 2 * entries_;
    const auto kernel =
        rope_.pairing == Rope::Pairing::adjacent ? kernels.rotate_adjacent : kernels.rotate_halves;
    for (size_t first = 0; first < heads.size(); first += head_size) {
        kernel(&heads[first + rope_.first], cosines, cosines + entries_,
               static_cast<int>(rope_.frequencies.size()));
    }
}

}  // namespace taruca::cpu
