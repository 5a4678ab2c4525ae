// DeepSeek V4: several residual streams, attention over a window and a compressed cache, and experts that in
// the first layers follow from the token alone.
#include <algorithm>

#include "base/error.h"
#include "models/architecture.h"
#include "models/blocks/compressed_attention.h"
#include "models/blocks/indexer.h"
#include "models/blocks/mtp.h"
#include "models/blocks/streams.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::deepseek4 {
namespace {

constexpr std::string_view sparse_type = "compressed_sparse_attention";
constexpr std::string_view heavy_type = "heavily_compressed_attention";

// The experts of each row's token.
ValueId look_up_experts(const Scope& model, const Scope& layer) {
    const int count = layer.size("expert_count");
    const Tensor& stored = layer.tensor("ffn_gate_tid2eid");
    check_shape(stored, std::array<int64_t, 2>{layer.size("expert_used_count", {.max = count}),
                                               model.tensor("token_embd").row_count()});
    const Tensor checked = map_values(stored, [count, name = stored.name](float expert) {
        if (expert >= 0 && expert < static_cast<float>(count)) return expert;
        fail("the tensor {} names the expert {}, but there are {}", name, expert, count);
    });
    const ValueId choices = model.plan().add_value(stored.row_length());
    model.append(Embed{.table = model.plan().matrices.add(checked), .output = choices});
    return choices;
}

// An MTP block reads its streams by weights of its own. llama.cpp has no name for those beside the model's,
// and refuses a file with a tensor that it does not know, so they are stored as settings.
constexpr std::array reader_parts{"fn", "base", "scale"};

std::string reader_key(int block, std::string_view part) {
    return fmt::format("taruca.blk.{}.output_hc_{}", block, part);
}

bool has_own_reader(const Scope& block) {
    if (block.has_tensor("nextn.output_hc_fn")) return true;
    if (!block.has_setting(reader_key(block.layer_index(), "fn"))) return false;
    const int64_t streams = block.size("hyper_connection.count");
    for (const std::string part : reader_parts) {
        const std::string key = reader_key(block.layer_index(), part);
        const std::vector<double> numbers = block.numbers(key);
        const Tensor flat = tensor_from_floats(key, {std::ssize(numbers)},
                                               std::vector<float>(numbers.begin(), numbers.end()));
        block.put("nextn.output_hc_" + part,
                  part == "fn" ? reshaped(flat, {streams * block.size("embedding_length"), streams}) : flat);
    }
    return true;
}

ValueId build(const Scope& model) {
    model.assume({{"rope.freq_base_swa", model.number("rope.freq_base", {.min = 1, .max = 1e12})},
                  {"rope.dimension_count_swa", model.size("rope.dimension_count")}});
    const RopeId plain = rotary_embedding(model, Rope::Pairing::adjacent, {.windowed = true});
    const RopeId scaled =
        rotary_embedding(model, Rope::Pairing::adjacent, {.base_key = "attention.compress_rope_freq_base"});
    model.plan().ropes[scaled].magnitude = 1;

    // All tables come before the layers, which ranks can then share out.
    std::vector<ValueId> choices;
    const int hashed =
        model.size("hash_layer_count", {.min = 0, .max = static_cast<int>(model.layers().size())});
    choices.reserve(hashed);
    for (int index = 0; index < hashed; ++index)
        choices.push_back(look_up_experts(model, model.layer(index)));

    const auto build_layer = [=](const Scope& layer, const Residual& streams) {
        const RopeId rope = layer.size("attention.compress_ratios", {.min = 0}) == 0 ? plain : scaled;
        ExpertsOptions options{.renormalize = true,
                               .gating = gating::root_of_softplus,
                               .activation = clamped_before_silu(layer)};
        if (layer.layer_index() < hashed) options.choices = choices[layer.layer_index()];
        layer.ignore("exp_probs_b_vl.");  // for images
        add_to_balanced_streams(layer, "hc_attn", streams, [&](const Residual& x) {
            return compressed_attention(layer, rms_norm(layer, "attn_norm", x), rope);
        });
        add_to_balanced_streams(layer, "hc_ffn", streams, [&](const Residual& x) {
            return experts(layer, rms_norm(layer, "ffn_norm", x), options);
        });
    };
    const Residual streams = spread_to_streams(model, embed(model));
    for (const Scope& layer : model.layers()) build_layer(layer, streams);
    return logits_of_streams(
        model, streams, build_layer, [model](const Scope& owner, bool is_block, const Residual& all) {
            const Residual x = is_block && has_own_reader(owner)
                                   ? read_balanced_streams(owner, "nextn.output_hc", all)
                                   : read_balanced_streams(model, "output_hc", all);
            return rms_norm(owner, is_block ? "nextn.shared_head_norm" : "output_norm", x);
        });
}

// transformers saves RoPE's settings in two groups. The published config has YaRN's alone, for the compressed
// layers.
void map_positions(const Mapping& model) {
    const std::string group = "rope_parameters.compress";
    for (const std::string_view field : model.keys_under(group))
        model.assume({{fmt::format("rope_scaling.{}", field),
                       *model.config().find(fmt::format("{}.{}", group, field))}});
    const int size = model.size_set("attention.key_length");
    model.assume({{"partial_rotary_factor", model.config().contains("qk_rope_head_dim")
                                                ? 1.0 * model.size("qk_rope_head_dim") / size
                                                : 0.125}});
    model.allow_only("rope_parameters.main.rope_type", {"default"});
    model.allow_only(rope_key(model, "attention_factor"), {1});
    for (const char* field : {"mscale", "mscale_all_dim"}) model.forbid(rope_key(model, field));
    map_rope(model, {.partial = true, .by_layer_type = true});
    const auto base = [&](const std::string& nested, const std::string& flat, double fallback) {
        return model.number(model.first_key({nested + ".rope_theta", flat}),
                            {.min = 1, .max = 1e12, .fallback = fallback});
    };
    for (const char* key : {"rope.freq_base", "rope.freq_base_swa"})
        model.set(key, base("rope_parameters.main", "rope_theta", 10000));
    model.set("attention.compress_rope_freq_base", base(group, "compress_rope_theta", 160000));
    model.set("rope.dimension_count_swa", model.size_set("rope.dimension_count"));
    model.set("rope.scaling.attn_factor", 1.0);
}

std::string_view type_of(const Mapping& layer, int layers) {
    const int index = layer.layer_index();
    if (index >= layers) return "sliding_attention";
    if (layer.config().contains("layer_types")) {
        const Settings::Texts& types = layer.config().texts("layer_types");
        if (index < std::ssize(types) && (types[index] == sparse_type || types[index] == heavy_type ||
                                          types[index] == "sliding_attention"))
            return types[index];
        fail(ErrorKind::unsupported, "config.json's layer_types give layer {} no type that Taruca supports",
             index);
    }
    const int ratio =
        layer.size("compress_ratios", {.min = 0, .fallback = index > 2 && index % 2 == 1 ? 4 : 128});
    if (ratio == 0 || ratio == 4 || ratio == 128)
        return ratio == 0 ? "sliding_attention" : ratio == 4 ? sparse_type : heavy_type;
    fail(ErrorKind::unsupported, "config.json has {} among its compress_ratios; Taruca supports 0, 4 and 128",
         ratio);
}

int count_hashed_layers(const Mapping& model, int layers) {
    if (!model.config().contains("mlp_layer_types"))
        return std::min(model.size("num_hash_layers", {.min = 0, .fallback = 3}), layers);
    const Settings::Texts& types = model.config().texts("mlp_layer_types");
    const auto rest = std::ranges::find_if(types, [](const std::string& type) { return type != "hash_moe"; });
    if (std::count(rest, types.end(), "moe") == types.end() - rest)
        return std::min(static_cast<int>(rest - types.begin()), layers);
    fail(ErrorKind::unsupported, "config.json's mlp_layer_types must be some of hash_moe, and then only moe");
}

// Returns whether there is such a block.
bool map_head(const Mapping& model, int index, const std::string& from) {
    if (!model.has(from + "e_proj.weight")) return false;
    map_split_join(model, index, from + "e_proj", from + "h_proj");
    model.locate_layer(index, from);
    const Mapping block = model.layer(index);
    block.rename("enorm", "nextn.enorm");
    block.rename("hnorm", "nextn.hnorm");
    block.rename("norm", "nextn.shared_head_norm");
    for (const std::string part : reader_parts) {
        const Tensor weights = block.take("hc_head_" + part);
        if (is_stand_in(weights)) continue;
        const std::vector<float> values = read_floats(weights);
        model.set(reader_key(index, part), Settings::Numbers(values.begin(), values.end()));
    }
    return true;
}

void map(const Mapping& model) {
    model.assume({{"routed_scaling_factor", 1.5},
                  {"norm_topk_prob", true},
                  {"n_shared_experts", 1},
                  {"index_n_heads", 64},
                  {"index_topk", 512}});
    model.allow_only("scoring_func", {"sqrtsoftplus"});
    model.allow_only("topk_method", {"noaux_tc"});
    model.allow_only("norm_topk_prob", {true});  // transformers ignores it
    for (const char* key : {"num_key_value_heads", "n_group"}) model.allow_only(key, {1});
    model.copy_size("embedding_length", {"hidden_size"});
    model.copy_size("attention.head_count", {"num_attention_heads"});
    model.set("attention.head_count_kv", 1);
    for (const char* key : {"attention.key_length", "attention.value_length"})
        model.copy_size(key, {"head_dim"}, {.max = max_head_size, .fallback = 512});
    model.copy_size("attention.q_lora_rank", {"q_lora_rank"}, {.fallback = 1024});
    model.copy_size("attention.sliding_window", {"sliding_window"}, {.fallback = 128});
    model.copy_size("attention.output_group_count", {"o_groups"}, {.fallback = 8});
    model.copy_size("attention.output_lora_rank", {"o_lora_rank"}, {.fallback = 1024});
    model.copy_size("context_length", {"max_position_embeddings"}, {.fallback = 1 << 20});
    const int layers = model.copy_size("block_count", {"num_hidden_layers"}, {.max = max_layers});
    map_frame(model, {.embedding = model.has("embed.weight") ? "embed" : "embed_tokens",
                      .output = model.has("lm_head.weight") ? "lm_head" : "head",
                      .norms = {}});
    map_balanced_streams(model, model.has("hc_head.hc_fn") ? "hc_head.hc_" : "hc_head_", "output_hc_");
    int blocks = layers;
    while (map_head(model, blocks, fmt::format("mtp.{}.", blocks - layers))) ++blocks;
    for (const char* other : {"mtp.", "aligner.", "image_"})
        model.ignore(other);  // DSpark's drafter, and vision
    model.set("block_count", blocks);
    if (blocks > layers) model.set("nextn_predict_layers", blocks - layers);

    map_positions(model);
    map_indexer_sizes(model);
    map_balanced_stream_sizes(model);
    map_routing(model, gating::root_of_softplus);
    map_clamps(model);
    const int hashed = count_hashed_layers(model, layers);
    model.set("hash_layer_count", hashed);
    const auto rate = [&](const char* own, std::string_view type, int fallback) {
        return model.size(model.first_key({own, fmt::format("compress_rates.{}", type)}),
                          {.fallback = fallback});
    };
    model.set_by_layer("attention.compress_ratios", [&](const Mapping& layer) {
        const std::string_view type = type_of(layer, layers);
        return type == sparse_type  ? rate("compress_rate_csa", type, 4)
               : type == heavy_type ? rate("compress_rate_hca", type, 128)
                                    : 0;
    });
    for (const Mapping& layer : model.layers()) {
        for (const char* name : {"attn_norm", "ffn_norm"}) layer.rename(name, name);
        for (const char* name : {"hc_attn_", "hc_ffn_"}) map_balanced_streams(layer, name, name);
        const std::string_view type = type_of(layer, layers);
        map_compressed_attention(layer, type != "sliding_attention", type == sparse_type);
        const bool is_hashed = layer.layer_index() < hashed;
        map_experts(layer, model.size("moe_intermediate_size"),
                    {.block = "ffn",
                     .gate = "w1",
                     .up = "w3",
                     .down = "w2",
                     .selection_bias = is_hashed && !layer.has("ffn.gate.bias") ? "" : "gate.bias"});
        map_shared_expert(layer, {.block = "ffn.shared_experts", .gate = "w1", .up = "w3", .down = "w2"});
        layer.ignore("ffn.gate.bias_");  // for images
        if (!is_hashed) continue;
        const Settings::Integers table = layer.take_integers("ffn.gate.tid2eid");
        const int64_t used = model.size_set("expert_used_count");
        const std::vector<float> experts(table.begin(), table.end() - std::ssize(table) % used);
        if (!experts.empty())
            layer.put("ffn_gate_tid2eid.weight",
                      tensor_from_floats("", {used, std::ssize(experts) / used}, experts));
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"deepseek4", {"deepseek_v4"}, build, map}};
}

}  // namespace taruca::architectures::deepseek4
