#include "backends/reference/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace taruca::reference {

double dot(std::span<const float> left, std::span<const float> right) {
    double sum = 0;
    for (size_t index = 0; index < left.size(); ++index) sum += double{left[index]} * right[index];
    return sum;
}

void softmax(std::span<double> scores) {
    const double largest = std::ranges::max(scores);
    for (double& score : scores) score = std::exp(score - largest);
    const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
    for (double& score : scores) score /= sum;
}

double evaluate(Function function, double x) {
    switch (function) {
        case Function::identity:
            break;
        case Function::silu:
            return x / (1 + std::exp(-x));
        case Function::gelu:
            return x / 2 * std::erfc(-x / std::numbers::sqrt2);
        case Function::gelu_tanh:
            return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
        case Function::relu:
            return std::max(x, 0.0);
        case Function::relu_squared:
            return std::pow(std::max(x, 0.0), 2);
        case Function::sigmoid:
            return 1 / (1 + std::exp(-x));
        case Function::tanh:
            return std::tanh(x);
        case Function::softplus:
            return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
        case Function::exponential:
            return std::exp(x);
    }
    return x;
}

double activate(const Activation& activation, double gate, std::optional<double> up) {
    gate = std::min<double>(gate, activation.gate_limit);
    double result = activation.function == Function::silu
                        ? gate * evaluate(Function::sigmoid, activation.slope * gate)
                        : evaluate(activation.function, gate);
    result = std::min<double>(result, activation.result_limit);
    if (activation.gate_soft_cap != 0) result *= soft_cap(activation.gate_soft_cap, gate);
    if (!up) return result;
    const double limited = std::clamp<double>(*up, -activation.up_limit, activation.up_limit);
    return result * (soft_cap(activation.up_soft_cap, limited) + activation.up_offset);
}

double soft_cap(double cap, double x) {
    return cap == 0 ? x : cap * std::tanh(x / cap);
}

void rotate(const Rope& rope, const Row& row, std::span<float> head) {
    const size_t pairs = rope.frequencies.size();
    const bool adjacent = rope.pairing == Rope::Pairing::adjacent;
    for (size_t pair = 0; pair < pairs; ++pair) {
        const double angle = rope.angle(row, pair);
        float& first = head[rope.first + (adjacent ? 2 * pair : pair)];
        float& second = head[rope.first + (adjacent ? 2 * pair + 1 : pair + pairs)];
        const double turned_first = first * std::cos(angle) - second * std::sin(angle);
        const double turned_second = first * std::sin(angle) + second * std::cos(angle);
        first = turned_first * rope.magnitude;
        second = turned_second * rope.magnitude;
    }
}

}  // namespace taruca::reference
