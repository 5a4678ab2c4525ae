#include "models/blocks/clipped_linear.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// Stands for an infinite bound, since an infinity in a file counts as damage.
constexpr float no_bound = std::numeric_limits<float>::max();

// x += relu(min - x), and then x -= relu(x - max), which leaves the bits of a value that lies between.
void clamp_in_place(const Scope& scope, ValueId value, const std::string& prefix) {
    const int width = scope.plan().width(value);
    std::optional<ValueId> ones;
    for (const auto& [suffix, sign] : {std::pair{"_min", 1.0F}, {"_max", -1.0F}}) {
        const Tensor& stored = scope.exact_tensor(prefix + suffix);
        check_shape(stored, std::array<int64_t, 1>{1});
        const float bound = read_floats(stored).front();
        if (std::abs(bound) >= no_bound) continue;
        if (!ones) ones = copy_of(scope, constant_rows(scope, value, filled_vector(scope, width, 1)));
        const ValueId excess = copy_of(scope, {*ones}, sign * bound);
        scope.append(Combine{.input = {value}, .output = excess, .scale = -sign, .accumulate = true});
        scope.append(Combine{.input = {*ones},
                             .output = value,
                             .scale = sign,
                             .gate = Combine::Gate{excess, Function::relu},
                             .accumulate = true});
    }
}

}  // namespace

bool is_clipped(const Scope& scope, std::string_view name) {
    return scope.has_exact_tensor(fmt::format("{}.input_min", name));
}

Branch clipped_linear(const Scope& scope, std::string_view name, const Input& input, int64_t outputs) {
    if (is_clipped(scope, name)) {
        return [=, result = clipped_dense(scope, name, input, outputs)](Destination to) {
            scope.append(Combine{.input = {result}, .output = to.value, .accumulate = to.accumulate});
        };
    }
    return [=, linear = scope.linear(name, scope.plan().width(input.value), outputs)](Destination to) {
        scope.append(Project{input, {{linear, to.value, to.accumulate}}});
    };
}

ValueId clipped_dense(const Scope& scope, std::string_view name, const Input& input, int64_t outputs) {
    const Linear linear = scope.linear(name, scope.plan().width(input.value), outputs);
    if (!is_clipped(scope, name)) return project(scope, input, linear);
    const ValueId clamped_input = copy_of(scope, input);
    clamp_in_place(scope, clamped_input, fmt::format("{}.input", name));
    const ValueId result = project(scope, {clamped_input}, linear);
    clamp_in_place(scope, result, fmt::format("{}.output", name));
    return result;
}

void map_clipped_linear(const Mapping& scope, std::string_view from, std::string_view to) {
    scope.rename(fmt::format("{}.linear", from), to);
    if (!scope.has(fmt::format("{}.input_min", from))) return;
    const auto finite = [](const Tensor& stored) {
        return map_values(stored, [](float value) { return std::clamp(value, -no_bound, no_bound); });
    };
    for (const char* bound : {"input_min", "input_max", "output_min", "output_max"})
        scope.move(fmt::format("{}.{}", from, bound), fmt::format("{}.{}", to, bound), finite);
}

}  // namespace taruca
