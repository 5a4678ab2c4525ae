#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/rope_formulas.h"

namespace taruca {
namespace {

using namespace rope_formulas;

// Pairs that turn often within the original context keep their frequency, those that turn seldom are
// slowed by the factor, and a ramp joins the two.
void apply_yarn(const Scope& model, double base, double factor, std::span<double> frequencies) {
    const int pairs = static_cast<int>(frequencies.size());
    const int context = original_context(model);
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

// The tensor may be longer, if other layers turn more of their heads.
void apply_divisors(const Tensor& tensor, std::span<double> frequencies) {
    check_shape(tensor, std::vector{std::clamp<int64_t>(tensor.row_length(), std::ssize(frequencies),
                                                        max_head_size)});
    const std::vector<float> divisors = read_floats(tensor);
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
        const float divisor = divisors[pair];
        if (!(divisor >= 1e-6F)) fail("the tensor {} holds {}, but must be positive", tensor.name, divisor);
        frequencies[pair] /= divisor;
    }
}

// The oldest files use another key, and some write 0 for no scaling.
double scaling_factor(const Scope& model) {
    return model.factor(model.has_setting("rope.scaling.factor") ? "rope.scaling.factor"
                                                                 : "rope.scale_linear");
}

// `long_rope` names the set of LongRoPE's factors to use, if the model has them.
std::vector<double> scaled_frequencies(const Scope& model, double base, int pairs,
                                       std::string_view long_rope) {
    std::vector<double> frequencies = plain_frequencies(base, pairs);
    if (model.has_tensor("rope_freqs")) apply_divisors(model.tensor("rope_freqs"), frequencies);
    const bool has_long_rope = model.has_tensor("rope_factors_long");
    if (has_long_rope) apply_divisors(model.tensor(long_rope), frequencies);

    const double factor = scaling_factor(model);
    const std::string_view type = model.text("rope.scaling.type", "linear");
    if (type == "linear") {
        for (double& frequency : frequencies) frequency /= factor;
    } else if (type == "yarn") {
        apply_yarn(model, base, factor, frequencies);
    } else if (type != "none" && !(type == "longrope" && has_long_rope)) {
        fail(ErrorKind::unsupported,
             "the model's setting {} is '{}', which Taruca does not support; it supports none, linear, yarn, "
             "and longrope with a tensor rope_factors_long",
             model.full_key("rope.scaling.type"), type);
    }
    return frequencies;
}

// Not from yarn_attn_factor: converters fill that from two config keys that mean different things.
double scaled_magnitude(const Scope& model) {
    return model.number("rope.scaling.attn_factor", positive(1)) * yarn_magnitude(model, 1);
}

std::vector<int> axes_of_pairs(const Scope& model, int pairs, bool interleaved) {
    if (!has_several_axes(model)) return {};
    const Settings::Integers& sections = model.integers("rope.dimension_sections");
    const auto length = [&](int axis) { return std::clamp<int64_t>(sections[axis], 0, pairs); };
    std::vector<int> axes(pairs);
    for (int pair = 0; pair < pairs; ++pair) {
        if (interleaved) {
            axes[pair] = pair / 3 < length(pair % 3) ? pair % 3 : 0;
        } else {
            axes[pair] = pair < length(0) ? 0 : pair < length(0) + length(1) ? 1 : 2;
        }
    }
    return axes;
}

}  // namespace

RopeId rotary_embedding(const Scope& model, Rope::Pairing pairing, const RopeOptions& options) {
    const std::string suffix = options.windowed ? "_swa" : "";
    const std::string count_key = "rope.dimension_count" + suffix;
    const int head_size = options.head_size ? *options.head_size : key_size(model, options.windowed);
    const int rotated = options.rotated
                            ? *options.rotated
                            : model.size(count_key, {.min = 2, .max = head_size, .fallback = head_size});
    if (rotated < 2 || rotated % 2 != 0) {
        fail("the model's setting {} turns {} values, but must turn pairs", model.full_key(count_key),
             rotated);
    }
    const double base = model.number(std::string(options.base_key) + suffix, allowed_base(10000));
    const int pairs = rotated / 2;
    const auto frequencies = [&](std::string_view long_rope) {
        const std::vector<double> exact = options.windowed
                                              ? plain_frequencies(base, pairs)
                                              : scaled_frequencies(model, base, pairs, long_rope);
        return std::vector<float>(exact.begin(), exact.end());
    };
    const double magnitude = options.windowed ? 1 : scaled_magnitude(model);
    Rope rope{.pairing = pairing,
              .frequencies = frequencies("rope_factors_short"),
              .magnitude = static_cast<float>(magnitude * options.magnitude),
              .first = options.first,
              .axes = axes_of_pairs(model, pairs, options.interleaved_axes)};
    if (model.has_tensor("rope_factors_long")) {
        rope.long_frequencies = frequencies("rope_factors_long");
        rope.short_context = original_context(model);
    }
    return model.plan().ropes.add(std::move(rope));
}

double yarn_magnitude(const Scope& model, double strength) {
    return model.text("rope.scaling.type", "") == "yarn" ? magnitude_for(scaling_factor(model), strength) : 1;
}

int original_context(const Scope& model) {
    return model.size("rope.scaling.original_context_length", {.fallback = model.size("context_length")});
}

bool has_several_axes(const Scope& model) {
    if (!model.has_setting("rope.dimension_sections")) return false;
    const Settings::Integers& sections = model.integers("rope.dimension_sections");
    return sections.size() >= 3 && sections[0] > 0 && sections[1] > 0;
}

}  // namespace taruca
