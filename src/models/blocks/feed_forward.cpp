#include "models/blocks/feed_forward.h"

#include <fmt/core.h>

namespace taruca {

Branch feed_forward(const Scope& layer, const Input& input) {
    const int width = layer.plan().width(input.value);
    const int hidden_width = layer.size("feed_forward_length");
    const ValueId hidden = layer.plan().add_value(hidden_width);
    layer.append(GatedProject{input, layer.linear("ffn_gate", width, hidden_width),
                              layer.linear("ffn_up", width, hidden_width), hidden});
    return project_to_stream(layer, "ffn_down", hidden);
}

void map_feed_forward(const Mapping& layer) {
    for (const char* name : {"gate", "up", "down"}) {
        if (layer.config().flag("mlp_bias", false)) layer.take(fmt::format("mlp.{}_proj.bias", name));
        layer.rename(fmt::format("mlp.{}_proj", name), fmt::format("ffn_{}", name));
    }
}

}  // namespace taruca
