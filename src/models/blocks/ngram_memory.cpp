#include "models/blocks/ngram_memory.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "models/blocks/recurrent.h"
#include "models/blocks/streams.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int max_ngram = 8;
constexpr int max_dilated_taps = 16;
constexpr int max_ngram_heads = 64;  // of each length

const Settings::Integers& list_of(const Scope& model, const char* key, int count) {
    const Settings::Integers& list = model.integers(key);
    if (std::ssize(list) == count) return list;
    fail("the model's setting {} has {} entries, but must have {}", model.full_key(key), list.size(), count);
}

std::vector<EmbedNgrams::Head> ngram_heads(const Scope& model, int longest, int64_t table_rows) {
    const int each = model.size("ple.heads_per_ngram", {.max = max_ngram_heads});
    const Settings::Integers& firsts = list_of(model, "ple.head_offsets", each * (longest - 1));
    const Settings::Integers& counts = list_of(model, "ple.head_vocab_sizes", each * (longest - 1));
    std::vector<EmbedNgrams::Head> heads;
    for (int head = 0; head < std::ssize(firsts); ++head) {
        if (firsts[head] < 0 || counts[head] < 1 || counts[head] > table_rows - firsts[head]) {
            fail("the model's setting {} puts {} rows at {}, but its table of n-grams has {}",
                 model.full_key("ple.head_offsets"), counts[head], firsts[head], table_rows);
        }
        heads.push_back({2 + head / each, firsts[head], counts[head]});
    }
    return heads;
}

// A token reaches the operation as a value, since a rank may know only its own share of the tokens.
ValueId token_numbers(const Scope& model, int64_t vocabulary) {
    const MatrixId table = model.plan().matrices.add(
        computed_tensor("token_numbers", {1, vocabulary}, [](int64_t first, std::span<float> numbers) {
            std::iota(numbers.begin(), numbers.end(), static_cast<float>(first + 1));
        }));
    const ValueId numbers = model.plan().add_value(1);
    model.append(Embed{.table = table, .output = numbers});
    return numbers;
}

// With zeros between the taps.
Tensor dilated(const Tensor& weights, int dilation) {
    const int64_t taps = weights.row_length();
    const int64_t span = (taps - 1) * dilation + 1;
    return computed_tensor(weights.name, {span, weights.row_count()},
                           [=](int64_t first, std::span<float> values) {
                               std::vector<float> stored(values.size() / span * taps);
                               read_floats(weights, first, stored);
                               std::ranges::fill(values, 0.0F);
                               for (int64_t index = 0; index < std::ssize(stored); ++index)
                                   values[index / taps * span + index % taps * dilation] = stored[index];
                           });
}

// One under the other.
Tensor joined_shards(std::vector<Tensor> shards) {
    const Tensor first = shards.front();
    std::vector<int64_t> starts{0};
    for (const Tensor& shard : shards) {
        if (shard.type != first.type || shard.row_length() != first.row_length())
            fail("the tensors {} and {} must have rows of one type and length", first.name, shard.name);
        starts.push_back(starts.back() + shard.row_count());
    }
    return {first.name,
            first.type,
            {first.row_length(), starts.back()},
            [starts, shards = std::move(shards), row_bytes = first.row_bytes()](int64_t row,
                                                                                std::span<std::byte> bytes) {
                for (auto index = std::ranges::upper_bound(starts, row) - starts.begin() - 1; !bytes.empty();
                     row = starts[++index]) {
                    const size_t count =
                        std::min<size_t>(bytes.size(), (starts[index + 1] - row) * row_bytes);
                    shards[index].read(row - starts[index], bytes.first(count));
                    bytes = bytes.subspan(count);
                }
            }};
}

void map_ngram_table(const Mapping& model, const Mapping& layer) {
    const std::string name = "ple.ple_embedding.ngram_embedding.";
    std::vector<Tensor> shards;
    while (layer.has(fmt::format("{}shard_{}.weight", name, shards.size())))
        shards.push_back(layer.take(fmt::format("{}shard_{}.weight", name, shards.size())));
    const Tensor table = shards.empty() ? layer.take(name + "weight") : joined_shards(std::move(shards));
    model.put("per_layer_token_embd.weight", table);
    model.set("embedding_length_per_layer_input", table.row_length());
    if (layer.has(name + "weight_scale"))
        model.put("per_layer_token_embd.scale", layer.take(name + "weight_scale"));
}

}  // namespace

std::optional<ValueId> embed_ngrams(const Scope& model) {
    if (!model.has_setting("ple.layers")) return std::nullopt;
    list_of(model, "ple.layers", 1);  // a file has room for one layer's hashes
    Plan& plan = model.plan();
    const int longest = model.size("ple.ngram_size", {.min = 2, .max = max_ngram});
    const int64_t rows = model.tensor("per_layer_token_embd").row_count();
    const int size = model.size("embedding_length_per_layer_input", {.max = max_head_size});
    const Token separator = model.size("ple.eos_token_id", {.min = 0});
    EmbedNgrams embed{.numbers = token_numbers(model, model.tensor("token_embd").row_count()),
                      .table = model.matrix("per_layer_token_embd", {size, rows}),
                      .multipliers = list_of(model, "ple.layer_multipliers", longest),
                      .heads = ngram_heads(model, longest, rows),
                      .separator = separator,
                      .placeholder = model.size("ple.image_token_id", {.min = 0, .fallback = separator}),
                      .state = plan.states.add({1, longest - 1, 1})};
    embed.output = plan.add_value(std::ssize(embed.heads) * size);
    model.append(embed);
    if (const char* scale = "per_layer_token_embd.scale"; model.has_exact_tensor(scale))
        model.append(Combine{
            .input = {embed.output}, .output = embed.output, .learned_scale = model.vector(scale, {1})});
    return embed.output;
}

void add_ngram_memory(const Scope& layer, std::optional<ValueId> ngrams, const Residual& streams) {
    if (!ngrams || layer.integers("ple.layers").front() != layer.layer_index()) return;
    Plan& plan = layer.plan();
    const int width = plan.width(streams.value);
    const int size = layer.size("embedding_length");
    Project inputs{{*ngrams}};
    const ValueId keys = add_projection(layer, inputs, "ple_key", width);
    const ValueId value = add_projection(layer, inputs, "ple_value", size);
    layer.append(inputs);

    const ValueId queries = plan.add_value(width);
    const ValueId matches = plan.add_value(width / size);
    const ValueId taken = plan.add_value(width);
    layer.append(Combine{{keys, stream_norm(layer, "ple_norm_key")}, keys});
    layer.append(Combine{{streams.value, stream_norm(layer, "ple_norm_query")}, queries});
    layer.append(MatchStreams{keys, queries, matches});
    layer.append(MixStreams{value, taken, size, {{matches, Function::sigmoid}}});
    const Combine add{.input = {taken}, .output = streams.value, .accumulate = true};
    layer.append(add);

    const int taps = layer.size("ple.conv_kernel", {.min = 2, .max = max_dilated_taps});
    const Tensor spread =
        dilated(reshaped(layer.tensor("ple_conv1d"), {taps, width}), layer.size("ple.ngram_size"));
    layer.put("ple_conv1d", spread);
    layer.append(Combine{{taken, stream_norm(layer, "ple_norm_conv")}, taken});
    convolve(layer, "ple_conv1d", taken, static_cast<int>(spread.row_length()), Function::silu);
    layer.append(add);
}

void map_ngram_memory(const Mapping& model) {
    const auto* numbers = std::get_if<Settings::Integers>(model.config().find("ple_layer_ids"));
    if (numbers == nullptr || numbers->empty()) return;
    if (numbers->size() > 1 || numbers->front() < 1 || numbers->front() > model.size_set("block_count"))
        fail(ErrorKind::unsupported,
             "config.json's ple_layer_ids must name just one of the layers, counted from 1");
    const Mapping layer = model.layer(static_cast<int>(numbers->front() - 1));
    model.set("ple.layers", Settings::Integers{layer.layer_index()});
    model.copy_size("ple.ngram_size", {"ngram_size"}, {.fallback = 3});
    model.copy_size("ple.heads_per_ngram", {"heads_per_ngram"}, {.fallback = 8});
    model.copy_size("ple.conv_kernel", {"ple_conv_kernel_size"}, {.fallback = 4});
    model.set("ple.eos_token_id", model.layer(0).size("eos_token_id", {.min = 0}));  // a list's first
    if (const std::string key = model.first_key({"outer.image_token_id", "image_token_id"});
        model.config().contains(key))
        model.copy_size("ple.image_token_id", {key}, {.min = 0});
    model.set("ple.layer_multipliers", layer.take_integers("ple.ple_embedding.layer_multipliers"));
    model.set("ple.head_offsets", layer.take_integers("ple.ple_embedding.ngram_heads_offsets"));
    model.set("ple.head_vocab_sizes", layer.take_integers("ple.ple_embedding.ngram_heads_vocab_sizes"));
    map_ngram_table(model, layer);
    layer.rename("ple.key_proj", "ple_key");
    layer.rename("ple.value_proj", "ple_value");
    layer.rename("ple.conv1d", "ple_conv1d", squeeze_taps);
    for (const std::string norm : {"norm_key", "norm_query", "norm_conv"})
        layer.rename("ple." + norm, "ple_" + norm, plus_one);
}

}  // namespace taruca
