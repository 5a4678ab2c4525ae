#pragma once

#include <string_view>
#include <vector>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/rope.h"

// All that a file in architectures/ needs. docs/internals/adding-a-model.md walks through one.
namespace taruca {

struct Architecture {
    std::string_view name;                      // GGUF's general.architecture
    std::vector<std::string_view> model_types;  // config.json's model_type
    ValueId (*build)(const Scope& model);       // returns the logits
    void (*map)(const Mapping& model);          // from a Hugging Face folder
    bool is_encoder = false;                    // rows see both ways, and `build` returns hidden_states()
    bool (*suits)(const Settings& config) = nullptr;  // tells it from another of the same model_type
};

// The `build` of those that differ from Llama only in their tensors, their settings and RoPE's pairing.
template <QkNorm Kind, Rope::Pairing Pairs = Rope::Pairing::half>
ValueId build_dense(const Scope& model) {
    const RopeId rope = rotary_embedding(model, Pairs);
    Residual x = embed(model);
    for (const Scope& layer : model.layers()) {
        x += attention(layer, rms_norm(layer, "attn_norm", x), {.rope = rope, .qk_norm = Kind});
        x += feed_forward(layer, rms_norm(layer, "ffn_norm", x));
    }
    return logits(model, rms_norm(model, "output_norm", x));
}

}  // namespace taruca
