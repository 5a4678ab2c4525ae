// DeepSeek V3.2 and GLM-5: DeepSeek V3, with an indexer that chooses the positions to attend to.
#include "models/architecture.h"
#include "models/blocks/indexer.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mtp.h"

namespace taruca::architectures::deepseek32 {
namespace {

template <Rope::Pairing indexer_pairing>
ValueId build(const Scope& model) {
    LatentOptions options = latent_positions(model);
    Rope rope = model.plan().ropes[*options.rope];
    rope.pairing = indexer_pairing;
    rope.first = 0;
    options.indexed = true;
    options.indexer_rope = model.plan().ropes.add(rope);
    const auto build_layer = [=](const Scope& layer, const Residual& x) {
        x += latent_attention(layer, rms_norm(layer, "attn_norm", x), options);
        x += feed_forward_or_experts(layer, rms_norm(layer, "ffn_norm", x),
                                     {.renormalize = false, .gating = gating::sigmoid});
    };
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) build_layer(layer, x);
    return logits_with_mtp(model, x, build_layer);
}

// The first files of GLM-5.2 do not say which layers share. Only its longer context tells it from GLM-5.
ValueId build_glm(const Scope& model) {
    if (model.size("context_length") >= 1 << 20) {
        Settings::Integers own(model.layers().size());
        for (size_t layer = 0; layer < own.size(); ++layer) own[layer] = layer < 2 || layer % 4 == 2 ? 1 : 0;
        model.assume({{"attention.indexer.types", own}});
    }
    return build<Rope::Pairing::adjacent>(model);
}

void map_layers(const Mapping& model, const Settings::Integers& indexers) {
    model.assume({{"first_k_dense_replace", 3},
                  {"routed_scaling_factor", 2.5},
                  {"norm_topk_prob", true},
                  {"n_shared_experts", 1},
                  {"qk_rope_head_dim", 64}});
    model.allow_only("rope_interleave", {true});
    model.allow_only("moe_layer_freq", {1});
    model.allow_only("scoring_func", {"sigmoid"});
    model.allow_only("topk_method", {"noaux_tc"});
    map_decoder(model, {.rope = {.head_size = model.size("qk_rope_head_dim", {.max = max_head_size})}});
    layers_of_type(model, "indexed_attention", {});  // for its error
    map_mtp_head(model);
    map_latent_sizes(model);
    model.set("attention.value_length", model.size_set("attention.kv_lora_rank"));
    map_latent_positions(model);
    map_indexer_sizes(model);
    map_routing(model, gating::sigmoid);
    for (const Mapping& layer : model.layers()) {
        map_latent_attention(layer);
        if (layer.layer_index() >= std::ssize(indexers) || indexers[layer.layer_index()] != 0)
            map_indexer(layer);
        map_feed_forward_or_experts(layer, deepseek_experts);
    }
}

void map(const Mapping& model) {
    model.assume({{"n_group", 8},
                  {"topk_group", 4},
                  {"q_lora_rank", 1536},
                  {"index_n_heads", 64},
                  {"max_position_embeddings", 163840}});
    model.allow_only("indexer_rope_interleave", {false});
    map_layers(model, {});
}

void map_glm(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5},
                  {"n_group", 1},
                  {"topk_group", 1},
                  {"q_lora_rank", 2048},
                  {"qk_nope_head_dim", 192},
                  {"v_head_dim", 256},
                  {"index_n_heads", 32},
                  {"max_position_embeddings", 202752}});
    model.allow_only("indexer_rope_interleave", {true});
    const Settings::Integers indexers = layers_with_indexers(model);
    model.set("attention.indexer.types", indexers);
    map_layers(model, indexers);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"deepseek32", {"deepseek_v32"}, build<Rope::Pairing::half>, map},
            {"glm-dsa", {"glm_moe_dsa"}, build_glm, map_glm}};
}

}  // namespace taruca::architectures::deepseek32
