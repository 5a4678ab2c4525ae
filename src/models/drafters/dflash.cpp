// DFlash (arXiv 2602.06036): layers of Qwen3's kind that draft a block in one pass, from the last token and
// masks. For the text before it, their keys and values come from a mix of the model's layers.
// DFlash 2 puts convolutions around each block, and scores pairs of neighbouring candidates.

#include "base/error.h"
#include "models/blocks/dynamic_convolution.h"
#include "models/head_architecture.h"

namespace taruca::drafters::dflash {
namespace {

CacheId remember_context(const Scope& layer, const Input& context, RopeId rope) {
    Plan& plan = layer.plan();
    const Cache cache = cache_of(layer);
    Project both{context};
    const ValueId keys = add_projection(layer, both, "attn_k", int64_t{cache.heads} * cache.key_size);
    const ValueId values = add_projection(layer, both, "attn_v", int64_t{cache.heads} * cache.value_size);
    const PrepareAttention prepare{.queries = plan.add_value(plan.width(keys)),
                                   .keys = keys,
                                   .values = values,
                                   .key_norm = layer.norm("attn_k_norm", cache.key_size),
                                   .rope = rope,
                                   .cache = plan.caches.add(cache)};
    layer.append(both);
    layer.append(Embed{.output = prepare.queries});  // which nothing reads
    layer.append(prepare);
    return prepare.cache;
}

void add_block_pass(const Scope& head, const Target& model, RopeId rope, const std::vector<CacheId>& caches) {
    const bool scales = model.network.architecture.starts_with("gemma");
    const Residual x =
        model.embed_for(head, head.factor("embedding_scale", scales ? model.embedding.scale : 1));
    for (const Scope& layer : head.layers()) {
        const AttentionOptions options{
            .rope = rope, .qk_norm = QkNorm::each_head, .cache = caches[layer.layer_index()]};
        x += between_convolutions(layer, "attn_conv", rms_norm(layer, "attn_norm", x),
                                  [&](const Input& input) { return attention(layer, input, options); });
        x += between_convolutions(layer, "ffn_conv", rms_norm(layer, "ffn_norm", x),
                                  [&](const Input& input) { return feed_forward(layer, input); });
    }
    head.append(KeepOutputRows{});  // no sooner, since a convolution reads the block's first row
    const Input last = rms_norm(head, "output_norm", x);
    std::optional<Hidden> gates;
    if (head.has_tensor("selector_hidden")) {
        const Linear linear = head.linear("selector_hidden", model.width(), head.size("selector_rank"));
        gates = {project(head, last, linear), false};
    }
    const ValueId logits = model.logits_for(head, last);
    const float scale = head.factor("logit_scale");
    const float cap = head.factor("final_logit_softcapping", 0);
    if (scale != 1 || cap != 0)
        head.append(Combine{.input = {logits}, .output = logits, .scale = scale, .soft_cap = cap});
    head.plan().finish(logits, gates);
}

// Each row's token has a code for when it comes first in a pair, and one for when it comes second.
void add_codes_pass(const Scope& head, const Target& model) {
    const int rank = head.size("selector_rank");
    const ValueId code = head.plan().add_value(rank);
    const ValueId codes = head.plan().add_value(2 * rank);
    for (int column = 0; const char* name : {"selector_predecessor", "selector_successor"}) {
        head.append(Embed{.table = head.matrix(name, {rank, model.vocabulary()}), .output = code});
        head.append(Combine{{code}, codes, {{0, column, rank}}});
        column += rank;
    }
    head.plan().finish(code, Hidden{codes, true});
}

HeadPasses build(const Scope& head, const Target& model) {
    const auto refuse = [](std::string_view what) {
        fail(ErrorKind::unsupported, "{} marks a kin of DFlash that Taruca does not support", what);
    };
    for (const char* key : {"hyper_connection.count", "attention.kv_lora_rank", "attention.value_scale",
                            "attention.rope_pattern"}) {
        if (head.has_setting(key)) refuse(head.full_key(key));
    }
    for (const char* name : {"markov_w1", "blk.0.attn_sinks", "blk.0.post_attention_norm"}) {
        if (head.has_tensor(name)) refuse(name);
    }
    if (const auto function = head.text("hidden_activation", "silu"); function != "silu") refuse(function);

    const RopeId rope = rotary_embedding(head, Rope::Pairing::half);
    std::vector<CacheId> caches;
    model.tap(head.integers("target_layers"), [&](ValueId features) {
        const Input context =
            rms_norm(head, "enc.output_norm", {evaluate(head, project_to_stream(head, "fc", features))});
        for (const Scope& layer : head.layers()) caches.push_back(remember_context(layer, context, rope));
    });
    return {.add = [=] {
        add_block_pass(head, model, rope, caches);
        if (head.has_tensor("selector_hidden")) add_codes_pass(head, model);
    }};
}

void map_windows(const Mapping& head, bool is_muse) {
    const Settings& config = head.config();
    const bool all = config.flag("use_swa", false) || (is_muse && !config.contains("layer_types"));
    if (!all && !is_muse && !config.flag("use_sliding_window", false)) return;
    const std::string key = head.first_key({"swa_window_size", "sliding_window"});
    if (!config.contains(key)) return;
    head.set("attention.sliding_window",
             head.size(key) + (is_muse ? 1 : 0));  // its window leaves the row out
    if (!all) head.set("attention.sliding_window_pattern", layers_of_type(head, "sliding_attention", {}));
}

void map(const Mapping& head) {
    const Settings& config = head.config();
    lift_settings(head, "dflash_config");
    const bool is_muse = config.text("model_type", "") == "muse_glimmer_assistant";
    if (is_muse) head.assume({{"rms_norm_eps", 1e-5}, {"rope_theta", 5e5}, {"sliding_window", 2048}});
    head.allow_only("model_type", {"qwen3", "muse_glimmer_assistant"});
    head.allow_only("rope_is_neox_style", {true});
    for (const char* key : {"attention_value_scale", "markov_rank", "markov_head_type"}) head.forbid(key);
    head.assume({{"head_dim", 128}});

    map_decoder(head, {.rope = {.partial = true}, .embedding = ""});
    map_head_tables(head);
    map_windows(head, is_muse);
    map_tapped_outputs(head, "target_layer_ids");
    head.rename(is_muse ? "encoder.fc" : "fc", "fc");
    head.rename(is_muse ? "encoder.output_norm_enc" : "hidden_norm", "enc.output_norm");
    head.copy_size("block_size", {"dflash_config.block_size", "block_size"}, {.fallback = 16});
    head.copy_size("taruca.mask_token_id", {"mask_token_id"}, {.min = 0});
    if (config.contains("num_target_layers"))
        head.copy_size("taruca.target_block_count", {"num_target_layers"});
    head.set("attention.causal", config.flag(head.first_key({"is_causal", "causal"}), false));
    head.set_factor("logit_scale", "output_multiplier");
    head.set_factor("embedding_scale", "input_embedding_scale");
    head.set("final_logit_softcapping", head.number("final_logit_softcapping", {.min = 0, .fallback = 0}));
    const bool is_second = config.contains("conv_kernel_size");
    for (const Mapping& layer : head.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward(layer);
        if (!is_second) continue;
        map_convolutions(layer, "attention_conv", "attn_conv");
        map_convolutions(layer, "mlp_conv", "ffn_conv");
    }
    if (!is_second) return;
    for (const char* key : {"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"})
        head.copy_size(key, {key});
    head.rename("candidate_selector.hidden_projection", "selector_hidden");
    for (const char* side : {"predecessor", "successor"}) {
        const std::string name = fmt::format("candidate_selector.{}_codebook", side);
        head.move(head.has(name) ? name : name + ".weight", fmt::format("selector_{}.weight", side));
    }
}

bool suits(const Settings& config) {
    return config.contains("dflash_config.mask_token_id") ||
           config.text("model_type", "") == "muse_glimmer_assistant";
}

}  // namespace

HeadArchitecture describe() {
    return {"dflash", HeadKind::dflash, suits, map, build};
}

}  // namespace taruca::drafters::dflash
