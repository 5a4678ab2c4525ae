// Gemma 3n: Gemma 3 with alternating updates, a low-rank path beside attention (LAuReL), per-layer
// embeddings, shared caches, and first layers that keep only their largest activations.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/architecture.h"
#include "models/blocks/alternating_updates.h"
#include "models/blocks/layer_embeddings.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::gemma3n {
namespace {

constexpr double no_cutoff = -std::numeric_limits<double>::infinity();

// A gate counts only by what it has beyond its row's mean plus `cutoff` standard deviations.
Branch sparse_feed_forward(const Scope& layer, const Input& input) {
    const double cutoff =
        layer.number("activation_sparsity_scale", {.min = no_cutoff, .fallback = no_cutoff});
    if (cutoff == no_cutoff) return feed_forward(layer, input, {.activation = {Function::gelu_tanh}});
    const auto width = static_cast<int>(layer.tensor("ffn_down").row_length());
    Project both{input};
    const ValueId gates = add_projection(layer, both, "ffn_gate", width);
    const ValueId ups = add_projection(layer, both, "ffn_up", width);
    layer.append(both);
    Input excess = standardized(layer, gates, true);
    const ValueId deviation = deviation_of(layer, excess);
    excess.norm->bias = filled_vector(layer, width, static_cast<float>(-cutoff));
    multiply_into(layer, {gates, false}, excess, deviation);
    multiply_into(layer, {gates, false}, constant_rows(layer, ups, filled_vector(layer, width, 1)), gates,
                  Function::relu);
    multiply_into(layer, {ups, false}, {ups}, gates, Function::gelu_tanh);
    return project_to_stream(layer, "ffn_down", ups);
}

Residual transform(const Scope& layer, const Residual& predicted, RopeId rope) {
    const ValueId input = copy_of(layer, rms_norm(layer, "attn_norm", predicted));
    const Residual x{copy_of(layer, {predicted.value})};
    layer.append(Combine{.input = {input}, .output = x.value, .accumulate = true});
    x += normed(layer, "laurel_post_norm",
                project_to_stream(layer, "laurel_r", dense(layer, {input}, "laurel_l")));
    x += normed(layer, "post_attention_norm",
                attention(layer, {input}, {.rope = rope, .qk_norm = QkNorm::each_head, .value_norm = true}));
    layer.append(Combine{.input = {x.value}, .output = x.value, .scale = std::sqrt(0.5F)});
    x += normed(layer, "post_ffw_norm", sparse_feed_forward(layer, rms_norm(layer, "ffn_norm", x)));
    return x;
}

// The first stream gates the layer's embedding, and the others receive it.
void add_layer_embedding(const Scope& layer, const Streams& streams, ValueId embeddings) {
    const ValueId first = streams.front().value;
    const int width = layer.plan().width(first);
    const ValueId input = layer.plan().add_value(width);
    multiply_into(layer, {input, false},
                  constant_rows(layer, first, layer.vector("altup_correct_scale.weight", {width})), first);
    const ValueId added = evaluate(layer, layer_embedding(layer, input, embeddings));
    for (const Residual& other : std::span(streams).subspan(1))
        layer.append(Combine{.input = {added}, .output = other.value, .accumulate = true});
}

// A control vector is added to the last value that a layer writes, and must reach every stream.
void steer_streams(const Scope& model, const Scope& layer, const Streams& streams) {
    const ValueId direction = model.plan().add_value(model.size("embedding_length"));
    layer.append(Embed{.output = direction});
    for (const Residual& stream : streams)
        model.append(Combine{.input = {direction}, .output = stream.value, .accumulate = true});
}

// The last tokens, those of images and audio, have no row of their own, and take the first. A folder leaves
// their rows out, and llama.cpp's converter fills them with zeros.
Tensor with_all_tokens(const Tensor& table, int64_t tokens) {
    constexpr int64_t media_tokens = 256;
    if (is_stand_in(table) || table.row_count() > tokens) return table;
    const auto read = [=](int64_t first, std::span<std::byte> bytes) {
        const int64_t size = table.row_bytes();
        const int64_t end = first + std::ssize(bytes) / size;
        const int64_t stored_end = std::clamp(table.row_count(), first, end);
        if (stored_end > first) table.read(first, bytes.first((stored_end - first) * size));
        for (int64_t row = std::max(first, std::min(stored_end, tokens - media_tokens)); row < end; ++row) {
            std::vector<float> values(table.row_length());
            if (row < stored_end) read_floats(table, row, values);
            if (std::ranges::count(values, 0.0F) == table.row_length())
                table.read(0, bytes.subspan((row - first) * size, size));
        }
    };
    return {table.name, table.type, {table.row_length(), tokens}, read};
}

ValueId build(const Scope& model) {
    model.assume({{"attention.scale", 1},
                  {"attention.sliding_window_pattern", 5},
                  {"final_logit_softcapping", 30},
                  {"embedding_scale", std::sqrt(model.size("embedding_length"))}});
    const RopeId far = rotary_embedding(model, Rope::Pairing::half);
    const RopeId near = rotary_embedding(model, Rope::Pairing::half, {.windowed = true});
    const Residual embedding = embed(model);
    const char* table = "per_layer_token_embd";
    model.put(table, with_all_tokens(model.tensor(table), model.tensor("token_embd").row_count()));
    const ValueId embeddings = embed_for_layers(model, embedding);
    Streams streams = widen_stream(model, embedding);
    for (const Scope& layer : model.layers()) {
        streams = predict_streams(layer, streams);
        correct_streams(layer, streams, transform(layer, streams.front(), is_windowed(layer) ? near : far));
        add_layer_embedding(layer, streams, embeddings);
        if (!model.options().adapters.empty()) steer_streams(model, layer, streams);
    }
    return logits(model, rms_norm(model, "output_norm", join_streams(model, streams)));
}

// How many standard deviations above its mean a normal distribution has the share below it.
double cutoff_for(double share) {
    if (share == 0) return no_cutoff;
    double cutoff = 0;
    for (int halvings = 0; halvings < 50; ++halvings)
        cutoff += std::ldexp(std::erfc(-cutoff / std::numbers::sqrt2) / 2 < share ? 4 : -4, -halvings);
    return cutoff;
}

// llama.cpp wants keys and values even for the layers that share a cache. Published folders have them, but
// transformers saves none.
void put_blank_keys(const Mapping& layer) {
    const auto zeros = [](std::vector<int64_t> shape) {
        return computed_tensor("", std::move(shape),
                               [](int64_t, std::span<float> values) { std::ranges::fill(values, 0.0F); });
    };
    const int64_t size = layer.size_set("attention.key_length");
    for (const char* name : {"attn_k.weight", "attn_v.weight"})
        layer.put(name, zeros({layer.size_set("embedding_length"),
                               size * layer.size_set("attention.head_count_kv")}));
    layer.put("attn_k_norm.weight", zeros({size}));
}

void map(const Mapping& model) {
    model.allow_only("altup_correct_scale", {true});
    model.assume({{"num_key_value_heads", 2},
                  {"head_dim", 256},
                  {"max_position_embeddings", 32768},
                  {"sliding_window", 512},
                  {"rope_theta", 1e6},
                  {"rope_local_base_freq", 1e4},
                  {"final_logit_softcapping", 30},
                  {"tie_word_embeddings", true}});
    map_decoder(model, gemma_decoder({.by_layer_type = true}));
    map_sliding_window(model, {.period = 5});
    model.set("final_logit_softcapping", model.number("final_logit_softcapping", {.min = 0, .fallback = 0}));
    const int count = model.size_set("block_count");
    const int shared =
        model.copy_size("attention.shared_kv_layers", {"num_kv_shared_layers"}, {.min = 0, .fallback = 15});
    model.copy_size("embedding_length_per_layer_input", {"hidden_size_per_layer_input"}, {.fallback = 256});
    map_layer_embeddings(model, [&](const Tensor& table) {
        return with_all_tokens(table, model.size("vocab_size", {.fallback = 262400}));
    });
    map_alternating_updates(model);
    Settings::Numbers cutoffs;
    for (const Mapping& layer : model.layers()) {
        const double usual = count > 10 && layer.layer_index() < 10 ? 0.95 : 0;
        cutoffs.push_back(
            cutoff_for(layer.number("activation_sparsity_pattern", {.min = 0, .max = 1, .fallback = usual})));
        AttentionNames names;
        if (layer.layer_index() >= count - shared && !layer.has("self_attn.k_proj.weight")) {
            names.keys = names.values = names.key_norm = "";
            if (layer.has("input_layernorm.weight")) put_blank_keys(layer);  // and so is no adapter
        }
        map_attention(layer, {.qk_norm = true, .names = names});
        map_feed_forward(layer);
        layer.move("altup.correct_output_scale", "altup_correct_scale.weight");
        layer.rename("laurel.linear_left", "laurel_l");
        layer.rename("laurel.linear_right", "laurel_r");
        layer.rename("laurel.post_laurel_norm", "laurel_post_norm");
    }
    model.set("activation_sparsity_scale", cutoffs);
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"gemma3n", {"gemma3n", "gemma3n_text"}, build, map}};
}

}  // namespace taruca::architectures::gemma3n
