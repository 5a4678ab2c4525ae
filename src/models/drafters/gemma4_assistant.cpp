// Gemma 4's assistants: a few narrow layers of the model's kind, with no keys or values of their own. They
// attend to the model's cache, from a token beside the state before it, and give the next state too.

#include "base/error.h"
#include "models/blocks/row_arithmetic.h"
#include "models/head_architecture.h"

namespace taruca::architectures::gemma4 {
std::vector<Architecture> describe();
}

namespace taruca::drafters::gemma4_assistant {
namespace {

// The model's last of the layer's kind. Each of its layers that shares none has added one, in order.
CacheId cache_for(const Scope& layer, const Target& model) {
    const Cache wanted = cache_of(layer);
    for (int index = static_cast<int>(layer.plan().caches.size()) - 1; index >= 0; --index) {
        if (is_windowed(model.scope().layer(index)) != is_windowed(layer)) continue;
        const Cache& found = layer.plan().caches[CacheId{index}];
        if (found.heads == wanted.heads && found.key_size == wanted.key_size &&
            found.value_size == wanted.value_size) {
            return CacheId{index};
        }
        fail("layer {} reads a cache of {} heads of {}, but the model's has {} of {}", layer.layer_index(),
             wanted.heads, wanted.key_size, found.heads, found.key_size);
    }
    fail("layer {} finds no cache of its kind in the model", layer.layer_index());
}

void add_pass(const Scope& head, const Target& model) {
    Plan& plan = head.plan();
    const int outer = model.width();
    const ValueId token = plan.add_value(outer);
    const ValueId state = plan.add_value(outer);
    const ValueId both = plan.add_value(2 * outer);
    head.append(Embed{.table = model.embedding.table, .output = token, .scale = model.embedding.scale});
    head.append(Embed{.output = state, .given_offset = 0});
    head.append(Combine{{token}, both, {{0, 0, outer}}});
    head.append(Combine{{state}, both, {{0, outer, outer}}});
    const Residual x{evaluate(head, project_to_stream(head, "nextn.pre_projection", both))};

    const RopeId far = rotary_embedding(head, Rope::Pairing::half);
    const RopeId near = rotary_embedding(head, Rope::Pairing::half, {.windowed = true});
    for (int index = 0; index < head.size("block_count", {.max = max_layers}); ++index) {
        const Scope layer = head.layer(index);
        if (layer.has_tensor("attn_k") || layer.has_tensor("attn_qkv"))
            fail("layer {} has keys of its own", index);
        x += normed(layer, "post_attention_norm",
                    attention(layer, rms_norm(layer, "attn_norm", x),
                              {.rope = is_windowed(layer) ? near : far,
                               .qk_norm = QkNorm::each_head,
                               .cache = cache_for(layer, model)}));
        x += normed(
            layer, "post_ffw_norm",
            feed_forward(layer, rms_norm(layer, "ffn_norm", x), {.activation = {Function::gelu_tanh}}));
        layer.append(Combine{.input = {x.value},
                             .output = x.value,
                             .learned_scale = layer.vector("layer_output_scale.weight", {1})});
    }
    const Input last = rms_norm(head, "output_norm", x);
    const int width = plan.width(x.value);
    const Hidden hidden{project(head, last, head.linear("nextn.post_projection", width, outer)), false};
    const char* table = head.has_tensor("output") ? "output" : "token_embd";
    plan.finish(project(head, last, head.linear(table, width, model.vocabulary())), hidden);
}

HeadPasses build(const Scope& head, const Target& model) {
    head.assume({{"attention.scale", 1}});
    // The small ones' clusters of tokens would spare most of the output matrix. All its logits are computed.
    head.ignore("masked_embd");
    return {Hidden{copy_of(head, model.state), false}, [=] { add_pass(head, model); }};
}

void map(const Mapping& head) {
    const int64_t layers = head.size("num_hidden_layers");
    head.assume({{"num_kv_shared_layers", layers}, {"hidden_size_per_layer_input", 0}});
    head.allow_only("num_kv_shared_layers", {layers});
    architectures::gemma4::describe().front().map(head);
    head.copy_size("vocab_size", {"vocab_size"}, {.fallback = 262144});
    head.copy_size("embedding_length_out", {"backbone_hidden_size"});
    head.rename("pre_projection", "nextn.pre_projection");
    head.rename("post_projection", "nextn.post_projection");
    head.ignore("masked_embedding.");
}

bool suits(const Settings& config) {
    return config.contains("backbone_hidden_size") && config.text("model_type", "").starts_with("gemma4");
}

}  // namespace

HeadArchitecture describe() {
    return {"gemma4-assistant", HeadKind::assistant, suits, map, build};
}

}  // namespace taruca::drafters::gemma4_assistant
