// Qwen3.8-Flash-Next and Qwen4: Qwen3.5 with gated residual streams in place of its norms, attention over the
// runs of positions that an indexer chooses, and perhaps a table of n-grams.
#include "models/architecture.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/indexer.h"
#include "models/blocks/mtp.h"
#include "models/blocks/ngram_memory.h"
#include "models/blocks/streams.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::qwen4exp {
namespace {

constexpr const char* silu_key = "taruca.silu_output_gate";

bool is_recurrent(const Scope& layer) {
    if (layer.has_tensor("nextn.eh_proj")) return false;
    const char* list = "attention.recurrent_layers";
    return follows_pattern(layer, layer.has_setting(list) ? list : "full_attention_interval");
}

Branch mix_positions(const Scope& layer, RopeId rope, const Residual& x) {
    if (is_recurrent(layer))
        return gated_delta_net(layer, {x.value}, HeadOrder::tiled,
                               layer.flag(silu_key, false) ? Function::silu : Function::sigmoid);
    AttentionOptions options{
        .rope = rope, .qk_norm = QkNorm::each_head, .gate = AttentionGate::beside_queries};
    if (const int run = layer.size("attention.compress_ratios", {.min = 0, .max = max_run, .fallback = 0});
        run != 0)
        options.selection = select_runs(layer, {x.value}, rope, run);
    return attention(layer, {x.value}, options);
}

ValueId build(const Scope& model) {
    model.assume({{"full_attention_interval", 4}});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half, {.interleaved_axes = true});
    const auto build_layer = [=](const Scope& layer, const Residual& streams) {
        add_to_gated_streams(layer, "hc_attn", streams, std::bind_front(mix_positions, layer, rope));
        add_to_gated_streams(layer, "hc_ffn", streams, [&](const Residual& x) {
            return feed_forward_or_experts(layer, {x.value}, {.renormalize = true});
        });
    };
    const std::optional<ValueId> ngrams = embed_ngrams(model);
    const Residual streams = spread_to_streams(model, embed(model));
    for (const Scope& layer : model.layers()) {
        add_ngram_memory(layer, ngrams, streams);
        build_layer(layer, streams);
    }
    return logits_of_streams(
        model, streams, build_layer, [](const Scope& owner, bool is_block, const Residual& x) {
            return Input{read_gated_streams(owner, is_block ? "nextn.hc_head" : "output_hc", x).value};
        });
}

void map_head(const Mapping& model) {
    if (!model.has("mtp.fc_hidden.weight")) return;
    const int index = model.size_set("block_count");
    const std::string to = fmt::format("blk.{}.nextn.", index);
    map_split_join(model, index, "mtp.fc_embedding", "mtp.fc_hidden");
    model.rename("mtp.pre_fc_norm_embedding", to + "enorm", plus_one);
    model.rename("mtp.pre_fc_norm_hidden", to + "hnorm", plus_one);
    map_gated_streams(model, "mtp.hyper_connection_mixer", to + "hc_head");
    model.locate_layer(index, "mtp.layers.0.");
    model.set("block_count", index + 1);
    model.set("nextn_predict_layers", 1);
}

void map_indexed_attention(const Mapping& layer) {
    map_attention(layer, {.qk_norm = true, .norm_transform = plus_one});
    const int size = layer.size_set("attention.indexer.key_length");
    const int64_t queries = int64_t{layer.size_set("attention.indexer.head_count")} * size;
    const std::string from = "self_attn.indexer.";
    layer.rename(from + "index_qk_proj", "indexer.q_proj",
                 [&](const Tensor& both) { return slice_rows(both, 0, queries); });
    layer.rename(from + "index_qk_proj", "indexer.k_proj",
                 [&](const Tensor& both) { return slice_rows(both, queries, size); });
    layer.rename(from + "q_layernorm", "indexer.q_norm", plus_one);
    layer.rename(from + "k_layernorm", "indexer.k_norm", plus_one);
}

void map(const Mapping& model) {
    const std::string_view type = model.config().text("model_type");
    const bool is_dense = type == "qwen4" || type == "qwen4_text";
    if (!type.starts_with("qwen4_exp"))
        model.assume({{"indexer_n_heads", is_dense ? 16 : 4},
                      {"indexer_head_dim", 256},
                      {"indexer_budget", 2048},
                      {"indexer_compress_ratio", 4}});
    model.assume({{"head_dim", 256},
                  {"max_position_embeddings", 32768},
                  {"mrope_section", Settings::Integers{11, 11, 10}}});
    model.allow_only(rope_key(model, "mrope_interleaved"), {true});
    model.allow_only("output_gate_type", {"sigmoid", "silu"});
    model.allow_only("indexer_kv_heads", {1});
    map_decoder(model, {.rope = {.partial = true}, .output_norm = {}, .norms = {}});
    if (!model.holds("output_gate_type", {"sigmoid"})) model.set(silu_key, true);
    model.copy_size("hyper_connection.count", {"hc_count"}, {.min = 2, .fallback = 4});
    model.copy_size("hyper_connection.low_rank", {"hc_lowrank"}, {.fallback = 320});
    model.copy_size("attention.indexer.head_count", {"indexer_n_heads"});
    model.copy_size("attention.indexer.key_length", {"indexer_head_dim"});
    model.copy_size("attention.indexer.top_k", {"indexer_budget"});
    map_gated_streams(model, "hyper_connection_mixer", "output_hc");
    map_ngram_memory(model);

    const int period = model.size("full_attention_interval", {.fallback = 4});
    Settings::Integers recurrent =
        layers_of_type(model, "linear_attention", {.period = period}, "indexed_attention");
    map_head(model);
    recurrent.resize(model.size_set("block_count"));
    model.set("full_attention_interval", period);
    model.set("attention.recurrent_layers", recurrent);
    model.set_by_layer("attention.compress_ratios", [&](const Mapping& layer) {
        return recurrent[layer.layer_index()] != 0 ? 0 : model.size("indexer_compress_ratio");
    });
    for (const Mapping& layer : model.layers()) {
        map_gated_streams(layer, "attn_hyper_connection", "hc_attn");
        map_gated_streams(layer, "mlp_hyper_connection", "hc_ffn");
        if (recurrent[layer.layer_index()] != 0) {
            map_gated_delta_net(layer, HeadOrder::tiled);
        } else {
            map_indexed_attention(layer);
        }
        if (is_dense) {
            map_feed_forward(layer);
        } else {
            map_experts(layer, model.size("moe_intermediate_size"),
                        {.shared = "shared_expert", .shared_gate = "shared_expert_gate"});
        }
    }
    if (is_dense) return;
    model.copy_size("expert_shared_feed_forward_length", {"shared_expert_intermediate_size"},
                    {.fallback = 512});
    model.set("expert_weights_norm", model.config().flag("norm_topk_prob", true));
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"qwen4exp",
             {"qwen4_exp", "qwen4_exp_text", "qwen4_moe", "qwen4_moe_text", "qwen4", "qwen4_text"},
             build,
             map}};
}

}  // namespace taruca::architectures::qwen4exp
