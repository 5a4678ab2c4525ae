// Vulkan promises little of its own logarithm near 1, and nothing of tanh far from 0.

float sigmoid(float x) {
    precise float result = 1 / (1 + exp(min(-x, 80)));
    return result;
}

float stable_tanh(float x) {
    const float square = x * x;
    precise float near_zero = x * (1 + square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315))));
    return square < 0.04 ? near_zero : 2 * sigmoid(2 * x) - 1;
}

// ln(1 + t) is twice the inverse tanh of t / (2 + t), which is at most a third here.
float softplus(float x) {
    const float t = exp(-abs(x));
    const float z = t / (2 + t);
    float series = 0;
    [[unroll]] for (int power = 13; power > 0; power -= 2)
        series = series * z * z + 1.0 / power;
    precise float result = max(x, 0) + 2 * z * series;
    return result;
}

// Abramowitz and Stegun's 7.1.26, for x >= 0, to within 1.5e-7.
float complementary_error(float x) {
    const float t = 1 / (1 + 0.3275911 * x);
    precise float result =
        exp(-x * x) * t *
        (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return result;
}

// The cases are plan/activation.h's Function.
float evaluate(int function, float x, float slope) {
    precise float result = x;
    switch (function) {
        case 1: result = x * sigmoid(slope * x); break;
        case 2: {
            const float tail = complementary_error(abs(x) * 0.70710678) / 2;
            result = x * (x < 0 ? tail : 1 - tail);
            break;
        }
        case 3: result = x * sigmoid(1.59576912 * (x + 0.044715 * x * x * x)); break;
        case 4: result = max(x, 0); break;
        case 5: result = max(x, 0) * max(x, 0); break;
        case 6: result = sigmoid(x); break;
        case 7: result = stable_tanh(x); break;
        case 8: result = softplus(x); break;
        case 9: result = exp(x); break;
    }
    return result;
}

float soft_cap(float cap, float x) {
    return cap == 0 ? x : cap * stable_tanh(x / cap);
}

// Rounded as a CPU does it, but for rare near ties. A GPU's own quotient may be two places off, which would
// make it round a cache differently. Halves of 12 bits multiply exactly, so the remainder needs no true fma.
float divide(float dividend, float divisor) {
    precise float rough = dividend / divisor;
    precise vec2 high = uintBitsToFloat(floatBitsToUint(vec2(rough, divisor)) & 0xFFFFF000u);
    precise vec2 low = vec2(rough, divisor) - high;
    precise float rest = dividend - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    precise float result = rough + rest / divisor;
    return isinf(rough) ? rough : result;
}
