// ERNIE 4.5: Llama whose RoPE turns neighbours. The larger models have experts that are chosen with a bias,
// beside a shared one.

#include "models/architecture.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::ernie4_5 {
namespace {

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent);
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope});
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x), {.renormalize = true});
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

void map_common(const Mapping& model) {
    model.assume({{"rope_theta", 5e5},
                  {"rms_norm_eps", 1e-5},
                  {"max_position_embeddings", 131072},
                  {"tie_word_embeddings", true}});
    map_decoder(model);
    for (const Mapping& layer : model.layers()) map_attention(layer);
}

void map(const Mapping& model) {
    model.assume({{"num_key_value_heads", 2}, {"head_dim", 128}});
    map_common(model);
    for (const Mapping& layer : model.layers()) map_feed_forward(layer);
}

// One dense block, which ends with the model's own norm.
void map_head(const Mapping& model) {
    const int index = model.size_set("block_count");
    for (const auto& [from, to] : {Rename{"mtp_linear_proj.0", "eh_proj"},
                                   {"mtp_emb_norm.0", "enorm"},
                                   {"mtp_hidden_norm.0", "hnorm"}})
        model.rename(from, fmt::format("blk.{}.nextn.{}", index, to));
    model.locate_layer(index, "mtp_block.0.");
    map_norms(model.layer(index), {});
    map_attention(model.layer(index));
    map_feed_forward(model.layer(index));
    model.set("block_count", index + 1);
    model.set("nextn_predict_layers", 1);
    model.set(folder_only_head_key, true);
}

void map_with_experts(const Mapping& model) {
    model.assume({{"num_key_value_heads", 4}, {"num_experts_per_tok", model.size("moe_k", {.fallback = 6})}});
    model.allow_only("moe_norm_min", {1e-12});
    map_common(model);
    const int first =
        model.copy_size("leading_dense_block_count", {"moe_layer_start_index"}, {.min = 0, .fallback = 1});
    const int step = model.copy_size("interleave_moe_layer_step", {"moe_layer_interval"}, {.fallback = 1});
    const int last = model.size("moe_layer_end_index", {.min = -1, .fallback = -1});
    const int shared =
        model.copy_size("expert_shared_count", {"moe_num_shared_experts"}, {.min = 0, .fallback = 2});
    const int width = model.size("moe_intermediate_size");
    model.set("expert_shared_feed_forward_length", int64_t{shared} * width);
    for (const Mapping& layer : model.layers()) {
        const int index = layer.layer_index();
        if (index < first || (last != -1 && index > last) || (index + 1) % step != 0) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, width,
                        {.selection_bias = "moe_statics.e_score_correction_bias",
                         .shared = shared > 0 ? "shared_experts" : ""});
        }
    }
    if (model.has("mtp_linear_proj.0.weight")) map_head(model);
    model.ignore("mtp_");
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"ernie4_5", {"ernie4_5"}, build, map},
            {"ernie4_5-moe", {"ernie4_5_moe"}, build, map_with_experts}};
}

}  // namespace taruca::architectures::ernie4_5
