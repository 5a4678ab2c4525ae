#pragma once

#include "formats/hf/huggingface_folder.h"
#include "models/network.h"

namespace taruca {

// Throws an Error that names whatever is unknown, missing, misshapen or unsupported.
Plan build_plan(const Checkpoint& checkpoint, const BuildOptions& options = {});

// The length of sequence that the model was made for.
int trained_context(const Checkpoint& checkpoint);

// The token that a decoder starts from, after its encoder has read a text.
std::optional<Token> decoder_start(const Checkpoint& checkpoint);

// Whether its rows see those after them too. Such a model can only make embeddings.
bool is_encoder(const Checkpoint& checkpoint);

// Without the blocks of an MTP head.
int layer_count(const Checkpoint& checkpoint);

// Whether the tensors include one, and whether they leave out the model that it belongs to.
bool has_mtp_head(const Checkpoint& checkpoint);
bool is_mtp_only(const Checkpoint& checkpoint);

// Removes a head that a GGUF file cannot hold, and says so.
void drop_folder_only_head(Checkpoint& checkpoint);

struct Architecture;
Architecture architecture_of(const HuggingFaceConfig& config);

// Throws if the model_type or a quantization rules the model out, whatever its weights are.
void require_supported(const HuggingFaceConfig& config);

// The folder under GGUF's names and values. A folder that cannot be mapped keeps its own names, since its
// tokenizer and its header are still of use; build_plan() then throws the reason.
Checkpoint map_huggingface_folder(const HuggingFaceFolder& folder);

}  // namespace taruca
