#pragma once

#include "backends/cpu/kernels/arithmetic.h"

// Functions of one value, each within about 3 parts in 10^7 of its result or of 1. NaN stays NaN.
namespace taruca::cpu::TARUCA_ISA {

TARUCA_INLINE Floats absolute(Floats x) {
    return as<Floats>(as<Words>(x) & 0x7FFFFFFF);
}

TARUCA_INLINE Floats bounded_exponential(Floats x) {
    return exponential(smaller(broadcast(88), x));
}

// numerator * sigmoid(x)
TARUCA_INLINE Floats times_sigmoid(Floats numerator, Floats x) {
    return numerator / (1.0F + bounded_exponential(-x));
}

// The coefficients go from the highest power down.
template <class... Coefficients>
TARUCA_INLINE Floats polynomial(Floats x, float highest, Coefficients... others) {
    Floats sum = broadcast(highest);
    ((sum = multiply_add(sum, x, broadcast(others))), ...);
    return sum;
}

// Near 0 the exponential form would lose digits, which a soft cap then multiplies.
TARUCA_INLINE Floats hyperbolic_tangent(Floats x) {
    const Floats series = x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
    return absolute(x) < 0.3F ? series : times_sigmoid(broadcast(2), x + x) - 1.0F;
}

// The normal distribution's integral up to x, by formula 7.1.26 of Abramowitz and Stegun.
TARUCA_INLINE Floats normal_integral(Floats x) {
    const Floats z = absolute(x) * 0.70710678F;
    const Floats t = 1.0F / multiply_add(z, broadcast(0.3275911F), broadcast(1));
    const Floats tail = 0.5F * t * exponential(-z * z) *
                        polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
    return x < 0.0F ? tail : 1.0F - tail;
}

// max(x, 0) + ln(1 + e), with e = exp(-|x|). The logarithm is 2 atanh(s), for s = e / (2 + e) <= 1/3.
TARUCA_INLINE Floats softplus(Floats x) {
    const Floats e = exponential(-absolute(x));
    const Floats s = e / (2.0F + e);
    const Floats series =
        polynomial(s * s, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
    return multiply_add(s, series, larger(Floats{}, x));
}

TARUCA_INLINE Floats evaluate(Function function, float slope, Floats x) {
    switch (function) {
        case Function::identity:
            break;
        case Function::silu:
            return times_sigmoid(x, x * slope);
        case Function::gelu:
            return x * normal_integral(x);
        case Function::gelu_tanh:  // (1 + tanh(y)) / 2 = sigmoid(2y)
            return times_sigmoid(x, x * polynomial(x * x, 0.0713548163F, 1.59576912F));
        case Function::relu:
            return larger(Floats{}, x);
        case Function::relu_squared:
            return larger(Floats{}, x) * larger(Floats{}, x);
        case Function::sigmoid:
            return times_sigmoid(broadcast(1), x);
        case Function::tanh:
            return hyperbolic_tangent(x);
        case Function::softplus:
            return softplus(x);
        case Function::exponential:
            return bounded_exponential(x);
    }
    return x;
}

TARUCA_INLINE Floats capped(Floats x, float cap) {
    return hyperbolic_tangent(x / cap) * cap;
}

inline void activate(const Activation& given, const float* gates, const float* ups, int count,
                     float* output) {
    const Activation activation = given;
    const Floats up_limit = broadcast(activation.up_limit);
    for (int first = 0; first < count; first += lanes) {
        const int left = count - first;
        const Floats gate = smaller(broadcast(activation.gate_limit), load_some(gates + first, left));
        Floats result = smaller(broadcast(activation.result_limit),
                                evaluate(activation.function, activation.slope, gate));
        if (activation.gate_soft_cap != 0) result *= capped(gate, activation.gate_soft_cap);
        if (ups != nullptr) {
            const Floats up = smaller(up_limit, larger(-up_limit, load_some(ups + first, left)));
            result *= (activation.up_soft_cap != 0 ? capped(up, activation.up_soft_cap) : up) +
                      activation.up_offset;
        }
        store_some(output + first, left, result);
    }
}

inline void soft_cap(float* values, float cap, int count) {
    for (int first = 0; first < count; first += lanes) {
        const int left = count - first;
        store_some(values + first, left, capped(load_some(values + first, left), cap));
    }
}

}  // namespace taruca::cpu::TARUCA_ISA
