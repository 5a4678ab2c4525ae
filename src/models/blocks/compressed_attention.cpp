#include "models/blocks/compressed_attention.h"

#include <algorithm>
#include <cmath>

#include "models/blocks/indexer.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// The same angles for the end of a head of this size, one way or the other. Layers share the result.
RopeId at_end_of_head(Plan& plan, RopeId id, int size, bool backwards = false) {
    Rope rope = plan.ropes[id];
    rope.first = size - static_cast<int>(2 * rope.frequencies.size());
    if (backwards) std::ranges::transform(rope.frequencies, rope.frequencies.begin(), std::negate());
    const auto known = std::ranges::find_if(plan.ropes, [&](const Rope& other) {
        return other.first == rope.first && other.frequencies == rope.frequencies;
    });
    return known != plan.ropes.end() ? static_cast<RopeId>(known - plan.ropes.begin()) : plan.ropes.add(rope);
}

Branch grouped_output(const Scope& layer, ValueId heads) {
    const int width = layer.plan().width(heads);
    const int groups = layer.size("attention.output_group_count", {.max = max_head_size});
    const int rank = layer.size("attention.output_lora_rank", {.max = max_size / groups});
    layer.require_divisor("attention.output_group_count", groups, width, "values of attention");
    layer.put("attn_output_a", reshaped(layer.tensor("attn_output_a"), {width / groups, rank, groups}));
    const ValueId low = layer.plan().add_value(groups * rank);
    layer.append(ProjectHeads{heads, layer.linear("attn_output_a", width / groups, rank, groups), low});
    return project_to_stream(layer, "attn_output_b", low);
}

void map_compressor(const Mapping& layer, const std::string& from, const std::string& to) {
    layer.rename(from + ".wkv", to + "_kv");
    layer.rename(from + ".wgate", to + "_gate");
    layer.rename(from + ".norm", to + "_norm");
    layer.move(from + ".ape", to + "_ape.weight");
}

}  // namespace

Branch compressed_attention(const Scope& layer, const Input& input, RopeId rope) {
    Plan& plan = layer.plan();
    const auto turned = static_cast<int>(2 * plan.ropes[rope].frequencies.size());
    const int heads = layer.size("attention.head_count", {.max = max_head_size});
    const int size = layer.size("attention.key_length", {.min = turned, .max = max_head_size});
    const int rank = layer.size("attention.q_lora_rank");
    Project inputs{input};
    const Input low_rank{add_projection(layer, inputs, "attn_q_a", rank), layer.norm("attn_q_a_norm", rank)};
    const ValueId keys = add_projection(layer, inputs, "attn_kv", size);
    layer.append(inputs);

    const Cache shape{.heads = 1, .key_size = size, .value_size = size, .latent = true, .gathered = true};
    Cache window = shape;
    window.window = layer.size("attention.sliding_window");
    const PrepareAttention prepare{
        .queries = project(layer, low_rank, layer.linear("attn_q_b", rank, heads * size)),
        .keys = keys,
        .query_norm = layer.unweighted_norm(size),
        .key_norm = layer.norm("attn_kv_a_norm", size),
        .rope = at_end_of_head(plan, rope, size),
        .cache = plan.caches.add(window)};
    Attend attend{.queries = prepare.queries,
                  .cache = prepare.cache,
                  .scale = 1 / std::sqrt(static_cast<float>(size)),
                  .output = plan.add_value(heads * size),
                  .sinks = layer.vector("attn_sinks.weight", {heads}),
                  .output_rope = at_end_of_head(plan, rope, size, true)};
    if (const int run = layer.size("attention.compress_ratios", {.min = 0, .max = max_run}); run != 0) {
        if (layer.has_tensor("indexer.proj")) {
            const int indexer_size = layer.size("attention.indexer.key_length", {.min = turned});
            attend.selection =
                select_entries(layer, input, low_rank, at_end_of_head(plan, rope, indexer_size), run);
        }
        Cache compressed = shape;
        compressed.stride = run;
        attend.nearby = prepare.cache;
        attend.cache = compressed_cache(layer, input, "attn_compressor", compressed, *prepare.rope);
    }
    layer.append(prepare);
    layer.append(attend);
    return grouped_output(layer, attend.output);
}

void map_compressed_attention(const Mapping& layer, bool compressed, bool indexed) {
    // A PEFT adapter has the names of a loaded model.
    for (const auto& [from, to] : {Rename{"q_a_proj", "attn_q_a"},
                                   {"q_b_proj", "attn_q_b"},
                                   {"kv_proj", "attn_kv"},
                                   {"o_b_proj", "attn_output_b"},
                                   {"compressor.kv_proj", "attn_compressor_kv"},
                                   {"compressor.gate_proj", "attn_compressor_gate"},
                                   {"compressor.indexer.kv_proj", "indexer_compressor_kv"},
                                   {"compressor.indexer.gate_proj", "indexer_compressor_gate"},
                                   {"compressor.indexer.q_b_proj", "indexer.attn_q_b"},
                                   {"compressor.indexer.scorer.weights_proj", "indexer.proj"}}) {
        const std::string name = fmt::format("self_attn.{}", from);
        if (layer.has(name + ".weight")) layer.rename(name, to);
    }
    layer.rename("attn.wq_a", "attn_q_a");
    layer.rename("attn.q_norm", "attn_q_a_norm");
    layer.rename("attn.wq_b", "attn_q_b");
    layer.rename("attn.wkv", "attn_kv");
    layer.rename(layer.has("attn.norm.weight") ? "attn.norm" : "attn.kv_norm", "attn_kv_a_norm");
    // As a stack, each group is calibrated on its own inputs.
    layer.rename("attn.wo_a", "attn_output_a", [&](const Tensor& matrix) {
        return reshaped(matrix, {matrix.row_length(), layer.size_set("attention.output_lora_rank"),
                                 layer.size_set("attention.output_group_count")});
    });
    layer.rename("attn.wo_b", "attn_output_b");
    layer.move("attn.attn_sink", "attn_sinks.weight");
    if (compressed) map_compressor(layer, "attn.compressor", "attn_compressor");
    if (!indexed) return;
    map_compressor(layer, "attn.indexer.compressor", "indexer_compressor");
    layer.rename("attn.indexer.wq_b", "indexer.attn_q_b");
    layer.rename("attn.indexer.weights_proj", "indexer.proj");
}

}  // namespace taruca
