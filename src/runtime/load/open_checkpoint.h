#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "formats/checkpoint.h"
#include "models/adapter.h"
#include "runtime/options.h"

namespace taruca {

// Reads the header of a GGUF file or a Hugging Face folder, and no weights.
Checkpoint open_checkpoint(const std::filesystem::path& path);

// The model with the first MTP head of these, or nothing if there is none:
// - that of `given`, which throws if it is for another model;
// - its own;
// - that of a file mtp-*.gguf beside it. Of several that suit it, the name most like the model's wins.
std::optional<Checkpoint> with_mtp_head(const Checkpoint& model, const Checkpoint* given = nullptr);

// Likewise a head of another kind, in a file beside the model whose name starts so.
std::optional<Checkpoint> find_head_beside(const Checkpoint& model, std::string_view prefix);

// An mmproj file, or the projector inside a Hugging Face folder. Throws if it is neither.
Checkpoint open_projector(const std::filesystem::path& path);

// Throws unless Taruca supports it, and it suits the model.
void require_usable_projector(const Checkpoint& projector, const Checkpoint& model);

// The projector inside the model's folder, or in an mmproj file beside it that suits it. One that Taruca
// cannot use is passed over with a warning, since the model can still read text.
std::optional<Checkpoint> find_projector(const Checkpoint& model);

// Downloads the adapter if need be. A PEFT folder is read whole, and comes out under GGUF's names.
// Throws an Error that names any tensor that would change the model and cannot be applied.
Adapter open_adapter(const AdapterChoice& choice, const Checkpoint& base);
std::vector<Adapter> open_adapters(const ModelOptions& options, const Checkpoint& base);

}  // namespace taruca
