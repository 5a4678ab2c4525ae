// GLM-5.3 Flash: several residual streams, Kimi's delta nets, and latent attention with no position embedding
// over the runs of positions that an indexer chooses.
#include <algorithm>

#include "models/architecture.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/indexer.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mtp.h"
#include "models/blocks/recurrent.h"
#include "models/blocks/streams.h"

namespace taruca::architectures::glm5_next {
namespace {

Branch mix_positions(const Scope& layer, const Residual& x) {
    const Input normed = rms_norm(layer, "attn_norm", x);
    if (lacks_attention(layer)) return channel_delta_net(layer, normed);
    return latent_attention(layer, normed, {.norm_epsilon = normed.norm->epsilon, .indexed = true});
}

Branch mix_channels(const Scope& layer, const Residual& x) {
    return feed_forward_or_experts(
        layer, rms_norm(layer, "ffn_norm", x),
        {.renormalize = false, .gating = gating::sigmoid, .activation = clamped_before_silu(layer)});
}

ValueId build(const Scope& model) {
    const Residual streams = spread_to_streams(model, embed(model));
    for (const Scope& layer : model.layers()) {
        add_to_balanced_streams(layer, "hc_attn", streams, std::bind_front(mix_positions, layer));
        add_to_balanced_streams(layer, "hc_ffn", streams, std::bind_front(mix_channels, layer));
    }
    // The head has one stream.
    return logits_with_mtp(model, mean_of_streams(model, streams), [](const Scope& block, const Residual& x) {
        x += mix_positions(block, x);
        x += mix_channels(block, x);
    });
}

void map_delta_sizes(const Mapping& model) {
    constexpr std::array known{"head_dim",         "num_heads",  "short_conv_kernel_size",
                               "full_attn_layers", "kda_layers", "gate_lower_bound",
                               "safe_gate"};
    const std::string group = "linear_attn_config.";
    for (const std::string_view key : model.keys_under("linear_attn_config")) {
        if (std::ranges::count(known, key) == 0) model.forbid(group + std::string(key));
    }
    // GGUF has one count for both kinds of layer.
    model.assume({{"linear_num_heads", 64}});
    model.allow_only(model.first_key({group + "num_heads", "linear_num_heads"}),
                     {model.size("num_attention_heads")});
    model.copy_size("kda.head_dim", {group + "head_dim", "linear_head_dim"}, {.fallback = 128});
    model.copy_size("ssm.conv_kernel", {group + "short_conv_kernel_size", "linear_conv_kernel_dim"},
                    {.fallback = 4});

    // A bound that is null stays off only if the group does not ask for a safe gate, as it does by default.
    const std::string own = group + "gate_lower_bound";
    const std::string key = model.config().contains(own) || model.is_null(own) ? own : "linear_lower_bound";
    const bool is_safe =
        model.config().flag(group + "safe_gate", !model.keys_under("linear_attn_config").empty());
    if (is_safe || !model.is_null(key))
        model.set("kda.gate_lower_bound", model.number(key, {.min = -1e6, .max = -1e-6, .fallback = -5}));
}

void map(const Mapping& model) {
    model.assume({{"rms_norm_eps", 1e-5},
                  {"routed_scaling_factor", 2.5},
                  {"norm_topk_prob", true},
                  {"n_shared_experts", 1},
                  {"first_k_dense_replace", 3},
                  {"q_lora_rank", 1536},
                  {"qk_rope_head_dim", 0},
                  {"qk_nope_head_dim", 256},
                  {"v_head_dim", 256},
                  {"index_n_heads", 32}});
    for (const char* key : {"mla_use_nope", "mhc"}) model.allow_only(key, {true});
    model.allow_only("qk_rope_head_dim", {0});
    model.allow_only("scoring_func", {"sigmoid"});
    model.allow_only("topk_method", {"noaux_tc"});
    model.copy_size("embedding_length", {"hidden_size"});
    model.copy_size("feed_forward_length", {"intermediate_size"}, {.fallback = 12288});
    model.copy_size("attention.head_count", {"num_attention_heads"});
    model.copy_size("context_length", {"max_position_embeddings"}, {.fallback = 1 << 20});
    const int layers = model.copy_size("block_count", {"num_hidden_layers"}, {.max = max_layers});
    map_frame(model, {});
    Settings::Integers recurrent =
        layers_of_type(model, "linear_attention", {.period = 4}, "indexed_attention");
    map_mtp_head(model);
    recurrent.resize(model.size_set("block_count"));

    map_latent_sizes(model);
    model.set("attention.value_length", model.size_set("attention.kv_lora_rank"));
    mark_recurrent_layers(model, recurrent);
    map_delta_sizes(model);
    map_balanced_stream_sizes(model);
    map_routing(model, gating::sigmoid);
    map_clamps(model);

    const Settings::Integers indexers = layers_with_indexers(model);
    map_indexer_sizes(model);
    model.set("attention.indexer.types", indexers);
    // Without the tail, the positions before the first whole run would have nothing to attend to.
    if (model.copy_size("attention.indexer.kpool", {"index_kpool"}, {.fallback = 16}) > 1)
        model.allow_only("index_kpool_always_select_tail", {true});
    model.set("attention.indexer.kpool_select_tail",
              model.config().flag("index_kpool_always_select_tail", true));
    model.set("attention.layer_norm_epsilon", 1e-6);  // of the indexer's keys

    for (const Mapping& layer : model.layers()) {
        const int index = layer.layer_index();
        if (index < layers) {
            for (const char* name : {"hc_attn_", "hc_ffn_"}) map_balanced_streams(layer, name, name);
        }
        recurrent[index] != 0 ? map_channel_delta_net(layer) : map_latent_attention(layer);
        if (recurrent[index] == 0 && (index >= layers || indexers[index] != 0)) {
            map_indexer(layer);
            for (const std::string part : {"gate", "ape"})
                layer.move("self_attn.indexer.index_kpool_compress_" + part,
                           "indexer_compressor_" + part + ".weight");
        }
        map_feed_forward_or_experts(layer, deepseek_experts);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"glm5-next", {"glm5_next", "glm5_next_text"}, build, map}};
}

}  // namespace taruca::architectures::glm5_next
