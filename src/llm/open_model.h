#pragma once

#include <memory>
#include <string>

#include "formats/checkpoint.h"
#include "llm/options.h"

namespace taruca {

// What a caller needs of a model. A download stops before the weights if the header rules it out.
// A network must generate, unless any will do.
enum class Needs { network, network_and_tokenizer, any_network_and_tokenizer };

// Opens a file, a folder, or a hub name, which is downloaded if need be.
Checkpoint open_model(const std::string& name, Needs needs = Needs::network);

// The same, with the settings and the pooling that the options ask for.
Checkpoint open_model(const std::string& name, const LlmOptions& options, Needs needs = Needs::network);

// Its path, its name in Ollama's store, or its whole hub name, which mean the same from any folder.
std::string lasting_name(const std::string& name);

// With no true weights, unless they are here already. A hub model's headers go into `folder`, which must not
// exist.
Checkpoint open_outline(const std::string& name, const std::filesystem::path& folder);

// Only its tokenizer and chat templates, for which safetensors are neither read nor downloaded.
Settings open_vocabulary(const std::string& name);

// Adds what the model's own files say, and turns `max_context` into a context for this model.
void complete_options(const std::string& name, const Checkpoint& model, LlmOptions& options);

// The model's projector, for which this makes room in the options. Null if it has none, or they want none.
std::shared_ptr<MediaReader> open_media(const std::string& name, const Checkpoint& model,
                                        LlmOptions& options);

}  // namespace taruca
