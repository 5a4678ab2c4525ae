#include "quant/fit_blocks.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "quant/fit_search.h"

namespace taruca {
namespace {

using namespace fitting;

Reach reach_of(TensorType type, SearchEffort effort) {
    using enum TensorType;
    if (effort == SearchEffort::brief) {
        if (type == q4_0) return {0.7F, -0.4F, 3};
        if (type == q5_0) return {0.5F, -0.35F, 3};
        if (type == q4_1 || type == q5_1) return {0.4F, -0.5F, 2};
    }
    if (type == q8_0) return {0.3F, -0.6F, 6};
    if (type == q6_k) return {0.5F, -0.45F, 8};
    if (type == q5_0) return {0.7F, -0.4F, 7};
    if (type == q4_0 || type == q3_k) return {1, -0.35F, 6};
    if (type == iq4_nl || type == iq4_xs) return {14, -7, 6};
    if (type == q2_k) return {0.6F, -0.33F, 4};
    return {0.5F, -0.33F, 5};  // at both ends, for a type with an offset
}

Grid grid_of(const Scheme& scheme) {
    const auto level = [&](float code) { return static_cast<float>(scheme.level(static_cast<int>(code))); };
    // Some programs negate a q8_0 code, which -128 would not survive.
    if (scheme.levels == nullptr) return {std::max(level(0), -127.0F), level((1 << scheme.code_bits) - 1)};
    Grid grid{};
    for (int code = 0; code < 16; ++code) grid.codes[code] = static_cast<float>(code);
    std::ranges::stable_sort(grid.codes, {}, level);
    std::ranges::transform(grid.codes, grid.table.begin(), level);
    for (int index = 1; index < 16; ++index) {
        grid.borders[index] = (grid.table[index - 1] + grid.table[index]) / 2;
        if (grid.table[index] == grid.table[index - 1]) grid.codes[index] = grid.codes[index - 1];  // not -0
    }
    grid.lowest = grid.table.front();
    grid.highest = grid.table.back();
    return grid;
}

Target target_of(TensorType type, SearchEffort effort) {
    const Scheme scheme = scheme_of(type);
    return {.type = type,
            .scheme = scheme,
            .block_bytes = type_info(type).block_bytes,
            .reach = reach_of(type, effort),
            .grid = grid_of(scheme),
            .lowest_multiple = static_cast<float>(scheme.sub_scale_base),
            .highest_multiple = static_cast<float>(scheme.sub_scale_base + (1 << scheme.sub_scale_bits) - 1)};
}

Kernels choose_kernels() {
#ifdef __x86_64__
    const char* const variable = std::getenv("TARUCA_ISA");
    const std::string_view cap = variable != nullptr && *variable != 0 ? variable : "avx512";
    if ((cap == "avx512" || cap == "amx") && __builtin_cpu_supports("avx512dq"))
        return {avx512::search, avx512::add_products};
    if (cap != "scalar" && __builtin_cpu_supports("avx2")) return {avx2::search, avx2::add_products};
#endif
    return {plain::search, plain::add_products};
}

}  // namespace

const Kernels& fitting::fastest_kernels() {
    static const Kernels kernels = choose_kernels();
    return kernels;
}

// Comparing bits puts NaN above all others. The compiler makes vectors only of loops whose length it knows.
bool all_within(float limit, std::span<const float> values) {
    constexpr size_t run = 64;
    const auto room = [bound = std::bit_cast<int32_t>(limit)](float value) {
        return bound - (std::bit_cast<int32_t>(value) & INT32_MAX);
    };
    int32_t signs = 0;
    for (; values.size() >= run; values = values.subspan(run)) {
        for (size_t index = 0; index < run; ++index) signs |= room(values[index]);
    }
    for (const float value : values) signs |= room(value);
    return signs >= 0;
}

void fit_blocks(TensorType type, SearchEffort effort, std::span<const float> values,
                std::span<const float> importance, std::span<std::byte> bytes, const Feedback& feedback) {
    assert(std::ranges::count(fitted_types, type) == 1 && values.size() % importance.size() == 0);
    assert(std::ssize(bytes) == byte_count(type, std::ssize(values)));
    FitTask job{.target = target_of(type, effort),
                .values = values.data(),
                .blocks = std::ssize(values) / type_info(type).block_values,
                .importance = importance.data(),
                .row_length = std::ssize(importance),
                .bytes = bytes.data()};
    std::vector<float> costs;
    std::vector<float> spreads;
    if (!feedback.tiles.empty()) {
        assert(std::ssize(feedback.tiles) == panel_start(job.row_length / tile_side, feedback.span));
        for (int64_t column = 0; column < job.row_length; ++column) {
            const float left = feedback.tiles[panel_start(column / tile_side, feedback.span) +
                                              column % feedback.span * tile_side + column % tile_side];
            costs.push_back(importance[column] * std::clamp(left, 0.01F, 1.0F));
            spreads.push_back(std::sqrt(importance[column]));
        }
        job.importance = costs.data();
        job.feedback = feedback.tiles.data();
        job.span = feedback.span;
        job.spreads = spreads.data();
    }
    fastest_kernels().search(job);
}

}  // namespace taruca
