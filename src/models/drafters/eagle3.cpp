// EAGLE-3 (arXiv 2503.01840): one layer of Llama's kind, whose attention takes a token beside the state from
// the position before it. That is a mix of three of the model's layers, or in a draft the head's own.

#include "base/error.h"
#include "models/blocks/row_arithmetic.h"
#include "models/head_architecture.h"

namespace taruca::drafters::eagle3 {
namespace {

void add_pass(const Scope& head, const Target& model) {
    const Scope layer = head.layer(0);
    const int width = head.size("embedding_length");
    const Residual token = model.embed_for(head, 1);
    if (head.plan().width(token.value) != width) head.tensor("token_embd");  // for its error
    const Residual x{head.plan().add_value(width)};
    const ValueId both = head.plan().add_value(2 * width);
    const Input state = rms_norm(layer, "attn_norm_2", x);
    head.append(Embed{.output = x.value, .given_offset = 0});
    head.append(Combine{rms_norm(layer, "attn_norm", token), both, {{0, 0, width}}});
    head.append(Combine{state, both, {{0, width, width}}});
    if (head.flag("norm_before_residual", false)) head.append(Combine{state, x.value});
    x += attention(layer, {both}, {.rope = rotary_embedding(head, Rope::Pairing::adjacent)});
    x += feed_forward(layer, rms_norm(layer, "ffn_norm", x));
    const Hidden hidden{copy_of(head, {x.value}), false};
    head.plan().finish(model.logits_for(head, rms_norm(head, "output_norm", x)), hidden);
}

HeadPasses build(const Scope& head, const Target& model) {
    head.size("block_count", {.max = 1});
    const int64_t depth = std::ssize(model.scope().layers());
    const Settings::Integers usual{2, depth / 2, depth - 3};
    ValueId state{};
    model.tap(
        head.has_setting("target_layers") ? head.integers("target_layers") : usual, [&](ValueId features) {
            const Input input = head.flag("norm_before_fc", false)
                                    ? rms_norm(head, "enc.output_norm", {features})
                                    : Input{features};
            state = project(head, input,
                            head.linear("fc", head.plan().width(features), head.size("embedding_length")));
        });
    return {Hidden{state, true}, [=] { add_pass(head, model); }};
}

void map(const Mapping& head) {
    lift_settings(head, "transformer_layer_config");  // as the speculators library writes them
    head.allow_only("model_type", {"llama", "eagle3"});
    head.allow_only("num_hidden_layers", {1});
    for (const char* key : {"fc_norm", "norm_output"}) head.allow_only(key, {false});
    if (head.has("midlayer.hidden_norm.weight")) head.locate_layer(0, "midlayer.");
    map_decoder(head, {.embedding = "",
                       .norms = {{"input_layernorm", "attn_norm"},
                                 {"hidden_norm", "attn_norm_2"},
                                 {"post_attention_layernorm", "ffn_norm"}}});
    map_head_tables(head);
    map_attention(head.layer(0), {.reorder_for = Rope::Pairing::adjacent});
    map_feed_forward(head.layer(0));
    head.rename("fc", "fc");
    head.copy_size("target_hidden_size", {"target_hidden_size", "hidden_size"});
    for (const char* key : {"norm_before_residual", "norm_before_fc"})
        head.set(key, head.config().flag(key, false));
    if (head.config().flag("norm_before_fc", false)) head.rename("input_norm", "enc.output_norm");

    // The first key names layers by their inputs, and the second by their outputs.
    const std::string key = "eagle_aux_hidden_state_layer_ids";
    if (head.config().contains(key)) {
        head.set("target_layers", head.config().integers(key));
    } else if (head.config().contains("eagle_config." + key)) {
        map_tapped_outputs(head, "eagle_config." + key);
    }
}

bool suits(const Settings& config) {
    return config.contains("draft_vocab_size");
}

}  // namespace

HeadArchitecture describe() {
    return {"eagle3", HeadKind::eagle3, suits, map, build};
}

}  // namespace taruca::drafters::eagle3
