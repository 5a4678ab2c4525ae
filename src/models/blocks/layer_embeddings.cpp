#include "models/blocks/layer_embeddings.h"

#include <cmath>

#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {

ValueId embed_for_layers(const Scope& model, const Residual& stream) {
    const int width = model.size("embedding_length_per_layer_input");
    const int stream_width = model.plan().width(stream.value);
    const int64_t total = width * std::ssize(model.layers());
    const ValueId all =
        project(model, {stream.value}, model.linear("per_layer_model_proj", stream_width, total));
    Norm norm = model.norm("per_layer_proj_norm", width);
    norm.epsilon *= stream_width;  // the same as dividing its input by the root of this
    model.append(Combine{.input = {all, norm}, .output = all, .scale = std::sqrt(0.5F)});
    const MatrixId table =
        model.matrix("per_layer_token_embd", {total, model.tensor("token_embd").row_count()});
    model.append(Embed{.table = table, .output = all, .scale = std::sqrt(0.5F * width), .accumulate = true});
    return all;
}

void pad_given_rows(const Scope& model, ValueId all) {
    const Tensor& table = model.tensor("per_layer_token_embd");
    const float scale = std::sqrt(0.5F * model.size("embedding_length_per_layer_input"));
    Plan& plan = model.plan();
    const VectorId padding =
        plan.vectors.add(map_values(slice_rows(table, 0, 1), [=](float value) { return scale * value; }));
    const Tensor ones = computed_tensor("ones", {1, table.row_count()}, [](int64_t, std::span<float> values) {
        std::ranges::fill(values, 1);
    });
    const ValueId is_given = plan.add_value(1);
    model.append(Embed{.table = plan.matrices.add(ones), .output = is_given, .scale = -1});
    model.append(Combine{.input = constant_rows(model, is_given, filled_vector(model, 1, 1)),
                         .output = is_given,
                         .accumulate = true});
    multiply_into(model, {all, true}, constant_rows(model, all, padding), is_given);
}

Branch layer_embedding(const Scope& layer, ValueId input, ValueId all) {
    const int width = layer.size("embedding_length_per_layer_input");
    const ValueId gate = project(layer, {input}, layer.linear("inp_gate", layer.plan().width(input), width));
    const ValueId gated = layer.plan().add_value(width);
    layer.append(
        Combine{.input = {all},
                .output = gated,
                .columns = Combine::Columns{.from = layer.layer_index() * width, .to = 0, .count = width},
                .gate = Combine::Gate{gate, Function::gelu_tanh}});
    return normed(layer, "post_norm", project_to_stream(layer, "proj", gated));
}

void map_layer_embeddings(const Mapping& model, const Mapping::Transform& table) {
    model.rename("embed_tokens_per_layer", "per_layer_token_embd", table);
    model.rename("per_layer_model_projection", "per_layer_model_proj");
    model.rename("per_layer_projection_norm", "per_layer_proj_norm");
    for (const Mapping& layer : model.layers()) {
        layer.rename("per_layer_input_gate", "inp_gate");
        layer.rename("per_layer_projection", "proj");
        layer.rename("post_per_layer_input_norm", "post_norm");
    }
}

}  // namespace taruca
