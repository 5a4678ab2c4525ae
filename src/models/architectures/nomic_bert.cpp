// Nomic Embed: BERT with RoPE, a gated feed-forward block and no biases. The second version has
// biases, GELU with no gate, and experts in every other layer.

#include "models/architecture.h"
#include "models/blocks/post_norm_encoder.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::nomic_bert {
namespace {

ValueId build(const Scope& model) {
    return post_norm_encoder(model, {.rope = rotary_embedding(model, Rope::Pairing::half)}, {});
}

ValueId build_with_experts(const Scope& model) {
    return post_norm_encoder(model, {.rope = rotary_embedding(model, Rope::Pairing::half)},
                             {.activation = {Function::gelu}, .gated = false});
}

bool has_experts(const Settings& config) {
    return config.integer("moe_every_n_layers", 0) != 0;
}

// Both matrices have a row for each hidden value of each expert.
void map_packed_experts(const Mapping& layer) {
    const int hidden_width = layer.size_set("feed_forward_length");
    const std::vector<int64_t> shape{layer.size_set("embedding_length"), hidden_width,
                                     map_expert_counts(layer, hidden_width)};
    layer.rename("mlp.router.layer", "ffn_gate_inp");
    layer.put("ffn_up_exps.weight", reshaped(layer.take("mlp.experts.mlp.w1"), shape));
    layer.put("ffn_down_exps.weight", transposed(reshaped(layer.take("mlp.experts.mlp.w2"), shape)));
    map_experts_bias(layer, "mlp.experts.bias");
}

// Nomic's own code has GPT-2's keys, and more options than transformers.
void require_the_published_form(const Mapping& model) {
    for (const char* key : {"causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"})
        model.allow_only(key, {false});
    if (has_experts(model.config())) {
        model.allow_only("activation_function", {"gelu"});
        model.allow_only("moe_normalize_expert_weights", {false});
        model.allow_only("expert_choice_router", {false});
        model.allow_only("num_shared_experts", {0});
        model.allow_only("ffn_div", {1});
    } else {
        model.allow_only("activation_function", {"swiglu"});
        model.allow_only("hidden_act", {"silu", "swish"});
    }
    model.allow_only("rotary_emb_fraction", {1});
    model.forbid("rotary_emb_scale_base");
}

void map(const Mapping& model) {
    const int period =
        has_experts(model.config()) ? model.copy_size("moe_every_n_layers", {"moe_every_n_layers"}) : 0;
    require_the_published_form(model);
    const int width = model.copy_size("embedding_length", {"hidden_size", "n_embd"});
    const int heads =
        model.copy_size("attention.head_count", {"num_attention_heads", "n_head"}, {.max = width});
    for (const char* key : {"attention.key_length", "attention.value_length"})
        model.copy_size(key, {"head_dim"}, {.max = max_head_size, .fallback = width / heads});
    model.copy_size("block_count", {"num_hidden_layers", "n_layer"}, {.max = max_layers});
    model.copy_size("feed_forward_length", {"intermediate_size", "n_inner"});
    model.copy_size("context_length", {"max_trained_positions", "max_position_embeddings"},
                    {.fallback = 2048});
    model.set("attention.layer_norm_epsilon",
              model.number(model.first_key({"layer_norm_eps", "layer_norm_epsilon"}),
                           {.min = 0, .max = 1, .fallback = 1e-12}));
    model.assume({{"rope_theta", model.config().number("rotary_emb_base", 1000)}});
    map_rope(model);

    model.rename("embeddings.word_embeddings", "token_embd");
    model.rename("embeddings.token_type_embeddings", "token_types");
    model.rename("emb_ln", "token_embd_norm");
    for (const Mapping& layer : model.layers()) {
        model.locate_layer(layer.layer_index(), fmt::format("encoder.layers.{}.", layer.layer_index()));
        layer.rename("attn.Wqkv", "attn_qkv");
        layer.rename("attn.out_proj", "attn_output");
        layer.rename("norm1", "attn_output_norm");
        if (period == 0) {
            map_feed_forward(layer, {.gate = "fc12", .up = "fc11", .down = "fc2"});
        } else if (layer.layer_index() % period == 1) {
            map_packed_experts(layer);
        } else {
            map_feed_forward(layer, {.gate = "", .up = "fc1", .down = "fc2"});
        }
        layer.rename("norm2", "layer_output_norm");
    }
    for (const char* head : {"pooler.", "cls."}) model.ignore(head);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"nomic-bert", {"nomic_bert"}, build, map, true},
            {"nomic-bert-moe", {"nomic_bert"}, build_with_experts, map, true, has_experts}};
}

}  // namespace taruca::architectures::nomic_bert
