#pragma once

#include <cstddef>
#include <span>

#include "tensor/tensor_type.h"

namespace taruca {

inline constexpr std::array fitted_types{
    TensorType::q2_k, TensorType::q3_k, TensorType::iq4_xs, TensorType::mxfp4, TensorType::iq4_nl,
    TensorType::q4_0, TensorType::q4_k, TensorType::q4_1,   TensorType::q5_0,  TensorType::q5_k,
    TensorType::q5_1, TensorType::q6_k, TensorType::q8_0};

// Whether no value is NaN, or further from zero than `limit`.
bool all_within(float limit, std::span<const float> values);

// A wide search pays most where a few values matter far more than the rest.
enum class SearchEffort { brief, full };

// One matrix's share of Correlations::feedback(), or nothing.
struct Feedback {
    std::span<const float> tiles;
    int span = 0;
};

// Searches for the blocks with the least sum of importance * error^2. `values` are finite and make whole
// rows, and `importance` has a positive number for each value of a row. With feedback, later values of a row
// make up for the errors of earlier ones. A row's bits never depend on another row.
void fit_blocks(TensorType type, SearchEffort effort, std::span<const float> values,
                std::span<const float> importance, std::span<std::byte> bytes, const Feedback& feedback = {});

}  // namespace taruca
