#pragma once

#include <limits>

namespace taruca {

enum class Function {
    identity,
    silu,       // x * sigmoid(slope * x)
    gelu,       // the exact form, with erf
    gelu_tanh,  // the approximation
    relu,
    relu_squared,
    sigmoid,
    tanh,
    softplus,
    exponential,
};

// min(function(min(gate, gate_limit)), result_limit) * (clamp(up, -up_limit, up_limit) + up_offset),
// or without an `up` just the first factor. Soft caps, cap * tanh(x / cap), come after the limits.
struct Activation {
    static constexpr float unlimited = std::numeric_limits<float>::infinity();

    Function function = Function::silu;
    float slope = 1;
    float gate_limit = unlimited;
    float result_limit = unlimited;
    float up_limit = unlimited;
    float up_offset = 0;
    float gate_soft_cap = 0;  // if not 0, the function's result is multiplied by the capped gate
    float up_soft_cap = 0;    // if not 0

    void fields(auto visit) {
        visit(function, slope, gate_limit, result_limit, up_limit, up_offset, gate_soft_cap, up_soft_cap);
    }
};

}  // namespace taruca
