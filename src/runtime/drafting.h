#pragma once

#include <optional>
#include <vector>

#include "formats/checkpoint.h"
#include "runtime/options.h"

namespace taruca {

struct Placement;

struct Drafting {
    Speculation kind;                    // never automatic
    std::optional<Checkpoint> with_mtp;  // the model with the head that is to be used
    std::optional<Checkpoint> head;      // of any other kind
};

// Such as "an MTP head". Empty for a kind that is no head.
std::string_view describe_head(Speculation kind);

// How the names of the GGUF files start that could serve what is asked for, the best first.
std::vector<std::string_view> head_prefixes(Speculation asked);

// What the options ask for, or if they leave it open, all that the model offers, best first.
// Throws if they ask for a head that is not there.
std::vector<Drafting> drafting_choices(const Checkpoint& model, const ModelOptions& options);

// For a head that nobody asked for. Throws unless the model runs with it much as it does with look-up alone.
void require_harmless(const Placement& with_head, const Checkpoint& model);

// The head as --quant would have it.
Checkpoint quantized_head(Checkpoint head, const Quantization& quantization);

// Throws an Error that shows the first difference. Padding at the end may differ.
void require_same_vocabulary(const Checkpoint& model, int size, const Checkpoint& draft, int draft_size);

}  // namespace taruca
