#include "models/blocks/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

int head_size(const Scope& scope, std::string key, bool windowed) {
    if (windowed && scope.has_setting(key + "_swa")) key += "_swa";
    Allowed<int> allowed{.max = max_head_size};
    if (!scope.has_setting(key)) {
        allowed.fallback = scope.size("embedding_length") / scope.size("attention.head_count");
    }
    return scope.size(key, allowed);
}

bool is_bidirectional(const Scope& layer) {
    return layer.embedding() && layer.embedding()->bidirectional;
}

// A window that no sequence can outgrow is none, which spares the engine its snapshots.
int window(const Scope& layer) {
    if (!is_windowed(layer)) return 0;
    int size = layer.size("attention.sliding_window");
    if (is_bidirectional(layer)) size = size / 2 + 1;  // half of it lies to each side
    return size < std::max(layer.size("context_length"), layer.options().context.value_or(0)) ? size : 0;
}

Cache describe_cache(const Scope& layer, int heads, bool chunked) {
    const Cache cache{.heads = layer.size("attention.head_count_kv", {.fallback = heads}),
                      .key_size = key_size(layer, is_windowed(layer)),
                      .value_size = head_size(layer, "attention.value_length", is_windowed(layer)),
                      .window = window(layer),
                      .chunked = chunked,
                      .symmetric = is_bidirectional(layer) && window(layer) != 0};
    layer.require_divisor("attention.head_count_kv", cache.heads, heads, "heads");
    return cache;
}

// An encoder's text goes through in one step, so a layer can write over the keys of the one before it.
CacheId own_cache(const Scope& layer, const Cache& wanted) {
    auto& caches = layer.plan().caches;
    const auto shape = [](const Cache& cache) {
        return std::tuple(cache.heads, cache.key_size, cache.value_size, cache.window);
    };
    const auto like = std::ranges::find(caches, shape(wanted), shape);
    const bool reuses =
        like != caches.end() && is_bidirectional(layer) && !layer.has_setting("attention.shared_kv_layers");
    return reuses ? CacheId{static_cast<int>(like - caches.begin())} : caches.add(wanted);
}

// That of the last layer of the same kind that has its own. Each of those has added one, in order.
CacheId shared_cache(const Scope& layer, const Cache& wanted) {
    const auto& caches = layer.plan().caches;
    for (int index = static_cast<int>(caches.size()) - 1; index >= 0; --index) {
        if (is_windowed(layer.layer(index)) != is_windowed(layer)) continue;
        const Cache& found = caches[CacheId{index}];
        if (found.heads == wanted.heads && found.key_size == wanted.key_size &&
            found.value_size == wanted.value_size) {
            return CacheId{index};
        }
    }
    fail("the model's setting {} leaves layer {} no earlier layer of its kind to share with",
         layer.full_key("attention.shared_kv_layers"), layer.layer_index());
}

// A geometric series for the largest power of two, and for the other heads the steps between its first terms.
std::vector<float> alibi_slopes(int heads, double max_bias) {
    const int whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
    std::vector<float> slopes;
    for (int head = 0; max_bias != 0 && head < heads; ++head) {
        const double steps = head < whole ? head + 1 : head - whole + 0.5;
        slopes.push_back(static_cast<float>(std::exp2(-max_bias * steps / whole)));
    }
    return slopes;
}

void split_fused_matrices(const Scope& layer, int64_t heads, const Cache& cache, AttentionGate gate) {
    const bool doubled = gate == AttentionGate::beside_queries;
    layer.split("attn_qkv", {{"attn_q", heads * (cache.key_size + (doubled ? cache.value_size : 0))},
                             {"attn_k", int64_t{cache.heads} * cache.key_size},
                             {"attn_v", int64_t{cache.heads} * cache.value_size}});
    if (doubled) layer.split("attn_q", {{"attn_q", cache.key_size}, {"attn_gate", cache.value_size}}, heads);
}

std::optional<Norm> head_norm(const Scope& layer, std::string_view name, QkNorm kind, int size,
                              ValueId value) {
    if (kind == QkNorm::none) return std::nullopt;
    if (kind == QkNorm::each_head_unweighted) return layer.unweighted_norm(size);
    if (kind == QkNorm::own_layer_norms) {
        return Norm{
            .size = size,
            .epsilon = static_cast<float>(layer.number("attention.layer_norm_epsilon", {.min = 0, .max = 1})),
            .weights = layer.vector(fmt::format("{}.weight", name), {size, layer.plan().width(value) / size}),
            .centered = true};
    }
    return layer.norm(name, kind == QkNorm::whole ? layer.plan().width(value) : size);
}

void check_rope_fits(const Scope& layer, RopeId id, int size) {
    const Rope& rope = layer.plan().ropes[id];
    const int64_t end = rope.first + 2 * std::ssize(rope.frequencies);
    if (end <= size) return;
    fail("the model's setting {} turns {} values, but the heads of layer {} have {}",
         layer.full_key("rope.dimension_count"), end, layer.layer_index(), size);
}

// Within each head, the even rows of those that turn, then the odd ones, then the rest.
Tensor separate_pairs(const Tensor& tensor, int head_size, int rotated) {
    const int64_t rows = tensor.shape[row_axis(tensor)];
    std::vector<int64_t> order(rows);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t first = 0; first + head_size <= rows; first += head_size) {
        for (int row = 0; row < rotated; ++row)
            order[first + row % 2 * (rotated / 2) + row / 2] = first + row;
    }
    return gather_rows(tensor, order);
}

// The first hybrid models have other names.
std::string_view current_layer_type(std::string_view type) {
    if (type == "deepseek_sparse_attention" || type == "qwen_sparse_attention") return "indexed_attention";
    return type == "mamba" ? "linear_attention" : type == "attention" ? "full_attention" : type;
}

}  // namespace

int key_size(const Scope& scope, bool windowed) {
    return head_size(scope, "attention.key_length", windowed);
}

Cache cache_of(const Scope& layer) {
    return describe_cache(layer, layer.size("attention.head_count"), false);
}

bool follows_pattern(const Scope& layer, std::string_view key) {
    if (layer.differs_by_layer(key)) {
        const auto count = static_cast<int>(layer.integers(key).size());
        const int blocks = layer.size("nextn_predict_layers", {.min = 0, .fallback = 0});
        if (count > 0 && count == layer.size("block_count") - blocks)
            return layer.integers(key)[layer.layer_index() % count] != 0;
    }
    const int pattern = layer.size(key, {.min = 0, .fallback = 0});
    if (layer.differs_by_layer(key)) return pattern != 0;
    const int shift = layer.flag("taruca.pattern_starts_full", false) ? 0 : 1;
    return pattern == 0 || (layer.layer_index() + shift) % pattern != 0;
}

bool is_windowed(const Scope& layer) {
    return layer.size("attention.sliding_window", {.min = 0, .fallback = 0}) != 0 &&
           follows_pattern(layer, "attention.sliding_window_pattern");
}

bool shares_cache(const Scope& layer) {
    const int count = layer.size("attention.shared_kv_layers", {.min = 0, .fallback = 0});
    return count > 0 && layer.layer_index() >= layer.size("block_count") - count;
}

Branch attention(const Scope& layer, const Input& input, const AttentionOptions& options) {
    Plan& plan = layer.plan();
    const int heads = layer.size("attention.head_count");
    Cache cache = describe_cache(layer, heads, options.chunked);
    cache.gathered = options.selection.has_value();
    if (options.causal_in_images && !is_windowed(layer) && !is_bidirectional(layer)) cache.symmetric = true;
    if (options.rope) check_rope_fits(layer, *options.rope, cache.key_size);
    split_fused_matrices(layer, heads, cache, options.gate);

    Project projections{input};
    const auto add = [&](std::string_view name, int64_t count, int size) {
        return add_projection(layer, projections, name, count * size);
    };
    const auto norm_of = [&](std::string_view name, ValueId value) {
        std::optional<Norm> norm = head_norm(layer, name, options.qk_norm, cache.key_size, value);
        if (norm) norm->epsilon *= options.qk_epsilon_factor;
        return norm;
    };
    PrepareAttention prepare{.queries = add("attn_q", heads, cache.key_size),
                             .rope = options.rope,
                             .temperature = options.temperature,
                             .rope_first = options.rope_first};
    prepare.query_norm = norm_of("attn_q_norm", prepare.queries);
    if (options.cache ? !layer.has_tensor("attn_k") : shares_cache(layer)) {
        prepare.cache = options.cache ? *options.cache : shared_cache(layer, cache);
        for (const char* name : {"attn_k.", "attn_v.", "attn_k_norm."}) layer.ignore(name);
    } else {
        prepare.cache = options.cache ? *options.cache : own_cache(layer, cache);
        prepare.keys = add("attn_k", cache.heads, cache.key_size);
        prepare.values = options.keys_as_values && cache.key_size == cache.value_size
                             ? plan.add_value(plan.width(*prepare.keys))
                             : add("attn_v", cache.heads, cache.value_size);
        prepare.key_norm = norm_of("attn_k_norm", *prepare.keys);
        if (options.value_norm) prepare.value_norm = layer.unweighted_norm(cache.value_size);
    }
    std::optional<Combine::Gate> gate;
    if (options.gate != AttentionGate::none) {
        const bool by_head = layer.tensor("attn_gate").row_count() == heads;
        gate = {add("attn_gate", heads, by_head ? 1 : cache.value_size), options.gate_function};
    }

    // The product is checked against the output matrix before it is used as a width.
    const int64_t mixed_width = int64_t{heads} * cache.value_size;
    layer.matrix("attn_output", {mixed_width, layer.size("embedding_length")});
    Attend attend{.queries = prepare.queries,
                  .cache = prepare.cache,
                  .scale = layer.factor("attention.scale", 1 / std::sqrt(cache.key_size)),
                  .output = plan.add_value(mixed_width),
                  .soft_cap = layer.factor("attn_logit_softcapping", 0),
                  .slopes = alibi_slopes(heads, layer.factor("attention.max_alibi_bias", 0)),
                  .distance_bias = options.distance_bias};
    attend.selection = options.selection;
    if (options.sinks) attend.sinks = layer.vector("attn_sinks.weight", {heads});

    layer.append(projections);
    if (prepare.keys && options.keys_as_values && cache.key_size == cache.value_size) {
        layer.append(Combine{{*prepare.keys}, *prepare.values});
    }
    layer.append(prepare);
    layer.append(attend);
    if (gate) layer.append(Combine{.input = {attend.output}, .output = attend.output, .gate = gate});
    return project_to_stream(layer, "attn_output", attend.output);
}

void map_attention(const Mapping& layer, const AttentionMapping& options) {
    const bool biases = options.qkv_biases || layer.config().flag("attention_bias", false);
    const auto move = [&](std::string_view name, std::string_view to, bool has_bias,
                          const Mapping::Transform& transform) {
        if (name.empty()) return;
        const std::string from = fmt::format("{}.{}", options.names.block, name);
        if (has_bias) layer.take(from + ".bias");
        layer.rename(from, to, transform);
    };
    const auto reorder = [&](const Tensor& tensor) {
        if (!options.reorder_for) return tensor;
        const int size = layer.size_set("attention.key_length");
        return options.reorder_for == Rope::Pairing::adjacent
                   ? interleave_halves(tensor, size)
                   : separate_pairs(tensor, size, layer.size_set("rope.dimension_count"));
    };
    move(options.names.queries, "attn_q", biases, reorder);
    move(options.names.keys, "attn_k", biases, reorder);
    move(options.names.values, "attn_v", biases, {});
    move(options.names.output, "attn_output", biases && !options.qkv_biases, {});
    if (!options.qk_norm) return;
    const auto change_norm = [&](const Tensor& tensor) {
        return reorder(options.norm_transform ? options.norm_transform(tensor) : tensor);
    };
    move(options.names.query_norm, "attn_q_norm", false, change_norm);
    move(options.names.key_norm, "attn_k_norm", false, change_norm);
}

Settings::Integers layers_of_type(const Mapping& model, std::string_view type, const WindowMapping& otherwise,
                                  std::string_view other) {
    Settings::Integers flags(model.size_set("block_count"));
    if (!model.config().contains("layer_types")) {
        for (int layer = otherwise.first_layer; layer < std::ssize(flags); ++layer) {
            flags[layer] = otherwise.period == 0 || (layer + 1) % otherwise.period != 0 ? 1 : 0;
        }
        return flags;
    }
    const Settings::Texts& types = model.config().texts("layer_types");
    const size_t heads = model.size("num_nextn_predict_layers", {.min = 0, .fallback = 0});
    if (types.size() < flags.size() || types.size() > flags.size() + heads) {
        fail("config.json has {} layer_types for {} layers", types.size(), flags.size());
    }
    for (size_t layer = 0; layer < flags.size(); ++layer) {
        const std::string_view stated = current_layer_type(types[layer]);
        flags[layer] = stated == type ? 1 : 0;
        if (stated == type || stated == "full_attention" || stated == other) continue;
        fail(ErrorKind::unsupported,
             "config.json has '{}' among its layer_types, which Taruca does not support", types[layer]);
    }
    return flags;
}

void map_head_windows(const Mapping& model) {
    if (model.is_null("sliding_window") || !model.config().contains("mtp_layer_types")) return;
    const Settings::Texts& types = model.config().texts("mtp_layer_types");
    const int first = model.size("num_hidden_layers");
    model.set_by_layer("attention.sliding_window_pattern", [&](const Mapping& layer) {
        const int block = layer.layer_index() - first;
        if (block < 0) return layer.size_set("attention.sliding_window_pattern", 0);
        return block < std::ssize(types) && types[block] == "full_attention" ? 0 : 1;
    });
}

void map_sliding_window(const Mapping& model, const WindowMapping& options) {
    if (model.is_null("sliding_window")) return;
    model.copy_size("attention.sliding_window", {"sliding_window"}, {.fallback = 4096});
    model.set("attention.sliding_window_pattern", layers_of_type(model, "sliding_attention", options));
}

}  // namespace taruca
