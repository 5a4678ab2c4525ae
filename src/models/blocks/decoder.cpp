#include "models/blocks/decoder.h"

#include "models/blocks/rope.h"

namespace taruca {
namespace {

int64_t vocabulary_size(const Scope& model) {
    const Tensor& table = model.tensor("token_embd");
    return table.shape.size() > 1 ? table.shape[1] : 1;
}

void map_sizes(const Mapping& model, const ConfigDefaults& defaults) {
    const int width = model.size("hidden_size");
    const int heads = model.size("num_attention_heads");
    const int head_size = model.size(
        "head_dim", {.most = most_head_size, .fallback = defaults.head_size.value_or(width / heads)});
    model.set("block_count", model.size("num_hidden_layers", {.most = most_layers}));
    model.set("context_length", model.size("max_position_embeddings", {.fallback = 2048}));
    model.set("embedding_length", width);
    model.set("feed_forward_length", model.size("intermediate_size"));
    model.set("attention.head_count", heads);
    model.set("attention.head_count_kv", model.size("num_key_value_heads", {.fallback = heads}));
    model.set("attention.key_length", head_size);
    model.set("attention.value_length", head_size);
    model.set("attention.layer_norm_rms_epsilon",
              model.number("rms_norm_eps", {.least = 0, .most = 1, .fallback = defaults.epsilon}));
}

}  // namespace

Residual embed(const Scope& model) {
    const int width = model.size("embedding_length");
    const MatrixId table = model.matrix("token_embd", {width, vocabulary_size(model)});
    const ValueId stream = model.plan().add_value(width);
    model.append(Embed{.table = table, .output = stream, .given_offset = 0});
    return {stream};
}

Input rms_norm(const Scope& scope, std::string_view name, const Residual& stream) {
    return {stream.value, scope.norm(name, scope.plan().width(stream.value))};
}

ValueId project(const Scope& scope, const Input& input, const Linear& linear) {
    const ValueId output = scope.plan().add_value(scope.plan().matrices[linear.matrix].shape[1]);
    scope.append(Project{input, {{linear, output}}});
    return output;
}

Branch project_to_stream(const Scope& scope, std::string_view name, ValueId input) {
    const Linear linear = scope.linear(name, scope.plan().width(input), scope.size("embedding_length"));
    return [=](ValueId stream) {
        scope.append(Project{{input}, {{.linear = linear, .output = stream, .accumulate = true}}});
    };
}

ValueId logits(const Scope& model, const Input& input) {
    const std::string_view name = model.has_tensor("output") ? "output" : "token_embd";
    return project(model, input, model.linear(name, model.plan().width(input.value), vocabulary_size(model)));
}

void map_decoder(const Mapping& model, const ConfigDefaults& defaults) {
    model.allow_only("hidden_act", {"silu", "swish"});
    model.allow_only("is_causal", {true});
    model.forbid("per_layer_config");
    map_sizes(model, defaults);
    map_rope(model, defaults.rope_base);

    model.rename("embed_tokens", "token_embd");
    model.rename("norm", "output_norm");
    // As in transformers, an output matrix that is stored wins over a tie.
    if (model.has("lm_head.weight") || !model.config().flag("tie_word_embeddings", false)) {
        model.rename("lm_head", "output");
    }
    for (const Mapping& layer : model.layers()) {
        layer.rename("input_layernorm", "attn_norm");
        layer.rename("post_attention_layernorm", "ffn_norm");
    }
}

}  // namespace taruca
