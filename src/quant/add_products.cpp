// Compiled for each instruction set, as fit_search.cpp is. Each sum takes its products in order, unfused.

#include "quant/fit_lanes.h"

namespace taruca::fitting::TARUCA_SEARCH {

void add_products(const float* a, const float* b, int64_t rows, float* tile) {
    constexpr int height = lanes == 16 ? 8 : 4;  // with two vectors across, half of the registers
    constexpr int chunk = 128;                   // rows of both that stay in the first cache
    for (int64_t first = 0; first < rows; first += chunk) {
        const int64_t end = first + chunk < rows ? first + chunk : rows;
        for (int left = 0; left < tile_side; left += 2 * lanes) {
            for (int top = 0; top < tile_side; top += height) {
                Lanes sums[2 * height];
                const auto place = [&](int sum) {
                    return tile + (top + sum / 2) * tile_side + left + sum % 2 * lanes;
                };
#pragma GCC unroll 16
                for (int sum = 0; sum < 2 * height; ++sum) sums[sum] = load(place(sum));
                for (int64_t row = first; row < end; ++row) {
                    const Lanes across[] = {load(b + row * tile_side + left),
                                            load(b + row * tile_side + left + lanes)};
#pragma GCC unroll 16
                    for (int sum = 0; sum < 2 * height; ++sum)
                        sums[sum] += a[row * tile_side + top + sum / 2] * across[sum % 2];
                }
#pragma GCC unroll 16
                for (int sum = 0; sum < 2 * height; ++sum) store(sums[sum], place(sum));
            }
        }
    }
}

}  // namespace taruca::fitting::TARUCA_SEARCH
