#pragma once

#include "backends/cuda/kernels/common.h"
#include "plan/activation.h"

// Activations and norms.
namespace taruca::cuda {

// It is off by up to |x| last places, which matters little in a sum with 1.
TARUCA_DEVICE float exponential(float x) {
    return power_of_two(x * 1.44269504F);
}

TARUCA_DEVICE float sigmoid(float x) {
    return reciprocal(1 + exponential(-x));
}

TARUCA_DEVICE float softplus(float x) {
    return larger(x, 0.0F) + log1pf(expf(-fabsf(x)));
}

TARUCA_DEVICE float soft_cap(float cap, float x) {
    return cap == 0 ? x : cap * tanhf(x / cap);
}

TARUCA_DEVICE float evaluate(int function, float x, float slope = 1) {
    switch (static_cast<Function>(function)) {
        case Function::identity:
            break;
        case Function::silu:
            return x * sigmoid(slope * x);
        case Function::gelu:
            return x / 2 * erfcf(x * -0.70710678F);
        case Function::gelu_tanh:
            return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
        case Function::relu:
            return larger(x, 0.0F);
        case Function::relu_squared:
            return larger(x, 0.0F) * larger(x, 0.0F);
        case Function::sigmoid:
            return sigmoid(x);
        case Function::tanh:
            return tanhf(x);
        case Function::softplus:
            return softplus(x);
        case Function::exponential:
            return expf(x);
    }
    return x;
}

// Every function's code would otherwise be in each kernel many times.
TARUCA_CALLED float call_function(int function, float x, float slope) {
    return evaluate(function, x, slope);
}

// Four of the commonest function overlap, with no branch between them.
TARUCA_DEVICE Quad evaluate(int function, Quad values, float slope = 1) {
    constexpr auto commonest = static_cast<int>(Function::silu);
    if (function == commonest) {
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) values[index] = evaluate(commonest, values[index], slope);
    } else {
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) values[index] = call_function(function, values[index], slope);
    }
    return values;
}

struct Moments {
    float mean = 0;
    float scale = 1;
};

TARUCA_DEVICE float mean_for(const NormArguments& norm, float sum) {
    return sum / static_cast<float>(norm.size);
}

TARUCA_DEVICE float scale_for(const NormArguments& norm, float sum_of_squares) {
    return reciprocal_root(sum_of_squares * reciprocal(static_cast<float>(norm.size)) + norm.epsilon);
}

// The sum of the first `count` values less `mean`, or of their squares.
template <bool squares, int sharers>
TARUCA_DEVICE float sum_of(Floats values, int count, float mean) {
    float sum = 0;
    TARUCA_UNROLL(4)
    for (int first = 4 * (thread() & (sharers - 1)); first < count; first += 4 * sharers) {
        const Quad quad = load_quad(values, first, count);
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const float value = first + index < count ? quad[index] - mean : 0;
            sum = fmaf(value, squares ? value : 1, sum);
        }
    }
    if constexpr (sharers == warp_size) {
        return over_lanes<Sum>(sum);
    } else {
        return over_block<Sum>(sum);
    }
}

// Every thread of a block of workgroup_size, or of a warp, must call it. Afterwards they may overwrite the
// values.
template <int sharers = workgroup_size>
TARUCA_DEVICE Moments moments_of(const NormArguments& norm, Floats values) {
    if (norm.size == 0) return {};
    const float mean = norm.centered != 0 ? mean_for(norm, sum_of<false, sharers>(values, norm.size, 0)) : 0;
    return {mean, scale_for(norm, sum_of<true, sharers>(values, norm.size, mean))};
}

TARUCA_DEVICE float normalized(const NormArguments& norm, Moments moments, float value, int column) {
    value = (value - moments.mean) * moments.scale;
    if (norm.weights != 0) value *= global(norm.weights)[column % norm.weight_count];
    if (norm.bias != 0) value += global(norm.bias)[column % norm.bias_count];
    return value;
}

}  // namespace taruca::cuda
