// CogVLM: Llama with a second set of matrices for an image's rows. A step may hold both kinds of row, so each
// goes through both sets, and keeps the result of its own.

#include <cmath>

#include "models/architecture.h"
#include "models/blocks/row_arithmetic.h"

namespace taruca::architectures::cogvlm {
namespace {

// One value for each row, of which one is 1 and the other 0.
struct Kinds {
    ValueId text;
    ValueId image;

    Branch choose(const Scope& layer, ValueId for_text, ValueId for_image) const {
        return [=, *this](Destination to) {
            multiply_into(layer, to, {for_text}, text);
            multiply_into(layer, {to.value, true}, {for_image}, image);
        };
    }
};

Branch attend(const Scope& layer, const Input& input, const Kinds& kinds, RopeId rope) {
    const int width = layer.size("embedding_length");
    const int heads = layer.size("attention.head_count");
    layer.require_divisor("attention.head_count", heads, width, "values in a row");
    for (const std::string set : {"attn_", "vis_attn_"})
        layer.split(set + "qkv", {{set + "q", width}, {set + "k", width}, {set + "v", width}});
    const auto both = [&](const Input& from, const std::string& name) {
        Project projections{from};
        const ValueId for_text = add_projection(layer, projections, name, width);
        const ValueId for_image = add_projection(layer, projections, "vis_" + name, width);
        layer.append(projections);
        return kinds.choose(layer, for_text, for_image);
    };
    const PrepareAttention prepare{.queries = evaluate(layer, both(input, "attn_q")),
                                   .keys = evaluate(layer, both(input, "attn_k")),
                                   .values = evaluate(layer, both(input, "attn_v")),
                                   .rope = rope,
                                   .cache = layer.plan().caches.add({heads, width / heads, width / heads})};
    const Attend mixed{.queries = prepare.queries,
                       .cache = prepare.cache,
                       .scale = static_cast<float>(1 / std::sqrt(width / heads)),
                       .output = layer.plan().add_value(width)};
    layer.append(prepare);
    layer.append(mixed);
    return both({mixed.output}, "attn_output");
}

ValueId build(const Scope& model) {
    const int width = model.size("embedding_length");
    const int head_size = width / model.size("attention.head_count");
    model.size("rope.dimension_count", {head_size, head_size, head_size});
    model.size("attention.key_length", {head_size, head_size, head_size});
    const RopeId rope = rotary_embedding(model, Rope::Pairing::half);
    Residual x = embed(model);
    const ValueId image = model.plan().add_value(1);
    model.append(Embed{.output = image, .given_offset = width});
    const Kinds kinds{copy_of(model, constant_rows(model, image, filled_vector(model, 1, 1))), image};
    model.append(Combine{.input = {image}, .output = kinds.text, .scale = -1, .accumulate = true});
    for (const Scope& layer : model.layers()) {
        x += attend(layer, rms_norm(layer, "attn_norm", x), kinds, rope);
        const Input input = rms_norm(layer, "ffn_norm", x);
        const ValueId for_text = evaluate(layer, feed_forward(layer, input));
        x += kinds.choose(layer, for_text, gated_dense(layer, input, "vis_"));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

void map(const Mapping& model) {
    model.forbid("num_multi_query_heads");  // CogVLM2
    map_decoder(model);
    for (const Mapping& layer : model.layers()) {
        layer.rename("self_attn.language_expert_query_key_value", "attn_qkv");
        layer.rename("self_attn.language_expert_dense", "attn_output");
        layer.rename("self_attn.vision_expert_query_key_value", "vis_attn_qkv");
        layer.rename("self_attn.vision_expert_dense", "vis_attn_output");
        map_feed_forward(layer, {.block = "mlp.language_mlp"});
        for (const std::string name : {"gate", "up", "down"})
            layer.rename("mlp.vision_mlp." + name + "_proj", "vis_" + name);
    }
}

}  // namespace

std::vector<Architecture> describe() {
    return {{"cogvlm", {"cogvlm"}, build, map}};
}

}  // namespace taruca::architectures::cogvlm
