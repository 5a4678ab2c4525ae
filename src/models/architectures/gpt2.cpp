// GPT-2 and StarCoder: a learned embedding for each position, LayerNorm, and GELU with no gate.

#include <cmath>

#include "models/architecture.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::gpt2 {
namespace {

ValueId build(const Scope& model) {
    const Activation gelu{model.flag("taruca.exact_gelu", false) ? Function::gelu : Function::gelu_tanh};
    Residual x = embed(model);
    add_learned_positions(model, x);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, layer_norm(layer, "attn_norm", x), {});
        x += feed_forward(layer, layer_norm(layer, "ffn_norm", x), {.activation = gelu, .gated = false});
    }
    return logits(model, layer_norm(model, "output_norm", x));
}

// GPT-2's matrices have their inputs first.
Tensor turn_matrix(const Tensor& tensor) {
    return tensor.shape.size() == 1 ? tensor : transposed(tensor);
}

void map(const Mapping& model) {
    const Settings& config = model.config();
    model.allow_only("add_cross_attention", {false});
    model.assume({{"layer_norm_epsilon", 1e-5}, {"tie_word_embeddings", true}});
    const int width = model.copy_size("embedding_length", {"hidden_size", "n_embd"});
    const int heads =
        model.copy_size("attention.head_count", {"num_attention_heads", "n_head"}, {.max = width});
    model.copy_size("block_count", {"num_hidden_layers", "n_layer"}, {.max = max_layers});
    model.copy_size("context_length", {"max_position_embeddings", "n_positions"}, {.fallback = 1024});
    model.copy_size("feed_forward_length", {"n_inner"}, {.fallback = 4 * width});
    const bool is_starcoder = config.text("model_type") == "gpt_bigcode";
    const Mapping::Transform turn = is_starcoder ? Mapping::Transform() : turn_matrix;
    if (is_starcoder) {
        model.allow_only("multi_query", {true});
        model.set("attention.head_count_kv", 1);
    }
    if (model.holds("activation_function", {"gelu"})) model.set("taruca.exact_gelu", true);
    map_frame(model, {.activation_key = "activation_function",
                      .activations = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"},
                      .epsilon_key = "layer_norm_epsilon",
                      .layer_norm = true,
                      .embedding = "wte",
                      .output_norm = {"ln_f", "output_norm"},
                      .norms = {{"ln_1", "attn_norm"}, {"ln_2", "ffn_norm"}}});
    model.rename("wpe", "position_embd");

    const double scale = config.flag("scale_attn_weights", true) ? std::sqrt(1.0 * heads / width) : 1;
    const bool by_depth = !is_starcoder && config.flag("scale_attn_by_inverse_layer_idx", false);
    Settings::Numbers scales;
    for (const Mapping& layer : model.layers()) {
        scales.push_back(by_depth ? scale / (layer.layer_index() + 1) : scale);
        layer.rename("attn.c_attn", "attn_qkv", turn);
        layer.rename("attn.c_proj", "attn_output", turn);
        layer.rename("mlp.c_fc", "ffn_up", turn);
        layer.rename("mlp.c_proj", "ffn_down", turn);
        for (const char* mask : {"attn.bias", "attn.masked_bias"}) layer.ignore(mask);
    }
    model.set("attention.scale", scales);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gpt2", {"gpt2", "gpt-sw3"}, build, map}, {"starcoder", {"gpt_bigcode"}, build, map}};
}

}  // namespace taruca::architectures::gpt2
