// Apertus: Qwen3's attention, and a feed-forward block with no gate, whose function has learned constants.

#include <cmath>

#include "models/architecture.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca::architectures::apertus {
namespace {

// xIELU (arXiv 2411.13010) is beta * x + p * relu(x)^2 + n * (exp(m) - 1 - m), where m = min(x, 0).
Branch xielu_feed_forward(const Scope& layer, const Input& input) {
    const auto constant = [&](const char* key) { return layer.number(key, {.min = -1e6, .max = 1e6}); };
    const auto softplus = [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
    const auto beta = static_cast<float>(constant("xielu.beta"));
    const auto p = static_cast<float>(softplus(constant("xielu.alpha_p")));
    const auto n = static_cast<float>(softplus(constant("xielu.alpha_n")) + beta);
    layer.number("xielu.eps", {.min = -1e-5, .max = 0});  // the limit of m in the exponent, taken as 0

    const ValueId x = dense(layer, input, "ffn_up");
    const auto all = [&](float value) {
        return constant_rows(layer, x, filled_vector(layer, layer.plan().width(x), value));
    };
    const ValueId y = copy_of(layer, all(-n));
    layer.append(Combine{.input = {x}, .output = y, .scale = beta, .accumulate = true});
    layer.append(
        Combine{.input = {x}, .output = y, .scale = p, .gate = {{x, Function::relu}}, .accumulate = true});
    const ValueId m = copy_of(layer, {x});
    multiply_into(layer, {m, true}, all(-1), x, Function::relu);
    layer.append(Combine{.input = {m}, .output = y, .scale = -n, .accumulate = true});
    multiply_into(layer, {y, true}, all(n), m, Function::exponential);
    return project_to_stream(layer, "ffn_down", y);
}

ValueId build(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope, .qk_norm = QkNorm::each_head});
        x += xielu_feed_forward(layer, rms_norm(layer, "ffn_norm", x));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.allow_only("qk_norm", {true});
    model.allow_only("post_norm", {false});
    model.assume({{"rms_norm_eps", 1e-5}, {"rope_theta", 1.2e7}, {"max_position_embeddings", 65536}});
    assume_rope(model, {{"rope_type", "llama3"}, {"original_max_position_embeddings", 8192}});
    map_decoder(model,
                {.activations = {"xielu"},
                 .norms = {{"attention_layernorm", "attn_norm"}, {"feedforward_layernorm", "ffn_norm"}}});
    for (const Mapping& layer : model.layers()) {
        map_attention(layer, {.qk_norm = true});
        map_feed_forward(layer, {.gate = ""});
    }
    for (const std::string name : {"alpha_p", "alpha_n", "beta", "eps"}) {
        Settings::Numbers values;
        for (const Mapping& layer : model.layers()) {
            const Tensor one = layer.take("mlp.act_fn." + name);
            check_shape(one, std::vector<int64_t>{1});
            values.push_back(is_stand_in(one) ? 0 : read_floats(one).front());
        }
        model.set("xielu." + name, values);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"apertus", {"apertus"}, build, map}};
}

}  // namespace taruca::architectures::apertus
