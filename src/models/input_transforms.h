#pragma once

#include "models/network.h"

// Some weights are stored for an input that has been reordered or rotated.
namespace taruca {

// The tensor beside a weight in activation order: [inputs, matrices], the input that each column takes.
inline std::string input_order_name(const std::string& weight) {
    return weight.substr(0, weight.rfind('.')) + ".input_order";
}

// Its values are checked as they are read.
Tensor checked_input_order(const Tensor& order, const Tensor& weight);

// Gives every operation that uses such a weight its InputTransform. The plan must be complete.
void add_input_transforms(Network& network);

}  // namespace taruca
