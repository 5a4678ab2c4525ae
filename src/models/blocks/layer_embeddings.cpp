#include "models/blocks/layer_embeddings.h"

#include <cmath>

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
