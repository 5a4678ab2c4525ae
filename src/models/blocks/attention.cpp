#include "models/blocks/attention.h"

#include <cmath>

#include "base/error.h"
#include "formats/tensor_transforms.h"

namespace taruca {
namespace {

int head_size(const Scope& scope, std::string_view key) {
    Allowed<int> allowed{.most = most_head_size};
    if (!scope.has_setting(key)) {
        allowed.fallback = scope.size("embedding_length") / scope.size("attention.head_count");
    }
    return scope.size(key, allowed);
}

// The pattern has a flag for each layer, or is a period whose last layer sees everything.
int window(const Scope& layer) {
    const int size = layer.size("attention.sliding_window", {.least = 0, .fallback = 0});
    if (size == 0 || !layer.has_setting("attention.sliding_window_pattern")) return size;
    const int pattern = layer.size("attention.sliding_window_pattern", {.least = 0});
    const bool windowed = layer.differs_by_layer("attention.sliding_window_pattern")
                              ? pattern != 0
                              : pattern == 0 || (layer.layer_index() + 1) % pattern != 0;
    return windowed ? size : 0;
}

}  // namespace

int key_size(const Scope& scope) {
    return head_size(scope, "attention.key_length");
}

Branch attention(const Scope& layer, const Input& input, const AttentionOptions& options) {
    Plan& plan = layer.plan();
    const int heads = layer.size("attention.head_count");
    const Cache cache{layer.size("attention.head_count_kv", {.fallback = heads}), key_size(layer),
                      head_size(layer, "attention.value_length"), window(layer)};
    if (heads % cache.heads != 0) {
        fail("the model's setting {} is {}, but must divide its {} heads",
             layer.full_key("attention.head_count_kv"), cache.heads, heads);
    }
    if (!layer.flag("attention.causal", true)) {
        fail("the model's setting {} is false, but Taruca supports only causal attention",
             layer.full_key("attention.causal"));
    }

    const std::vector<Scope::Part> parts = {{"attn_q", int64_t{heads} * cache.key_size},
                                            {"attn_k", int64_t{cache.heads} * cache.key_size},
                                            {"attn_v", int64_t{cache.heads} * cache.value_size}};
    layer.split("attn_qkv", parts);
    Project qkv{input};
    for (const auto& [name, rows] : parts) {
        qkv.projections.push_back({layer.linear(name, plan.width(input.value), rows), plan.add_value(rows)});
    }
    PrepareAttention prepare{.queries = qkv.projections[0].output,
                             .keys = qkv.projections[1].output,
                             .values = qkv.projections[2].output,
                             .rope = options.rope,
                             .cache = plan.caches.add(cache)};
    if (options.qk_norm != QkNorm::none) {
        const bool whole = options.qk_norm == QkNorm::whole;
        prepare.query_norm = layer.norm("attn_q_norm", whole ? plan.width(prepare.queries) : cache.key_size);
        prepare.key_norm = layer.norm("attn_k_norm", whole ? plan.width(*prepare.keys) : cache.key_size);
    }
    // The product is checked against the output matrix before it is used as a width.
    const int64_t mixed_width = int64_t{heads} * cache.value_size;
    layer.matrix("attn_output", {mixed_width, plan.width(input.value)});
    const ValueId mixed = plan.add_value(mixed_width);

    layer.append(qkv);
    layer.append(prepare);
    layer.append(Attend{.queries = prepare.queries,
                        .cache = prepare.cache,
                        .scale = static_cast<float>(1 / std::sqrt(cache.key_size)),

                        .output = mixed});
    return project_to_stream(layer, "attn_output", mixed);
}

void map_attention(const Mapping& layer, const AttentionMapping& options) {
    if (options.qkv_biases || layer.config().flag("attention_bias", false)) {
        for (const char* name : {"q", "k", "v"}) layer.take(fmt::format("self_attn.{}_proj.bias", name));
        if (!options.qkv_biases) layer.take("self_attn.o_proj.bias");
    }
    const auto pair_up = [&](const Tensor& tensor) {
        return options.adjacent_pairs ? interleave_halves(tensor, layer.size_set("attention.key_length"))
                                      : tensor;
    };
    layer.rename("self_attn.q_proj", "attn_q", pair_up);
    layer.rename("self_attn.k_proj", "attn_k", pair_up);
    layer.rename("self_attn.v_proj", "attn_v");
    layer.rename("self_attn.o_proj", "attn_output");
    if (options.qk_norm) {
        layer.rename("self_attn.q_norm", "attn_q_norm", pair_up);
        layer.rename("self_attn.k_norm", "attn_k_norm", pair_up);
    }
}

void map_sliding_window(const Mapping& model, int first_layer) {
    if (model.is_null("sliding_window")) return;
    Settings::Integers pattern(model.size_set("block_count"));
    for (int layer = first_layer; layer < std::ssize(pattern); ++layer) pattern[layer] = 1;
    if (model.config().contains("layer_types")) {
        const Settings::Texts& types = model.config().texts("layer_types");
        if (types.size() != pattern.size()) {
            fail("config.json has {} layer_types for {} layers", types.size(), pattern.size());
        }
        for (size_t layer = 0; layer < types.size(); ++layer) {
            pattern[layer] = types[layer] == "sliding_attention" ? 1 : 0;
            if (pattern[layer] == 1 || types[layer] == "full_attention") continue;
            fail("config.json has '{}' among its layer_types, which Taruca does not support", types[layer]);
        }
    }
    model.set("attention.sliding_window", model.size("sliding_window", {.fallback = 4096}));
    model.set("attention.sliding_window_pattern", std::move(pattern));
}

}  // namespace taruca
