#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "models/mapping.h"
#include "models/scope.h"

// The frame of a decoder: the embedding, the residual stream and the output matrix.
namespace taruca {

// A block whose last operation is still to be appended. That operation adds its result straight to the
// stream, so `x += block(...)` costs no pass of its own.
using Branch = std::function<void(ValueId stream)>;

struct Residual {
    ValueId value;
    void operator+=(const Branch& branch) const { branch(value); }
};

Residual embed(const Scope& model);

// Appends nothing: the norm is applied by the operation that reads it.
Input rms_norm(const Scope& scope, std::string_view name, const Residual& stream);

// Appends one linear layer.
ValueId project(const Scope& scope, const Input& input, const Linear& linear);

// The linear layer `name`, from `input` back to the stream.
Branch project_to_stream(const Scope& scope, std::string_view name, ValueId input);

// Uses the embedding table if the model has no output matrix.
ValueId logits(const Scope& model, const Input& input);

// What a family's config class assumes where config.json is silent.
struct ConfigDefaults {
    double epsilon = 1e-6;
    double rope_base = 10000;
    std::optional<int> head_size;  // if empty, hidden_size / num_attention_heads
};

// Maps all that lies outside the blocks of a Llama-like model: sizes, RoPE, the embedding, the output
// matrix, and the norms before the attention, the feed-forward block and the output.
void map_decoder(const Mapping& model, const ConfigDefaults& defaults = {});

}  // namespace taruca
