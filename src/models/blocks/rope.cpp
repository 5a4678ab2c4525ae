#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "models/blocks/attention.h"

namespace taruca {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

constexpr Allowed<double> positive(std::optional<double> fallback = {}) {
    return {.least = 1e-6, .most = 1e6, .fallback = fallback};
}

constexpr Allowed<double> allowed_base(double fallback) {
    return {.least = 2, .most = 1e30, .fallback = fallback};
}

// In radians for each position.
std::vector<double> plain_frequencies(double base, int pairs) {
    std::vector<double> frequencies(pairs);
    for (int pair = 0; pair < pairs; ++pair) frequencies[pair] = std::pow(base, -1.0 * pair / pairs);
    return frequencies;
}

double yarn_magnitude(double factor, double strength = 1) {
    return factor > 1 ? 1 + 0.1 * strength * std::log(factor) : 1;
}

// Pairs that turn often within the original context keep their frequency, those that turn seldom are
// slowed by the factor, and a ramp joins the two.
void apply_yarn(const Scope& model, double base, double factor, std::span<double> frequencies) {
    const int pairs = static_cast<int>(frequencies.size());
    const int context =
        model.size("rope.scaling.original_context_length", {.fallback = model.size("context_length")});
    const auto pair_turning = [&](double turns) {
        return pairs * std::log(context / (turns * full_turn)) / std::log(base);
    };
    double start = pair_turning(model.number("rope.scaling.yarn_beta_fast", positive(32)));
    double end = pair_turning(model.number("rope.scaling.yarn_beta_slow", positive(1)));
    if (model.flag("rope.scaling.yarn_truncate", true)) {
        start = std::floor(start);
        end = std::ceil(end);
    }
    start = std::max(start, 0.0);
    end = std::min(end, 2.0 * pairs - 1);
    const double length = end == start ? 0.001 : end - start;
    for (int pair = 0; pair < pairs; ++pair) {
        frequencies[pair] *= std::lerp(1.0, 1 / factor, std::clamp((pair - start) / length, 0.0, 1.0));
    }
}

void apply_divisors(const Tensor& tensor, std::span<double> frequencies) {
    check_shape(tensor, std::vector{std::ssize(frequencies)});
    for (size_t pair = 0; const float divisor : read_floats(tensor)) {
        if (!(divisor >= 1e-6F)) fail("the tensor {} holds {}, but must be positive", tensor.name, divisor);
        frequencies[pair++] /= divisor;
    }
}

// Llama 3's scaling, which GGUF holds only as these divisors. `group` ends in a dot.
Tensor llama3_divisors(const Mapping& model, const std::string& group, double base, int context) {
    const double factor = model.number(group + "factor", positive(8));
    const double low = model.number(group + "low_freq_factor", positive(1));
    const double high = model.number(group + "high_freq_factor", {.least = low, .fallback = 4});
    std::vector<float> divisors;
    for (const double frequency : plain_frequencies(base, model.size_set("rope.dimension_count") / 2)) {
        const double turns = context * frequency / full_turn;
        const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        divisors.push_back(static_cast<float>(1 / std::lerp(1 / factor, 1.0, kept)));
    }
    return tensor_from_floats("", {std::ssize(divisors)}, divisors);
}

void map_yarn(const Mapping& model, const std::string& group, int context) {
    const Settings& config = model.config();
    const double factor =
        model.number(group + "factor", positive(1.0 * model.size_set("context_length") / context));
    model.set("rope.scaling.type", "yarn");
    model.set("rope.scaling.factor", factor);
    model.set("rope.scaling.original_context_length", context);
    for (const std::string name : {"beta_fast", "beta_slow"}) {
        if (config.number(group + name, 0) == 0) continue;
        model.set("rope.scaling.yarn_" + name, model.number(group + name, positive()));
    }
    if (!config.flag(group + "truncate", true)) model.set("rope.scaling.yarn_truncate", false);

    const double strength = config.number(group + "mscale", 0);
    const double divisor_strength = config.number(group + "mscale_all_dim", 0);
    const double usual = yarn_magnitude(factor);
    const double implied = strength != 0 && divisor_strength != 0
                               ? yarn_magnitude(factor, strength) / yarn_magnitude(factor, divisor_strength)
                               : usual;
    const double magnitude = model.number(group + "attention_factor", positive(implied));
    if (magnitude != usual) model.set("rope.scaling.attn_factor", magnitude / usual);
}

}  // namespace

RopeId rotary_embedding(const Scope& model, Rope::Pairing pairing) {
    const int head_size = key_size(model);
    const int rotated =
        model.size("rope.dimension_count", {.least = 2, .most = head_size, .fallback = head_size});
    if (rotated % 2 != 0) {
        fail("the model's setting {} is {}, but must be even", model.full_key("rope.dimension_count"),
             rotated);
    }
    const double base = model.number("rope.freq_base", allowed_base(10000));
    std::vector<double> frequencies = plain_frequencies(base, rotated / 2);
    if (model.has_tensor("rope_freqs")) apply_divisors(model.tensor("rope_freqs"), frequencies);

    // The oldest files use another key, and some write 0 for no scaling.
    const char* factor_key =
        model.has_setting("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const bool scaled = model.number(factor_key, {.least = 0, .fallback = 0}) != 0;
    const double factor = scaled ? model.number(factor_key, positive()) : 1;
    double magnitude = model.number("rope.scaling.attn_factor", positive(1));
    const std::string_view type = model.text("rope.scaling.type", "linear");
    if (type == "linear") {
        for (double& frequency : frequencies) frequency /= factor;
    } else if (type == "yarn") {
        apply_yarn(model, base, factor, frequencies);
        // Not yarn_attn_factor: converters fill that from two config keys that mean different things.
        magnitude *= yarn_magnitude(factor);
    } else if (type != "none") {
        fail("the model's setting {} is '{}', which Taruca does not support; it supports none, linear, yarn",
             model.full_key("rope.scaling.type"), type);
    }
    return model.plan().ropes.add(
        {pairing, {frequencies.begin(), frequencies.end()}, static_cast<float>(magnitude)});
}

void map_rope(const Mapping& model, double default_base) {
    const Settings& config = model.config();
    const std::string object = model.keys_under("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
    const std::string group = object + ".";
    const auto first_present = [&](const std::string& key, const std::string& other) {
        return config.contains(key) ? key : other;
    };
    for (const std::string_view key : model.keys_under(object)) {
        // An object in here holds the settings for one type of layer.
        if (key.find('.') != std::string_view::npos) model.forbid(group + std::string(key));
    }
    model.allow_only(first_present(group + "partial_rotary_factor", "partial_rotary_factor"), {1});
    const std::string type_key = first_present(group + "rope_type", group + "type");
    model.allow_only(type_key, {"default", "linear", "yarn", "llama3"});

    const double base =
        model.number(first_present(group + "rope_theta", "rope_theta"), allowed_base(default_base));
    const int context = model.size(
        first_present("original_max_position_embeddings", group + "original_max_position_embeddings"),
        {.fallback = model.size_set("context_length")});
    model.set("rope.freq_base", base);
    model.set("rope.dimension_count", model.size_set("attention.key_length"));
    const std::string_view type = config.text(type_key, "default");
    if (type == "linear") {
        model.set("rope.scaling.type", "linear");
        model.set("rope.scaling.factor", model.number(group + "factor", positive()));
    } else if (type == "yarn") {
        map_yarn(model, group, context);
    } else if (type == "llama3") {
        model.put("rope_freqs.weight", llama3_divisors(model, group, base, context));
    }
}

}  // namespace taruca
