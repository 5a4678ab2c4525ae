#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "models/blocks/rope.h"
#include "models/mapping.h"
#include "models/scope.h"

// The frame of a decoder: the embedding, the residual stream and the output matrix.
namespace taruca {

struct Destination {
    ValueId value;
    bool accumulate;
};

// A block whose last operation is still to be appended. That operation adds its result straight to the
// stream, so `x += block(...)` costs no pass of its own.
using Branch = std::function<void(Destination)>;

struct Residual {
    ValueId value;
    void operator+=(const Branch& branch) const { branch({value, true}); }
};

// Each row's token times any embedding_scale, or else the start of its ready-made embedding as it is.
Residual embed(const Scope& model);

// Adds each row's own row of the table `name`.
void add_learned_positions(const Scope& scope, std::string_view name, const Residual& stream, int positions);
// Likewise for position_embd, which limits the context.
void add_learned_positions(const Scope& model, const Residual& stream);

// For the first n_deepstack_layers: adds the next stretch of a ready-made row that is wider than the model.
void add_deep_embedding(const Scope& layer, const Residual& stream);

enum class Bias { required, optional };

// These append nothing: the norm is applied by the operation that reads it.
Input rms_norm(const Scope& scope, std::string_view name, const Residual& stream);
Input layer_norm(const Scope& scope, std::string_view name, const Residual& stream,
                 Bias bias = Bias::required);

// Appends one linear layer, and then the function.
ValueId project(const Scope& scope, const Input& input, const Linear& linear,
                Function function = Function::identity);
// Likewise for the layer `name`, which is as wide as its tensor says.
ValueId dense(const Scope& scope, const Input& input, std::string_view name,
              Function function = Function::identity);

// Adds the linear layer `name` to an operation that is still to be appended, and returns its output.
ValueId add_projection(const Scope& scope, Project& operation, std::string_view name, int64_t outputs);

// The linear layer `name`, from `input` back to the stream.
Branch project_to_stream(const Scope& scope, std::string_view name, ValueId input);

// Finishes a branch into a value of its own.
ValueId evaluate(const Scope& scope, const Branch& branch);

// A branch's result through the RMS norm `name`, which may have its own epsilon, or times a factor.
Branch normed(const Scope& scope, std::string_view name, const Branch& branch,
              std::optional<double> epsilon = {});
Branch scaled(const Scope& scope, double factor, const Branch& branch);

// The second branch's last operation must not read the stream, which the first has changed by then.
Branch sum(const Branch& first, const Branch& second);

// Uses the embedding table if the model has no output matrix. Applies any final_logit_softcapping last.
// In a model for embeddings, gives hidden_states() instead.
ValueId logits(const Scope& model, const Input& input, double scale = 1);

// A tensor's name in a folder, and in GGUF.
struct Rename {
    std::string_view from;
    std::string_view to;
};

// Moves those that are there. They are the names of a loaded model, where it has others than its folder, and
// so those of an adapter.
void map_loaded_names(const Mapping& layer, const std::vector<Rename>& names);

// For norms that multiply by 1 + their stored weights.
Tensor plus_one(const Tensor& weights);

// Where a family departs from Llama.
struct DecoderMapping {
    std::string_view activation_key = "hidden_act";
    std::vector<Settings::Value> activations = {"silu", "swish"};  // the spellings of the one that it has
    std::string_view epsilon_key = "rms_norm_eps";
    bool layer_norm = false;
    RopeMapping rope;
    std::string_view embedding = "embed_tokens";  // empty if the caller maps both tables
    std::string_view output = "lm_head";
    Rename output_norm = {"norm", "output_norm"};  // empty if there is none
    std::vector<Rename> norms = {{"input_layernorm", "attn_norm"}, {"post_attention_layernorm", "ffn_norm"}};
    Mapping::Transform norm_transform;
    bool per_layer_config = false;  // the architecture reads it itself
};

// For a norm on each side of both blocks.
std::vector<Rename> sandwich_norms();

// Gemma's since the second: those norms, and GELU.
DecoderMapping gemma_decoder(const RopeMapping& rope, Mapping::Transform norm_transform = {});

// Maps all that lies outside a model's blocks: sizes, RoPE, and then what map_frame() does.
void map_decoder(const Mapping& model, const DecoderMapping& options = {});

// For a config with its own keys for the sizes, once block_count is set: the activation, the norms, the
// embedding and the output matrix.
void map_frame(const Mapping& model, const DecoderMapping& options);

void map_norms(const Mapping& layer, const DecoderMapping& options);

// The config's per_layer_config for this layer, as a prefix of keys. Refuses any but the `known` fields.
std::string per_layer_prefix(const Mapping& layer, const std::vector<std::string_view>& known);

}  // namespace taruca
