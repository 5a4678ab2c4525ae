#include <cmath>

#include "base/error.h"
#include "models/blocks/rope.h"
#include "models/blocks/rope_formulas.h"

namespace taruca {
namespace {

using namespace rope_formulas;

double rope_number(const Mapping& model, std::string_view field, const Allowed<double>& allowed) {
    return model.number(rope_key(model, field), allowed);
}

void put_divisors(const Mapping& model, std::string_view name, const std::vector<float>& divisors) {
    model.put(name, tensor_from_floats("", {std::ssize(divisors)}, divisors));
}

// By default, whatever stretches the original context to the model's.
double stretch(const Mapping& model, int context) {
    return rope_number(model, "factor", positive(1.0 * model.size_set("context_length") / context));
}

// GGUF holds Llama 3's scaling only as divisors, with room for a whole head.
void map_llama3(const Mapping& model, double base, int context, int head_size) {
    const double factor = rope_number(model, "factor", positive(8));
    const double low = rope_number(model, "low_freq_factor", positive(1));
    const double high = rope_number(model, "high_freq_factor", {.min = low, .fallback = 4});
    std::vector<float> divisors;
    for (const double frequency : plain_frequencies(base, model.size_set("rope.dimension_count") / 2)) {
        const double turns = context * frequency / full_turn;
        const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        divisors.push_back(static_cast<float>(1 / std::lerp(1 / factor, 1.0, kept)));
    }
    divisors.resize(head_size / 2, 1);
    put_divisors(model, "rope_freqs.weight", divisors);
}

void map_yarn(const Mapping& model, int context) {
    const Settings& config = model.config();
    const double factor = stretch(model, context);
    model.set("rope.scaling.type", "yarn");
    model.set("rope.scaling.factor", factor);
    model.set("rope.scaling.original_context_length", context);
    for (const std::string name : {"beta_fast", "beta_slow"}) {
        if (config.number(rope_key(model, name), 0) == 0) continue;
        model.set("rope.scaling.yarn_" + name, rope_number(model, name, positive()));
    }
    model.set("rope.scaling.yarn_truncate", config.flag(rope_key(model, "truncate"), true));

    const double strength = config.number(rope_key(model, "mscale"), 0);
    const double divisor_strength = config.number(rope_key(model, "mscale_all_dim"), 0);
    const double usual = magnitude_for(factor);
    const double implied = strength != 0 && divisor_strength != 0
                               ? magnitude_for(factor, strength) / magnitude_for(factor, divisor_strength)
                               : usual;
    const double magnitude = rope_number(model, "attention_factor", positive(implied));
    if (magnitude != usual) model.set("rope.scaling.attn_factor", magnitude / usual);
}

void map_long_rope(const Mapping& model, int context) {
    const int pairs = model.size_set("rope.dimension_count") / 2;
    for (const std::string name : {"long", "short"}) {
        const std::string key = rope_key(model, name + "_factor");
        const std::vector<double> factors = read_numbers(model.config(), key);
        if (std::ssize(factors) != pairs) {
            fail("config.json has {} entries in {}, but RoPE turns {} pairs", factors.size(), key, pairs);
        }
        put_divisors(model, "rope_factors_" + name + ".weight", {factors.begin(), factors.end()});
    }
    const double factor = stretch(model, context);
    const double implied = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(context)) : 1;
    model.set("rope.scaling.original_context_length", context);
    model.set("rope.scaling.attn_factor", rope_number(model, "attention_factor", positive(implied)));
}

// The frequencies are a whole head's, and the pairs beyond the share get a divisor that stills them.
void map_proportional(const Mapping& model, int head_size, double share) {
    std::vector<float> divisors(static_cast<int>(share * head_size / 2),
                                static_cast<float>(rope_number(model, "factor", positive(1))));
    divisors.resize(head_size / 2, 1e30F);
    put_divisors(model, "rope_freqs.weight", divisors);
}

int rotated_count(const Mapping& model, const std::string& key, int head_size, bool partial) {
    if (!partial) model.allow_only(key, {1});
    return static_cast<int>(head_size * model.number(key, {.min = 0, .max = 1, .fallback = 1}));
}

void map_windowed_rope(const Mapping& model, bool partial) {
    const std::string group = "rope_parameters.sliding_attention.";
    model.allow_only(model.first_key({group + "rope_type", group + "type"}), {"default"});
    const std::string base_key =
        model.first_key({group + "rope_theta", "rope_local_base_freq", "rope_theta"});
    model.set("rope.freq_base_swa", model.number(base_key, allowed_base(10000)));
    model.set("rope.dimension_count_swa", rotated_count(model, group + "partial_rotary_factor",
                                                        model.size_set("attention.key_length"), partial));
}

void map_sections(const Mapping& model) {
    const std::string key = model.first_key({rope_key(model, "mrope_section"), "mrope_section"});
    if (!model.config().contains(key)) return;
    const Settings::Integers& sections = model.config().integers(key);
    if (sections.size() != 3) fail("config.json has {} entries in {}, but must have 3", sections.size(), key);
    model.set("rope.dimension_sections", Settings::Integers{sections[0], sections[1], sections[2], 0});
}

}  // namespace

std::string rope_key(const Mapping& model, std::string_view field) {
    const char* object = model.keys_under("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
    const std::string plain = fmt::format("{}.{}", object, field);
    return model.first_key({plain, fmt::format("rope_parameters.full_attention.{}", field), plain});
}

// Despite its name, no_rope_layers holds 1 for a layer with RoPE.
int64_t has_rope(const Mapping& layer) {
    const int period = layer.size("no_rope_layer_interval", {.fallback = 4});
    return layer.size("no_rope_layers",
                      {.min = 0, .max = 1, .fallback = (layer.layer_index() + 1) % period != 0 ? 1 : 0});
}

void assume_rope(const Mapping& model, const Settings::Map& fields) {
    if (!model.keys_under("rope_parameters").empty() || !model.keys_under("rope_scaling").empty()) return;
    for (const auto& [field, value] : fields) model.assume({{"rope_parameters." + field, value}});
}

void map_rope(const Mapping& model, const RopeMapping& options) {
    const auto either = [&](const std::string& field) {
        return model.first_key({rope_key(model, field), field});
    };
    if (options.by_layer_type) map_windowed_rope(model, options.partial);
    for (const std::string object : {"rope_parameters", "rope_scaling"}) {
        if (options.by_layer_type && object == "rope_parameters") continue;
        for (const std::string_view key : model.keys_under(object)) {
            // An object in here holds the settings for one type of layer.
            if (key.find('.') != std::string_view::npos) model.forbid(fmt::format("{}.{}", object, key));
        }
    }
    const std::string type_key = model.first_key({rope_key(model, "rope_type"), rope_key(model, "type")});
    const bool has_alpha = options.alpha && model.holds(type_key, {"dynamic"}) &&
                           model.config().number(rope_key(model, "alpha"), 0) != 0;
    if (!has_alpha) {
        model.allow_only(type_key, {"default", "linear", "yarn", "deepseek_yarn", "llama3", "longrope", "su",
                                    "proportional", "mrope"});
    }
    const std::string_view type = model.config().text(type_key, "default");

    const double base = model.number(either("rope_theta"), allowed_base(10000));
    const std::string context_key = "original_max_position_embeddings";
    const int context = model.size(model.first_key({context_key, rope_key(model, context_key)}),
                                   {.min = 2, .fallback = model.size_set("context_length")});
    const int head_size = options.head_size ? *options.head_size : model.size_set("attention.key_length");
    const std::string share_key = either("partial_rotary_factor");
    const double alpha = has_alpha ? rope_number(model, "alpha", positive()) : 1;
    model.set("rope.freq_base", base * std::pow(alpha, head_size / std::max(head_size - 2.0, 1.0)));
    model.set("rope.dimension_count", type == "proportional"
                                          ? head_size
                                          : rotated_count(model, share_key, head_size, options.partial));
    map_sections(model);

    // Early configs call LongRoPE "su" or "yarn".
    const bool has_long_factor = model.config().contains(rope_key(model, "long_factor"));
    if (type == "longrope" || type == "su" || (type == "yarn" && has_long_factor)) {
        map_long_rope(model, context);
    } else if (type == "linear") {
        model.set("rope.scaling.type", "linear");
        model.set("rope.scaling.factor", rope_number(model, "factor", positive()));
    } else if (type == "yarn" || type == "deepseek_yarn") {
        map_yarn(model, context);
    } else if (type == "llama3") {
        map_llama3(model, base, context, head_size);
    } else if (type == "proportional") {
        map_proportional(model, head_size, model.number(share_key, {.min = 0, .max = 1, .fallback = 1}));
    }
}

}  // namespace taruca
