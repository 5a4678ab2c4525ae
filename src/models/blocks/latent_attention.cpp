#include "models/blocks/latent_attention.h"

#include <cmath>

#include "models/blocks/indexer.h"
#include "models/blocks/rope_formulas.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr const char* yarn_key = "rope.scaling.yarn_log_multiplier";  // a tenth of mscale_all_dim

struct LatentSizes {
    int heads;
    int latent;
    int rotated;  // a key's values that all heads share
    int plain;    // and those that come from the latent
    int value;
};

// Files from before the _mla keys give a head's sizes under the plain ones.
LatentSizes read_latent_sizes(const Scope& layer) {
    const auto head_size = [&](const std::string& key, int min) {
        return layer.size(layer.has_setting(key + "_mla") ? key + "_mla" : key, {min, max_head_size});
    };
    const int rotated = layer.size("rope.dimension_count", {.min = 0, .max = max_head_size});
    return {.heads = layer.size("attention.head_count", {.max = max_head_size}),
            .latent = layer.size("attention.kv_lora_rank", {.max = max_head_size}),
            .rotated = rotated,
            .plain = head_size("attention.key_length", rotated + 1) - rotated,
            .value = head_size("attention.value_length", 1)};
}

// The matrix that expands the latent has, for each head, its keys' rows and then its values'.
Tensor by_head(const Tensor& expansion, const LatentSizes& sizes) {
    return reshaped(expansion, {sizes.latent, sizes.plain + sizes.value, sizes.heads});
}

Tensor key_matrices(const Tensor& expansion, const LatentSizes& sizes) {
    return transposed(slice_rows(by_head(expansion, sizes), 0, sizes.plain));
}

Tensor value_matrices(const Tensor& expansion, const LatentSizes& sizes) {
    return slice_rows(by_head(expansion, sizes), sizes.plain, sizes.value);
}

// The oldest files hold only attn_kv_b. Some later ones hold its two parts as well, each as one matrix.
void update_old_tensors(const Scope& layer, const LatentSizes& sizes) {
    if (!layer.has_tensor("attn_kv_b")) return;
    const Tensor& expansion = layer.tensor("attn_kv_b");
    if (layer.has_tensor("attn_k_b")) {
        layer.put("attn_k_b", reshaped(layer.tensor("attn_k_b"), {sizes.plain, sizes.latent, sizes.heads}));
        layer.put("attn_v_b", reshaped(layer.tensor("attn_v_b"), {sizes.latent, sizes.value, sizes.heads}));
    } else {
        layer.put("attn_k_b", key_matrices(expansion, sizes));
        layer.put("attn_v_b", value_matrices(expansion, sizes));
    }
}

Norm latent_norm(const Scope& layer, std::string_view name, int width, const LatentOptions& options) {
    Norm norm = layer.norm(name, width);
    norm.epsilon = options.norm_epsilon;
    return norm;
}

struct LatentQueries {
    ValueId value;
    Input low_rank;  // that they come from
};

// Appends `inputs`, with the queries or their low-rank form added.
LatentQueries project_queries(const Scope& layer, Project& inputs, int64_t width,
                              const LatentOptions& options) {
    if (!layer.has_tensor("attn_q_a")) {
        const ValueId queries = add_projection(layer, inputs, "attn_q", width);
        layer.append(inputs);
        return {queries, inputs.input};
    }
    const int rank = layer.size("attention.q_lora_rank");
    const Input compressed{add_projection(layer, inputs, "attn_q_a", rank),
                           latent_norm(layer, "attn_q_a_norm", rank, options)};
    layer.append(inputs);
    return {project(layer, compressed, layer.linear("attn_q_b", rank, width)), compressed};
}

}  // namespace

// With yarn_key, YaRN's magnitude moves from the rotated values to the whole score.
LatentOptions latent_positions(const Scope& model) {
    const double strength = 10 * model.factor(yarn_key, 0);
    const RopeId rope = rotary_embedding(model, Rope::Pairing::adjacent,
                                         {.first = model.size("attention.kv_lora_rank"),
                                          .magnitude = strength == 0 ? 1 : 1 / yarn_magnitude(model, 1)});
    const double magnitude = yarn_magnitude(model, strength);
    LatentOptions options{.rope = rope, .score_scale = magnitude * magnitude};
    if (const float scale = model.factor("attention.temperature_scale", 0); scale != 0) {
        options.temperature = {scale, model.size("attention.temperature_length")};
    }
    return options;
}

Branch latent_attention(const Scope& layer, const Input& input, const LatentOptions& options) {
    Plan& plan = layer.plan();
    const LatentSizes sizes = read_latent_sizes(layer);
    const auto [heads, latent, rotated, plain, value] = sizes;
    update_old_tensors(layer, sizes);

    Project inputs{input};
    const ValueId keys = add_projection(layer, inputs, "attn_kv_a_mqa", latent + rotated);
    std::optional<Combine::Gate> gate;
    if (options.gated) gate = {add_projection(layer, inputs, "attn_gate", heads), Function::sigmoid};
    const auto [queries, low_rank] = project_queries(layer, inputs, heads * (plain + rotated), options);
    const ValueId latent_queries = plan.add_value(heads * (latent + rotated));
    layer.append(ProjectHeads{queries, layer.linear("attn_k_b", plain, latent, heads), latent_queries});

    std::optional<Selection> selection;
    if (options.indexed) selection = select_positions(layer, input, low_rank, options.indexer_rope);
    const CacheId cache = plan.caches.add({.heads = 1,
                                           .key_size = latent + rotated,
                                           .value_size = latent,
                                           .latent = true,
                                           .gathered = selection.has_value()});
    layer.append(PrepareAttention{.queries = latent_queries,
                                  .keys = keys,
                                  .key_norm = latent_norm(layer, "attn_kv_a_norm", latent, options),
                                  .rope = options.rope,
                                  .temperature = options.temperature,
                                  .cache = cache});
    const ValueId mixed = plan.add_value(heads * latent);
    const auto scale = static_cast<float>(options.score_scale / std::sqrt(plain + rotated));
    layer.append(Attend{
        .queries = latent_queries, .cache = cache, .scale = scale, .output = mixed, .selection = selection});

    const ValueId values = plan.add_value(heads * value);
    layer.append(ProjectHeads{mixed, layer.linear("attn_v_b", latent, value, heads), values});
    if (gate) layer.append(Combine{.input = {values}, .output = values, .gate = gate});
    return project_to_stream(layer, "attn_output", values);
}

void map_latent_sizes(const Mapping& model) {
    const auto size = [&](const char* key, int fallback) {
        return model.size(key, {.max = max_head_size, .fallback = fallback});
    };
    const int latent = size("kv_lora_rank", 512);
    const int rotated = model.size("qk_rope_head_dim", {.min = 0, .max = max_head_size, .fallback = 64});
    model.set("attention.head_count_kv", 1);
    model.set("attention.kv_lora_rank", latent);
    model.set("attention.key_length", latent + rotated);
    model.set("attention.key_length_mla", size("qk_nope_head_dim", 128) + rotated);
    model.set("attention.value_length_mla", size("v_head_dim", 128));
    model.set("rope.dimension_count", rotated);
    if (model.config().contains("q_lora_rank")) model.copy_size("attention.q_lora_rank", {"q_lora_rank"});
}

void map_latent_positions(const Mapping& model) {
    const std::string key = rope_key(model, "mscale_all_dim");
    if (model.config().number(key, 0) == 0) return;
    model.allow_only(model.first_key({rope_key(model, "rope_type"), rope_key(model, "type")}),
                     {"yarn", "deepseek_yarn", "default"});
    model.set(yarn_key, model.number(key, {.min = 0}) / 10);
    const double factor = model.number_set("rope.scaling.factor", 1);
    model.set("rope.scaling.attn_factor",
              model.number_set("rope.scaling.attn_factor", 1) * rope_formulas::magnitude_for(factor));
}

void map_latent_attention(const Mapping& layer, const std::string& block, const std::string& output) {
    const int rotated = layer.size_set("rope.dimension_count", 0);
    const LatentSizes sizes{layer.size_set("attention.head_count"), layer.size_set("attention.kv_lora_rank"),
                            rotated, layer.size_set("attention.key_length_mla") - rotated,
                            layer.size_set("attention.value_length_mla")};
    if (layer.config().contains("q_lora_rank")) {
        layer.rename(block + ".q_a_proj", "attn_q_a");
        layer.rename(block + ".q_a_layernorm", "attn_q_a_norm");
        layer.rename(block + ".q_b_proj", "attn_q_b");
    } else {
        layer.rename(block + ".q_proj", "attn_q");
    }
    layer.rename(block + ".kv_a_proj_with_mqa", "attn_kv_a_mqa");
    layer.rename(block + ".kv_a_layernorm", "attn_kv_a_norm");
    layer.rename(block + ".kv_b_proj", "attn_k_b",
                 [&](const Tensor& tensor) { return key_matrices(tensor, sizes); });
    layer.rename(block + ".kv_b_proj", "attn_v_b",
                 [&](const Tensor& tensor) { return value_matrices(tensor, sizes); });
    layer.rename(block + "." + output, "attn_output");
}

}  // namespace taruca
