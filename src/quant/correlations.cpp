#include "quant/correlations.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "quant/fit_search.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

using namespace fitting;

// How far to believe a measured correlation, given endless text. Other texts have other ones.
constexpr float most_trust = 0.8F;

int64_t floats_of(int64_t width, int span) {
    return panel_start(width / tile_side, span);
}

// A square matrix, as panels of 32 columns.
class Panels {
public:
    explicit Panels(int size) : size_(size), values_(static_cast<size_t>(size) * size) {}

    int size() const { return size_; }
    float& at(int row, int column) {
        return values_[(column / tile_side * size_ + row) * tile_side + column % tile_side];
    }

private:
    int size_;
    std::vector<float> values_;
};

// One tile of X in R^T X = B, where X starts as B and its rows above `first` are zero. X may be R itself,
// which makes this a step of Cholesky's method.
void substitute(Panels& r, Panels& x, int first, int row, int column) {
    std::array<float, tile_side * tile_side> known{};
    fastest_kernels().add_products(&r.at(first, row), &x.at(first, column), row - first, known.data());
    const float* diagonal = &r.at(row, row);
    float* tile = &x.at(row, column);
    for (int own = 0; own < tile_side; ++own) {
        std::array<float, tile_side> rest;
        for (int index = 0; index < tile_side; ++index)
            rest[index] = tile[own * tile_side + index] - known[own * tile_side + index];
        for (int earlier = 0; earlier < own; ++earlier) {
            const float share = diagonal[earlier * tile_side + own];
            for (int index = 0; index < tile_side; ++index)
                rest[index] -= share * tile[earlier * tile_side + index];
        }
        const float pivot = tile == diagonal ? std::sqrt(rest[own]) : diagonal[own * tile_side + own];
        for (int index = 0; index < tile_side; ++index)
            tile[own * tile_side + index] = tile == diagonal && index < own ? 0 : rest[index] / pivot;
    }
}

// Turns one span's sums into its feedback. With the columns reversed, the correlations are R^T R, and a row
// of R^-T is then one column's regression on those that are rounded after it.
void factor(std::span<float> sums, int size, float trust) {
    const auto own = [&](int row, int column) -> float& {
        return sums[panel_start(column / tile_side, size) + row * tile_side + column % tile_side];
    };
    const int last = size - 1;
    std::vector<float> scales(size);
    for (int index = 0; index < size; ++index)
        scales[index] = std::isnormal(own(index, index)) ? 1 / std::sqrt(own(index, index)) : 0;
    Panels r(size);
    Panels inverse(size);
    for (int column = 0; column < size; ++column) {
        for (int row = 0; row < column; ++row)
            r.at(last - column, last - row) = trust * own(row, column) * scales[row] * scales[column];
        r.at(column, column) = inverse.at(column, column) = 1;
    }
    for (int column = 0; column < size; column += tile_side) {
        for (int row = 0; row <= column; row += tile_side) substitute(r, r, 0, row, column);
    }
    for (int column = 0; column < size; column += tile_side) {
        for (int row = column; row < size; row += tile_side) substitute(r, inverse, column, row, column);
    }
    std::ranges::fill(sums, 0);
    for (int row = 0; row < size; ++row) {
        const float pivot = r.at(last - row, last - row);
        own(row, row) = pivot * pivot;
        for (int column = row + 1; column < size; ++column)
            own(row, column) = inverse.at(last - row, last - column) * pivot;
    }
}

}  // namespace

Correlations::Correlations(int64_t width, int span, int count)
    : width_(width), span_(span), rows_(count), sums_(count * floats_of(width, span)) {
    assert(width % tile_side == 0 && span % min_span == 0 && span <= max_span);
}

uint64_t Correlations::bytes(int64_t width, int span, int count) {
    return count * floats_of(width, span) * sizeof(float);
}

uint64_t Correlations::feedback_scratch_bytes(int span) {
    return 3 * sizeof(float) * span * span;
}

void Correlations::add(std::span<const float> inputs, std::span<const int> places, ThreadPool& pool) {
    const int64_t rows = std::ssize(places);
    const int64_t panels = width_ / tile_side;
    std::vector<int> order(rows);
    std::iota(order.begin(), order.end(), 0);
    const auto place_of = [&](int row) { return places[row]; };
    std::ranges::stable_sort(order, {}, place_of);
    for (const int place : places) ++rows_[place];

    const auto turned = std::make_unique_for_overwrite<float[]>(inputs.size());  // [panels][rows][32]
    pool.for_each(panels, [&](int64_t panel, int) {
        for (int64_t row = 0; row < rows; ++row) {
            std::copy_n(&inputs[order[row] * width_ + panel * tile_side], tile_side,
                        &turned[(panel * rows + row) * tile_side]);
        }
    });
    pool.for_each(std::ssize(rows_) * panels, [&](int64_t task, int) {
        const int64_t place = task / panels;
        const int64_t panel = task % panels;
        const auto own = std::ranges::equal_range(order, place, {}, place_of);
        if (own.empty()) return;
        const float* first_row = &turned[(own.begin() - order.begin()) * tile_side];
        float* tile = &sums_[place * floats_of(width_, span_) + panel_start(panel, span_)];
        for (int64_t other = panel - panel % (span_ / tile_side); other <= panel; ++other) {
            fastest_kernels().add_products(first_row + other * rows * tile_side,
                                           first_row + panel * rows * tile_side, std::ssize(own), tile);
            tile += tile_side * tile_side;
        }
    });
}

Tensor Correlations::feedback(std::string name) const {
    std::vector<std::byte> bytes(byte_count(TensorType::f16, std::ssize(sums_)));
    int64_t done = 0;
    for (const int64_t rows : rows_) {
        for (int64_t first = 0; first < width_; first += span_) {
            const auto size = static_cast<int>(std::min<int64_t>(span_, width_ - first));
            std::vector<float> own(sums_.begin() + done, sums_.begin() + done + floats_of(size, span_));
            factor(own, size, most_trust * static_cast<float>(rows) / static_cast<float>(rows + size));
            quantize(TensorType::f16, own, std::span(bytes).subspan(2 * done, 2 * own.size()));
            done += std::ssize(own);
        }
    }
    constexpr int tile = tile_side * tile_side;
    return tensor_from_bytes(std::move(name), TensorType::f16,
                             {tile, floats_of(width_, span_) / tile, std::ssize(rows_)}, std::move(bytes));
}

std::optional<int> feedback_span(const Tensor& feedback, int64_t width) {
    if (width % tile_side != 0 || feedback.row_length() != tile_side * tile_side) return std::nullopt;
    const int64_t tiles = feedback.shape.size() > 1 ? feedback.shape[1] : 1;
    for (int span = min_span; span <= max_span; span *= 2) {
        if (floats_of(width, span) == tiles * feedback.row_length()) return span;
    }
    return std::nullopt;
}

}  // namespace taruca
