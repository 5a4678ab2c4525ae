#include "models/blocks/attention_residuals.h"

#include <fmt/format.h>

#include <cmath>

#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {

std::vector<ValueId> BlockStreams::sources(const Scope& scope) const {
    constexpr float epsilon = 1e-6F;  // whatever the other norms have
    std::vector<ValueId> all = finished;
    all.push_back(copy_of(scope, {current.value, Norm{scope.plan().width(current.value), epsilon}}));
    return all;
}

ValueId blend(const Scope& scope, const std::vector<ValueId>& sources, std::string_view queries, int index,
              int count) {
    Plan& plan = scope.plan();
    const int width = plan.width(sources.front());
    const Tensor& all = scope.tensor(queries);
    check_shape(all, std::vector<int64_t>{width, count});
    const ValueId output = plan.add_value(width);
    scope.append(Blend{sources, plan.vectors.add(slice_rows(reshaped(all, {width, count}), index, 1)),
                       1 / std::sqrt(static_cast<float>(width)), output});
    return output;
}

ValueId receive_message(const Scope& layer, std::string_view name, ValueId input, ValueId message) {
    const int width = layer.plan().width(input);
    const Norm norm = layer.unweighted_norm(width);
    const ValueId both = layer.plan().add_value(2 * width);
    layer.append(Combine{{input, norm}, both, {{0, 0, width}}});
    layer.append(Combine{{message, norm}, both, {{0, width, width}}});
    Project gates{{dense(layer, {both}, fmt::format("{}_down", name))}};
    const ValueId forget = add_projection(layer, gates, fmt::format("{}_forget", name), width);
    const ValueId gain = add_projection(layer, gates, fmt::format("{}_gain", name), width);
    layer.append(gates);
    const ValueId output = copy_of(layer, {input});
    layer.append(Combine{.input = {input},
                         .output = output,
                         .scale = -1,
                         .gate = Combine::Gate{forget, Function::tanh},
                         .accumulate = true});
    multiply_into(layer, {output, true}, {message}, gain, Function::tanh);
    return output;
}

}  // namespace taruca
