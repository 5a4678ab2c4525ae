#include "models/blocks/patch_positions.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/blocks/patches.h"

namespace taruca {
namespace {

// Entries of a table along one axis, with their weights.
using Taps = std::vector<std::pair<int, float>>;

double sharp_cubic(double distance) {
    constexpr double a = -0.75;
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : a * (((distance - 5) * distance + 8) * distance - 4);
}

Taps taps_for(Stretch2d stretch, int index, int length, int side) {
    if (stretch == Stretch2d::none) return {{index, 1.0F}};
    if (stretch == Stretch2d::corners) {
        const double place = length > 1 ? 1.0 * index * (side - 1) / (length - 1) : 0;
        const int below = static_cast<int>(place);
        const auto share = static_cast<float>(place - below);
        return {{below, 1 - share}, {std::min(below + 1, side - 1), share}};
    }
    const double step = 1.0 * side / length;
    const double place = (index + 0.5) * step - 0.5;
    Taps taps;
    if (stretch == Stretch2d::bicubic) {
        const int below = static_cast<int>(std::floor(place));
        for (int entry = below - 1; entry <= below + 2; ++entry)
            taps.emplace_back(std::clamp(entry, 0, side - 1), sharp_cubic(std::abs(entry - place)));
        return taps;
    }
    float total = 0;
    for (int entry = 0; entry < side; ++entry) {
        const double weight = 1 - std::abs(entry - place) / std::max(step, 1.0);
        if (weight > 0) total += taps.emplace_back(entry, weight).second;
    }
    for (auto& tap : taps) tap.second /= total;
    return taps;
}

TowerRows rows_of_table(const Tensor& table, int64_t first, int64_t count) {
    TowerRows rows{static_cast<int>(table.row_length()), std::vector<float>(count * table.row_length())};
    read_floats(table, first, rows.values);
    return rows;
}

void add_weighted(std::span<const float> values, float weight, std::span<float> sums) {
    for (size_t index = 0; index < sums.size(); ++index) sums[index] += weight * values[index];
}

}  // namespace

PositionTable::PositionTable(const Scope& tower, Stretch2d stretch, ClassRow class_row)
    : stretch_(stretch), class_row_(class_row), width_(tower.size("embedding_length")) {
    if (stretch == Stretch2d::no_table) return;
    table_ = tower.tensor("position_embd");
    const int64_t extra = class_row == ClassRow::none ? 0 : 1;
    side_ = stretch == Stretch2d::by_axis ? static_cast<int>(table_.row_count() / 2)
            : stretch == Stretch2d::none  ? tower.size("image_size") / patch_side(tower)
                                          : static_cast<int>(std::sqrt(table_.row_count()));
    const int64_t rows = stretch == Stretch2d::by_axis ? 2 * int64_t{side_} : int64_t{side_} * side_ + extra;
    if (table_.row_length() != width_ || table_.row_count() != rows || side_ == 0)
        check_shape(table_, std::array<int64_t, 2>{width_, std::max<int64_t>(rows, 2)});
    if (extra == 0) return;
    class_embedding_ = tower.exact_tensor("class_embd");
    check_shape(class_embedding_, std::array<int64_t, 1>{width_});
}

void PositionTable::add_to(TowerRows& rows, ImageSize grid) const {
    if (stretch_ == Stretch2d::no_table) return;
    if (stretch_ == Stretch2d::by_axis) {
        TowerRows columns = rows_of_table(table_, 0, grid.width);
        TowerRows lines = rows_of_table(table_, side_, grid.height);
        for (int index = 0; index < rows.count(); ++index) {
            add_weighted(columns.row(rows.positions[index][1]), 1, rows.row(index).last(width_));
            add_weighted(lines.row(rows.positions[index][0]), 1, rows.row(index).last(width_));
        }
        return;
    }
    TowerRows table = rows_of_table(table_, class_row_ == ClassRow::first ? 1 : 0, int64_t{side_} * side_);
    for (int index = 0; index < rows.count(); ++index) {
        const Taps columns = taps_for(stretch_, rows.positions[index][1], grid.width, side_);
        for (const auto& [y, y_weight] : taps_for(stretch_, rows.positions[index][0], grid.height, side_)) {
            for (const auto& [x, x_weight] : columns)
                add_weighted(table.row(y * side_ + x), y_weight * x_weight, rows.row(index).last(width_));
        }
    }
}

// Attention knows no order, so it goes last either way.
void PositionTable::add_class_row(TowerRows& stream) const {
    if (class_row_ == ClassRow::none) return;
    TowerRows row = rows_of_table(table_, class_row_ == ClassRow::first ? 0 : table_.row_count() - 1, 1);
    add_weighted(read_floats(class_embedding_), 1, row.values);
    stream.values.insert(stream.values.end(), row.values.begin(), row.values.end());
    for (auto& position : stream.positions) position = {position[0] + 1, position[1] + 1, 0};
    stream.positions.push_back({0, 0, 0});
}

RopeId axial_rope(const Scope& tower, int head_size, const AxialRope& options) {
    if (head_size % 4 != 0) fail("the projector's heads have {} values, but need a multiple of 4", head_size);
    const float base = tower.factor("rope.freq_base", options.base);
    const int pairs = head_size / 4;  // for each axis
    Rope rope{options.pairing};
    for (int pair = 0; pair < 2 * pairs; ++pair) {
        const bool is_second = (options.alternates ? pair % 2 : pair / pairs) == 1;
        const int rank = options.alternates ? pair / 2 : pair % pairs;
        const float place = static_cast<float>(rank) + (options.staggered && is_second ? 0.5F : 0);
        rope.frequencies.push_back(1 / std::pow(base, place / static_cast<float>(pairs)));
        rope.axes.push_back(is_second == options.columns_first ? 0 : 1);
    }
    return tower.plan().ropes.add(rope);
}

}  // namespace taruca
