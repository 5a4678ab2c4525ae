#include "models/blocks/row_arithmetic.h"

namespace taruca {

VectorId filled_vector(const Scope& scope, int width, float value) {
    return scope.plan().vectors.add(tensor_from_floats("constant", {width}, std::vector(width, value)));
}

// A norm whose weights are zero leaves its bias.
Input constant_rows(const Scope& scope, ValueId like, VectorId vector) {
    const int width = scope.plan().width(like);
    return {like, Norm{width, 1, filled_vector(scope, width, 0), vector}};
}

void multiply_into(const Scope& scope, Destination output, const Input& value, ValueId gate,
                   Function function) {
    scope.append(Combine{.input = value,
                         .output = output.value,
                         .gate = Combine::Gate{gate, function},
                         .accumulate = output.accumulate});
}

ValueId copy_of(const Scope& scope, const Input& input, float scale) {
    const ValueId copy = scope.plan().add_value(scope.plan().width(input.value));
    scope.append(Combine{.input = input, .output = copy, .scale = scale});
    return copy;
}

ValueId function_of(const Scope& scope, ValueId value, Function function) {
    const int width = scope.plan().width(value);
    const ValueId result = scope.plan().add_value(width);
    multiply_into(scope, {result, false}, constant_rows(scope, value, filled_vector(scope, width, 1)), value,
                  function);
    return result;
}

ValueId gated_dense(const Scope& scope, const Input& input, const std::string& prefix) {
    const int width = scope.plan().width(input.value);
    const int64_t hidden = scope.tensor(prefix + "down").row_length();
    const GatedProject gated{.input = input,
                             .gate = scope.linear(prefix + "gate", width, hidden),
                             .up = scope.linear(prefix + "up", width, hidden),
                             .output = scope.plan().add_value(hidden)};
    scope.append(gated);
    return project(scope, {gated.output}, scope.linear(prefix + "down", hidden, width));
}

Input standardized(const Scope& scope, ValueId value, bool centered) {
    return {value, Norm{.size = scope.plan().width(value), .epsilon = 1e-30F, .centered = centered}};
}

// It is the mean of the value times its standard form.
ValueId deviation_of(const Scope& scope, const Input& standard, float scale, float limit) {
    Plan& plan = scope.plan();
    const int width = plan.width(standard.value);
    const ValueId products = plan.add_value(width);
    multiply_into(scope, {products, false}, standard, standard.value);
    const std::vector<float> shares(width, scale / width);
    const ValueId deviation = plan.add_value(1);
    scope.append(GatedProject{.input = {products},
                              .gate = {plan.matrices.add(tensor_from_floats("mean", {width, 1}, shares))},
                              .output = deviation,
                              .activation = {.function = Function::identity, .result_limit = limit}});
    return deviation;
}

}  // namespace taruca
