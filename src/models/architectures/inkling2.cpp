// Inkling 2: attention over depth, relative attention, experts with soft caps, and a convolution after each
// block. The looped model runs its middle layers several times, each time with caches of their own and with
// messages from the pass before.

#include <fmt/format.h>

#include <algorithm>

#include "models/architecture.h"
#include "models/blocks/attention_residuals.h"
#include "models/blocks/recurrent.h"
#include "models/blocks/relative_attention.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::inkling2 {
namespace {

// What a message can be for: its name in a folder, and in GGUF.
constexpr Rename receivers[] = {{"attn", "q"}, {"k", "k"}, {"v", "v"}, {"mlp", "ffn"}};
constexpr int max_passes = 16;

// `earlier` has the streams of the pass before, if there was one.
void build_layer(const Scope& layer, BlockStreams& x, const std::vector<ValueId>& earlier) {
    const auto with_message = [&](ValueId input, int index) {
        if (earlier.empty()) return Residual{input};
        const ValueId message = blend(layer, earlier, "loop_msg_query", index, std::ssize(receivers));
        return Residual{
            receive_message(layer, fmt::format("loop_{}_ctrl", receivers[index].to), input, message)};
    };
    const auto finish = [&](const Branch& branch, std::string_view convolution, bool starts_block) {
        const ValueId result = evaluate(layer, branch);
        add_own_convolution(layer, convolution, result);
        if (starts_block) x.current = {result};
        if (!starts_block)
            layer.append(Combine{.input = {result}, .output = x.current.value, .accumulate = true});
    };

    const std::vector<ValueId> sources = x.sources(layer);
    const int queries = is_windowed(layer) ? 1 : 3;
    std::array<Input, 3> inputs;
    ValueId input = x.current.value;
    for (int index = 0; index < 3; ++index) {
        if (layer.layer_index() > 0 && index < queries)
            input = blend(layer, sources, "attn_res_query", index, queries);
        const std::string norm =
            queries == 1 ? "attn_norm" : fmt::format("attn_{}_inp_norm", receivers[index].to);
        inputs[index] = rms_norm(layer, norm, with_message(input, index));
    }
    const bool starts_block = layer.layer_index() % layer.size("attn_res.block_size") == 0;
    finish(relative_attention(layer, inputs), "attn_post_conv", starts_block);
    if (starts_block) x.finished = sources;

    const Activation capped{.function = Function::sigmoid,
                            .gate_soft_cap = layer.factor("activation.situ_beta", 4),
                            .up_soft_cap = layer.factor("activation.situ_linear_beta", 25)};
    const Residual mixed = with_message(blend(layer, x.sources(layer), "ffn_res_query"), 3);
    finish(experts(layer, rms_norm(layer, "ffn_norm", mixed), {true, gating::sigmoid, capped}),
           "ffn_post_conv", false);
}

ValueId build(const Scope& model) {
    const std::vector<Scope> layers = model.layers();
    const auto count = static_cast<int>(layers.size());
    const int passes = model.size("loop.count", {.max = max_passes, .fallback = 1});
    const int start = model.size("loop.start", {.max = count, .fallback = count});
    const int end = model.size("loop.end", {.min = start, .max = count, .fallback = count});
    if (passes > 1)
        model.require_divisor("attn_res.block_size", model.size("attn_res.block_size"), start,
                              "layers before the loop");
    const int tokens = model.size("vocab_size_unpadded");
    for (const char* table : {"token_embd", "output"})
        model.put(table, slice_rows(model.tensor(table), 0, tokens));

    BlockStreams x{.current = embed(model)};
    model.append(Combine{rms_norm(model, "token_embd_norm", x.current), x.current.value});
    for (int index = 0; index < start; ++index) build_layer(layers[index], x, {});
    const BlockStreams before_loop = x;
    for (int pass = 0; pass < passes && start < end; ++pass) {
        std::vector<ValueId> earlier;
        if (pass > 0) {
            earlier = x.sources(model);
            earlier.erase(earlier.begin(), earlier.begin() + std::ssize(before_loop.finished) + 1);
            x = before_loop;
        }
        for (int index = start; index < end; ++index) build_layer(layers[index], x, earlier);
    }
    for (int index = end; index < count; ++index) build_layer(layers[index], x, {});
    for (const Scope& layer : layers) layer.ignore("loop_");  // which one pass leaves unused
    return logits(model,
                  rms_norm(model, "output_norm", {blend(model, x.sources(model), "output_res_query")}));
}

void map_heads(const Mapping& model, int usual_heads) {
    Settings::Integers windowed = layers_of_type(model, "hybrid_sliding", {.period = 6}, "hybrid");
    if (!model.config().contains("layer_types") && model.config().contains("local_layer_ids")) {
        for (int64_t index = 0; index < std::ssize(windowed); ++index)
            windowed[index] = std::ranges::count(model.config().integers("local_layer_ids"), index);
    }
    model.set("attention.sliding_window_pattern", windowed);
    const auto copy_by_kind = [&](std::string_view key, const std::string& from, int fallback) {
        model.set_by_layer(key, [&](const Mapping& layer) {
            return model.size(windowed[layer.layer_index()] != 0 ? "swa_" + from : from,
                              {.fallback = fallback});
        });
    };
    copy_by_kind("attention.head_count", "num_attention_heads", usual_heads);
    copy_by_kind("attention.head_count_kv", "num_key_value_heads", 8);
    for (const std::string key : {"attention.key_length", "attention.value_length"}) {
        model.copy_size(key, {"head_dim"}, {.fallback = 128});
        model.copy_size(key + "_swa", {"swa_head_dim"}, {.fallback = 128});
    }
}

void map_settings(const Mapping& model, bool loops) {
    for (const char* key : {"q_bias", "o_bias"}) model.allow_only(key, {false});
    for (const char* key : {"use_value_norm_no_gamma", "attn_res_normalize_values"})
        model.allow_only(key, {true});
    model.allow_only("n_shared_experts", {0});
    model.allow_only("scoring_func", {"sigmoid"});
    model.copy_size("embedding_length", {"hidden_size"});
    model.copy_size("block_count", {"num_hidden_layers"}, {.max = max_layers});
    model.copy_size("context_length", {"model_max_length", "max_position_embeddings"}, {.fallback = 1 << 20});
    model.copy_size("vocab_size", {"vocab_size"}, {.fallback = 201024});
    model.copy_size("vocab_size_unpadded", {"unpadded_vocab_size"}, {.fallback = 200058});
    model.copy_size("attention.sliding_window", {"sliding_window", "sliding_window_size"},
                    {.fallback = 1024});
    model.copy_size("attention.relative_length", {"d_rel"}, {.fallback = 16});
    model.copy_size("attention.relative_extent", {"rel_extent"}, {.fallback = 1024});
    model.copy_size("attention.log_scale_floor", {"log_scaling_n_floor"},
                    {.fallback = loops ? 8192 : 128000});
    model.copy_size("shortconv.l_cache", {"sconv_kernel_size", "conv_kernel_size"}, {.fallback = 4});
    model.copy_size("attn_res.block_size", {"n_layers_per_attn_res_block"}, {.fallback = 6});
    model.set("rope.dimension_count", 0);
    const auto copy = [&](std::string_view key, const std::vector<std::string>& from, double fallback,
                          double min = 1e-6) {
        model.set(key, model.number(model.first_key(from), {.min = min, .fallback = fallback}));
    };
    copy("attention.log_scale_alpha", {"log_scaling_alpha"}, 0.1, 0);
    copy("attention.qk_clip", {"qk_l2_clip_threshold"}, 22.627416997969522);
    copy("attention.relative_clip", {"rel_l2_clip_threshold"}, 8);
    copy("activation.situ_beta", {"mlp_gate_softcap"}, 4);
    copy("activation.situ_linear_beta", {"mlp_up_softcap"}, 25);
    copy("expert_weights_scale", {"routed_scaling_factor", "route_scale"}, 8);
    copy("final_logit_softcapping", {"final_logit_softcapping"}, 30);
    map_heads(model, loops ? 24 : 48);
}

void map_layer(const Mapping& model, const Mapping& layer) {
    const int index = layer.layer_index();
    const auto query = [&](std::string_view kind, int number) {
        return model.take(fmt::format("attn_res.{}_queries.{}", kind, number));
    };
    if (index > 0) layer.put("attn_res_query.weight", query("attn", index - 1));
    layer.put("ffn_res_query.weight", query("mlp", index));
    if (layer.size_set("attention.sliding_window_pattern", 0) != 0) {
        layer.rename("attn_norm", "attn_norm");
    } else {
        for (const char kind : {'q', 'k', 'v'})
            layer.rename(fmt::format("{}_input_norm", kind), fmt::format("attn_{}_inp_norm", kind));
    }
    map_relative_attention(layer);
    layer.rename("attn_sconv", "attn_post_conv", squeeze_taps);
    layer.rename("mlp_sconv", "ffn_post_conv", squeeze_taps);

    const int width = model.size(model.first_key({"intermediate_size", "moe_intermediate_size"}));
    map_expert_counts(layer, width);
    layer.move("mlp.gate.weight", "ffn_gate_inp.weight");
    layer.move("mlp.gate.bias", "exp_probs_b.bias");
    std::vector<int64_t> order(size_t{2} * width);  // the folder's rows alternate between gate and up
    for (int row = 0; row < 2 * width; ++row) order[row] = row % width * 2 + row / width;
    layer.move("mlp.experts.w13_weight", "ffn_gate_up_exps.weight",
               [&](const Tensor& both) { return gather_rows(both, order); });
    layer.move("mlp.experts.w2_weight", "ffn_down_exps.weight");
}

void map_model(const Mapping& model, bool loops) {
    model.assume({{"num_experts_per_tok", 8}});
    map_settings(model, loops);
    map_frame(model, {.embedding = "embed", .output = "unembed", .norms = {{"mlp_norm", "ffn_norm"}}});
    model.rename("embed_norm", "token_embd_norm");
    model.move("attn_res.output_query", "output_res_query.weight");
    for (const Mapping& layer : model.layers()) map_layer(model, layer);
    for (const char* head : {"mtp.", "markov_head"}) model.ignore(head);  // which transformers lacks too
}

void map(const Mapping& model) {
    map_model(model, false);
}

void map_looped(const Mapping& model) {
    map_model(model, true);
    const int count = model.size_set("block_count");
    const int start = model.copy_size("loop.start", {"loop_config.core_start", "loop_layer_index_start"},
                                      {.max = count, .fallback = 6});
    const int end = model.copy_size("loop.end", {"loop_config.core_end", "loop_layer_index_end"},
                                    {.max = count, .fallback = 18});
    const int passes =
        model.copy_size("loop.count", {"loop_config.num_passes", "loop_num_passes"}, {.fallback = 3});
    model.copy_size("loop.gate_rank", {"loop_config.gate_rank", "loop_gate_rank"}, {.fallback = 64});
    model.set("loop.varying", model.config().flag("loop_config.is_varloop", passes == 1));
    // One has the queries for each layer's attention and experts, and the other for its keys and values.
    const Tensor outer = model.take("middle_cycle_cross_pass_queries");
    const Tensor inner = model.take("middle_cycle_cross_pass_kv_queries");
    for (int index = start; index < end; ++index) {
        const Mapping layer = model.layer(index);
        const Tensor both =
            stack({slice_rows(outer, 2 * (index - start), 2), slice_rows(inner, 2 * (index - start), 2)});
        layer.put("loop_msg_query.weight",
                  gather_rows(reshaped(both, {model.size_set("embedding_length"), 4}), {0, 2, 3, 1}));
        for (const auto& [from, to] : receivers) {
            for (const char* part : {"down", "gain", "forget"})
                layer.move(fmt::format("controllers.{}.{}_weight", from, part),
                           fmt::format("loop_{}_ctrl_{}.weight", to, part));
        }
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"inkling2", {"inkling2", "inkling2_text"}, build, map},
            {"inkling2_loop", {"inkling2_loop", "inkling2_loop_text"}, build, map_looped}};
}

}  // namespace taruca::architectures::inkling2
