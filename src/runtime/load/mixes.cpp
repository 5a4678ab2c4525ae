#include "runtime/load/mixes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "quant/fit_blocks.h"
#include "text/tokenizer/pattern.h"

namespace taruca {
namespace {

using enum TensorType;

constexpr auto mixes = std::to_array<Mix>({
    {"q2_k_s", 21, q2_k},   {"q2_k", 10, q2_k},     {"q3_k_s", 11, q3_k}, {"q3_k_m", 12, q3_k},
    {"q3_k_l", 13, q3_k},   {"iq4_xs", 30, iq4_xs}, {"mxfp4", 38, mxfp4}, {"mxfp4_moe", 38, mxfp4},
    {"iq4_nl", 25, iq4_nl}, {"q4_0", 2, q4_0},      {"q4_k_s", 14, q4_k}, {"q4_k_m", 15, q4_k},
    {"q4_1", 3, q4_1},      {"q5_0", 8, q5_0},      {"q5_k_s", 16, q5_k}, {"q5_k_m", 17, q5_k},
    {"q5_1", 9, q5_1},      {"q6_k", 18, q6_k},     {"q8_0", 7, q8_0},    {"bf16", 32, bf16},
    {"f16", 1, f16},        {"f32", 0, f32},
});

// What the rules ask about a tensor and its model.
struct Place {
    int64_t index;  // among its `count` like tensors, from the first layer on
    int64_t count;
    int64_t layers;
    int64_t heads_per_key;
    int64_t experts;
    bool calibrated;
};

using Condition = bool (*)(const Place&);
constexpr Condition always = [](const Place&) { return true; };
constexpr Condition few_keys = [](const Place& place) { return place.heads_per_key >= 4; };
constexpr Condition eight_experts = [](const Place& place) { return place.experts == 8; };
constexpr Condition like_70b = [](const Place& place) {
    return place.layers == 80 && place.heads_per_key == 8;
};
constexpr Condition first_two = [](const Place& place) { return place.index < 2; };
constexpr Condition first_four = [](const Place& place) { return place.index < 4; };
constexpr Condition first_sixteenth = [](const Place& place) { return place.index < place.count / 16; };
constexpr Condition first_eighth = [](const Place& place) { return place.index < place.count / 8; };
constexpr Condition early_if_calibrated = [](const Place& place) {
    return first_eighth(place) && place.calibrated;
};
constexpr Condition early_if_not = [](const Place& place) {
    return first_eighth(place) && !place.calibrated;
};
constexpr Condition ends_and_thirds = [](const Place& place) {
    return first_eighth(place) || place.index >= 7 * place.count / 8 ||
           (place.index - place.count / 8) % 3 == 2;
};

struct Rule {
    TensorRole role;
    std::string_view mixes;  // separated by spaces; empty for all
    Condition condition;
    TensorType type;
};

// The first that applies gives a tensor more bits than its mix's usual type.
constexpr auto rules = std::to_array<Rule>({
    {TensorRole::output, "q8_0", always, q8_0},
    {TensorRole::output, "", always, q6_k},
    {TensorRole::key, "", eight_experts, q8_0},
    {TensorRole::value, "", eight_experts, q8_0},
    {TensorRole::value, "q4_k_m q5_k_m", ends_and_thirds, q6_k},
    {TensorRole::value, "q2_k_s q2_k q3_k_s q3_k_m q4_k_s q4_k_m", like_70b, q5_k},
    {TensorRole::value, "q2_k_s q2_k", few_keys, q4_k},
    {TensorRole::value, "q2_k", always, q3_k},
    {TensorRole::value, "q3_k_m", first_two, q5_k},
    {TensorRole::value, "q3_k_m", always, q4_k},
    {TensorRole::value, "q3_k_l", always, q5_k},
    {TensorRole::value, "iq4_xs iq4_nl", few_keys, q5_k},
    {TensorRole::value, "q4_k_s", first_four, q5_k},
    {TensorRole::attention_output, "q2_k q3_k_s q3_k_m iq4_xs iq4_nl q4_k_s q4_k_m", eight_experts, q5_k},
    {TensorRole::attention_output, "q3_k_l", eight_experts, q3_k},
    {TensorRole::attention_output, "q2_k", always, q3_k},
    {TensorRole::attention_output, "q3_k_m", always, q4_k},
    {TensorRole::attention_output, "q3_k_l", always, q5_k},
    {TensorRole::down, "q2_k_s", first_eighth, q4_k},
    {TensorRole::down, "q2_k", always, q3_k},
    {TensorRole::down, "q3_k_m", first_sixteenth, q5_k},
    {TensorRole::down, "q3_k_m", always, q4_k},
    {TensorRole::down, "q3_k_l", always, q5_k},
    {TensorRole::down, "iq4_xs iq4_nl", early_if_not, q5_k},
    {TensorRole::down, "q4_0", early_if_calibrated, q4_1},
    {TensorRole::down, "q5_0", early_if_calibrated, q5_1},
    {TensorRole::down, "q4_k_s", first_eighth, q5_k},
    {TensorRole::down, "q4_k_m q5_k_m", ends_and_thirds, q6_k},
});

bool fills_blocks(const Tensor& tensor, TensorType type) {
    return tensor.row_length() % type_info(type).block_values == 0;
}

// One with blocks of 32, for rows that do not fill blocks of 256.
TensorType with_small_blocks(TensorType type) {
    constexpr std::pair<TensorType, TensorType> substitutes[] = {{q2_k, q4_0}, {q3_k, q4_0}, {iq4_xs, iq4_nl},
                                                                 {q4_k, q5_0}, {q5_k, q5_1}, {q6_k, q8_0}};
    for (const auto& [large, small] : substitutes) {
        if (large == type) return small;
    }
    return type;
}

TensorType type_in_mix(const Mix& mix, std::string_view name, TensorRole role, const Place& place) {
    if (mix.name == "mxfp4_moe") return contains(name, "_exps.") ? mxfp4 : q8_0;
    for (const Rule& rule : rules) {
        const bool in_mix = rule.mixes.empty() || has_word(rule.mixes, mix.name);
        if (rule.role == role && in_mix && rule.condition(place)) return rule.type;
    }
    return mix.usual;
}

int64_t layer_of(const std::string& name) {
    return name.starts_with("blk.") ? std::strtol(&name[4], nullptr, 10) : 0;
}

Place describe_model(const Settings& settings) {
    const auto size = [&](std::string_view key, int64_t fallback) {
        const std::string own = settings.own_key(key);
        if (const auto* list = std::get_if<Settings::Integers>(settings.find(own)))
            return list->empty() ? 0 : list->front();
        return std::clamp<int64_t>(settings.integer(own, fallback), 0, 1 << 24);
    };
    const int64_t heads = size("attention.head_count", 1);
    const int64_t key_heads = size("attention.head_count_kv", heads);
    return {.layers = size("block_count", 0),
            .heads_per_key = key_heads > 0 ? heads / key_heads : 0,
            .experts = size("expert_count", 0)};
}

}  // namespace

const Mix& find_mix(std::string_view name) {
    const std::string wanted = lower_case(name);
    std::vector<std::string_view> names;
    for (const Mix& mix : mixes) {
        if (mix.name == wanted || mix.name == wanted + "_m") return mix;
        names.push_back(mix.name);
    }
    fail_usage("cannot quantize to '{}'; choose one of {}", name, fmt::join(names, ", "));
}

TensorType find_writable_type(std::string_view name) {
    const std::optional<TensorType> type = find_tensor_type(name);
    if (type && (!is_quantized(*type) || std::ranges::count(fitted_types, *type) > 0)) return *type;
    std::string names;
    for (const TensorType known : fitted_types) names += fmt::format("{}, ", type_info(known).name);
    fail_usage("a tensor cannot be written as '{}'; choose one of {}bf16, f16, f32", name, names);
}

TensorRole role_of(const Checkpoint& checkpoint, const std::string& name) {
    const Tensor& tensor = checkpoint.tensors.at(name);
    if (!name.ends_with(".weight") || tensor.row_count() == 1 || tensor.row_length() == 1)
        return TensorRole::exact;
    if (name == "output.weight") return TensorRole::output;
    if (name == "token_embd.weight" && !checkpoint.tensors.contains("output.weight"))
        return TensorRole::output;
    // Small matrices that steer whole streams, and tables that are no layer's weights.
    for (const char* part : {".altup_", ".laurel_", ".loop_", "res_query.", "_clip.", ".attn_rel_bias.",
                             "_post_conv.", ".attn_k_conv.", ".attn_v_conv."}) {
        if (contains(name, part)) return TensorRole::exact;
    }
    constexpr std::pair<std::string_view, TensorRole> parts[] = {
        {"norm.", TensorRole::exact},          {"ffn_gate_inp", TensorRole::exact},
        {"conv1d", TensorRole::exact},         {"conv.conv.", TensorRole::exact},
        {"position_embd", TensorRole::exact},  {"token_types", TensorRole::exact},
        {"patch_embd", TensorRole::exact},     {"cls.", TensorRole::exact},
        {"_fn.", TensorRole::exact},           {"_ape.", TensorRole::exact},
        {"tid2eid", TensorRole::exact},        {"indexer.proj.", TensorRole::exact},
        {"token_embd", TensorRole::embedding}, {"embed_tokens", TensorRole::embedding},
        {"attn_q.", TensorRole::query},        {"attn_k.", TensorRole::key},
        {"attn_v.", TensorRole::value},        {"attn_kv_b.", TensorRole::value},
        {"attn_qkv.", TensorRole::fused_qkv},  {"attn_output.", TensorRole::attention_output},
        {"ffn_gate", TensorRole::gate_or_up},  {"ffn_up", TensorRole::gate_or_up},
        {"ffn_down", TensorRole::down}};
    for (const auto& [part, role] : parts) {
        if (contains(name, part)) return role;
    }
    return TensorRole::other;
}

TypesByName overridden_types(const Checkpoint& checkpoint, const Quantization& quantization) {
    TypesByName types;
    for (const auto& [source, type] : quantization.overrides) {
        const Pattern pattern(source);
        bool matched = false;
        for (const auto& [name, tensor] : checkpoint.tensors) {
            const TensorRole role = role_of(checkpoint, name);
            const bool as_output = role == TensorRole::output && pattern.occurs_in("output.weight");
            if (role == TensorRole::exact || !(as_output || pattern.occurs_in(repair_utf8(name)))) continue;
            matched = true;
            const TensorType fitting = fills_blocks(tensor, type) ? type : with_small_blocks(type);
            if (!fills_blocks(tensor, fitting)) {
                fail("{} cannot be {}: its rows of {} do not fill blocks", name, type_info(type).name,
                     tensor.row_length());
            }
            types.try_emplace(name, fitting);
        }
        if (!matched)
            fail("the pattern '{}' matches no matrix of the model; 'taruca inspect' lists them", source);
    }
    return types;
}

TypesByName choose_types(const Checkpoint& checkpoint, const Quantization& quantization) {
    const Mix& mix = find_mix(quantization.mix);
    const auto rule_role = [&](const std::string& name) {
        const TensorRole role = role_of(checkpoint, name);
        return role == TensorRole::fused_qkv ? TensorRole::value : role;
    };
    std::vector<int64_t> value_layers;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (rule_role(name) == TensorRole::value) value_layers.push_back(layer_of(name));
    }
    std::ranges::sort(value_layers);
    Place place = describe_model(checkpoint.settings);
    place.calibrated = quantization.calibration.has_value();

    TypesByName types = overridden_types(checkpoint, quantization);
    for (const auto& [name, tensor] : checkpoint.tensors) {
        const TensorRole role = rule_role(name);
        if (role == TensorRole::exact) continue;
        place.index = layer_of(name);
        place.count = place.layers;
        if (role == TensorRole::value) {
            place.index = std::ranges::lower_bound(value_layers, place.index) - value_layers.begin();
            place.count = std::ssize(value_layers);
        }
        TensorType type =
            quantization.pure || !is_quantized(mix.usual) ? mix.usual : type_in_mix(mix, name, role, place);
        if (!fills_blocks(tensor, type)) type = with_small_blocks(type);
        const bool shrinks =
            fills_blocks(tensor, type) && byte_count(type, tensor.row_length()) < tensor.row_bytes();
        const bool stays_float = !is_quantized(type) && (type == f32 || !is_quantized(tensor.type));
        types.try_emplace(name, shrinks || stays_float ? type : tensor.type);
    }
    return types;
}

}  // namespace taruca
