#include "models/blocks/indexer.h"

#include <algorithm>

#include "base/error.h"

namespace taruca {
namespace {

Cache indexer_cache(const Scope& layer, std::optional<RopeId> rope, int run) {
    const auto turned = rope ? static_cast<int>(2 * layer.plan().ropes[*rope].frequencies.size()) : 1;
    const int size = layer.size("attention.indexer.key_length", {.min = turned, .max = max_head_size});
    return {.heads = 1, .key_size = size, .value_size = size, .latent = true, .stride = run};
}

int indexer_heads(const Scope& layer) {
    return layer.size("attention.indexer.head_count", {.max = max_head_size});
}

// attention.indexer.top_k counts positions.
int chosen_runs(const Scope& layer, const char* run_key, int run) {
    const int positions = layer.size("attention.indexer.top_k");
    layer.require_divisor(run_key, run, positions, "chosen positions");
    return positions / run;
}

CacheId append_compress(const Scope& layer, Compress compress, const Cache& shape) {
    Plan& plan = layer.plan();
    compress.pending =
        plan.caches.add(pending_cache(shape, plan.width(compress.keys), compress.gates.has_value()));
    compress.cache = plan.caches.add(shape);
    layer.append(compress);
    return compress.cache;
}

Compress::Gates add_pooling_gates(const Scope& layer, Project& inputs, const std::string& name, int width,
                                  int run) {
    return {add_projection(layer, inputs, name + "_gate", width),
            layer.vector(name + "_ape.weight", {width, run})};
}

ValueId indexer_queries(const Scope& layer, const Input& low_rank, const Cache& shape) {
    return project(layer, low_rank,
                   layer.linear("indexer.attn_q_b", layer.plan().width(low_rank.value),
                                indexer_heads(layer) * shape.key_size));
}

ValueId append_select(const Scope& layer, const PrepareAttention& prepare, std::optional<ValueId> weights,
                      int count) {
    const ValueId choices = layer.plan().add_value(count);
    layer.append(prepare);
    layer.append(Select{prepare.queries, weights, prepare.cache, choices});
    return choices;
}

// The list leaves out an MTP head.
bool has_own_indexer(const Scope& layer) {
    const char* key = "attention.indexer.types";
    const bool is_listed = layer.has_setting(key) && layer.layer_index() < std::ssize(layer.integers(key));
    return is_listed ? layer.integers(key)[layer.layer_index()] != 0 : layer.has_tensor("indexer.attn_k");
}

std::optional<Selection> latest_selection(const Plan& plan) {
    const size_t begin = plan.passes.empty() ? 0 : plan.passes.back().end;
    for (size_t index = plan.operations.size(); index > begin; --index) {
        if (const auto* attend = std::get_if<Attend>(&plan.operations[index - 1])) return attend->selection;
    }
    return std::nullopt;
}

}  // namespace

std::optional<Selection> select_positions(const Scope& layer, const Input& input, const Input& low_rank,
                                          std::optional<RopeId> rope) {
    Plan& plan = layer.plan();
    if (!has_own_indexer(layer)) {
        layer.ignore("indexer");
        return latest_selection(plan);
    }
    const char* run_key = "attention.indexer.kpool";
    const int run = layer.size(run_key, {.max = max_run, .fallback = 1});
    const Cache shape = indexer_cache(layer, rope, run);
    const int size = shape.key_size;
    // transformers gives this norm its own epsilon.
    const Norm norm{size, 1e-6F, layer.vector("indexer.k_norm.weight", {size}),
                    layer.vector("indexer.k_norm.bias", {size}), true};

    PrepareAttention prepare{.queries = indexer_queries(layer, low_rank, shape), .rope = rope};
    Project inputs{input};
    const ValueId keys = add_projection(layer, inputs, "indexer.attn_k", size);
    const ValueId weights = add_projection(layer, inputs, "indexer.proj", indexer_heads(layer));
    if (layer.has_setting(run_key)) {
        const Compress::Gates gates = add_pooling_gates(layer, inputs, "indexer_compressor", size, run);
        layer.append(inputs);
        layer.append(Combine{{keys, norm}, keys});
        prepare.cache = append_compress(layer, {.keys = keys, .gates = gates, .rope = rope}, shape);
    } else {
        layer.append(inputs);
        prepare.keys = keys;
        prepare.key_norm = norm;
        prepare.cache = plan.caches.add(shape);
    }
    return Selection{append_select(layer, prepare, weights, chosen_runs(layer, run_key, run)), run,
                     layer.flag("attention.indexer.kpool_select_tail", true)};
}

Selection select_entries(const Scope& layer, const Input& input, const Input& low_rank, RopeId rope,
                         int run) {
    const Cache shape = indexer_cache(layer, rope, run);
    const ValueId queries = indexer_queries(layer, low_rank, shape);
    const ValueId weights = project(
        layer, input, layer.linear("indexer.proj", layer.plan().width(input.value), indexer_heads(layer)));
    const CacheId cache = compressed_cache(layer, input, "indexer_compressor", shape, rope);
    return {append_select(layer, {.queries = queries, .rope = rope, .cache = cache}, weights,
                          layer.size("attention.indexer.top_k"))};
}

Selection select_runs(const Scope& layer, const Input& input, RopeId rope, int run) {
    const Cache shape = indexer_cache(layer, rope, run);
    Project inputs{input};
    const ValueId queries =
        add_projection(layer, inputs, "indexer.q_proj", indexer_heads(layer) * shape.key_size);
    const ValueId keys = add_projection(layer, inputs, "indexer.k_proj", shape.key_size);
    layer.append(inputs);
    const PrepareAttention prepare{
        .queries = queries,
        .query_norm = layer.norm("indexer.q_norm", shape.key_size),
        .rope = rope,
        .cache = append_compress(
            layer, {.keys = keys, .norm = layer.norm("indexer.k_norm", shape.key_size), .rope = rope},
            shape)};
    return {append_select(layer, prepare, {}, chosen_runs(layer, "attention.compress_ratios", run)), run,
            true};
}

CacheId compressed_cache(const Scope& layer, const Input& input, const std::string& name, const Cache& shape,
                         RopeId rope) {
    const bool overlaps = layer.tensor(name + "_kv").row_count() != shape.key_size;
    const int width = shape.key_size * (overlaps ? 2 : 1);
    Project inputs{input};
    const Compress compress{.keys = add_projection(layer, inputs, name + "_kv", width),
                            .gates = add_pooling_gates(layer, inputs, name, width, shape.stride),
                            .norm = layer.norm(name + "_norm", shape.key_size),
                            .rope = rope};
    layer.append(inputs);
    return append_compress(layer, compress, shape);
}

void map_indexer_sizes(const Mapping& model) {
    model.copy_size("attention.indexer.head_count", {"index_n_heads"});
    model.copy_size("attention.indexer.key_length", {"index_head_dim"}, {.fallback = 128});
    model.copy_size("attention.indexer.top_k", {"index_topk"}, {.fallback = 2048});
}

Settings::Integers layers_with_indexers(const Mapping& model) {
    const int layers = model.size("num_hidden_layers", {.max = max_layers});
    const std::string key = model.first_key({"indexer_types", "index_topk_pattern"});
    Settings::Integers flags;
    if (const auto* letters = std::get_if<std::string>(model.config().find(key))) {
        for (const char letter : *letters) flags.push_back(letter == 'F' ? 1 : letter == 'S' ? 0 : -1);
    } else if (model.config().contains(key)) {
        for (const std::string& type : model.config().texts(key))
            flags.push_back(type == "full" ? 1 : type == "shared" ? 0 : -1);
    } else {
        const int period = model.size("index_topk_freq", {.fallback = 1});
        const int offset = model.size("index_skip_topk_offset", {.fallback = 2});
        for (int layer = 0; layer < layers; ++layer)
            flags.push_back(std::max(layer - offset + 1, 0) % period == 0 ? 1 : 0);
    }
    if (std::ssize(flags) < layers || std::ranges::count(flags, -1) > 0 || flags[0] == 0) {
        fail("config.json's {} must mark each of the {} layers as full or shared, and the first as full", key,
             layers);
    }
    flags.resize(layers);
    return flags;
}

void map_indexer(const Mapping& layer) {
    for (const auto& [from, to] :
         {Rename{"wq_b", "attn_q_b"}, {"wk", "attn_k"}, {"k_norm", "k_norm"}, {"weights_proj", "proj"}})
        layer.rename(fmt::format("self_attn.indexer.{}", from), fmt::format("indexer.{}", to));
}

}  // namespace taruca
