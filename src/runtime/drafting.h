#pragma once

#include <optional>

#include "formats/checkpoint.h"
#include "runtime/options.h"

namespace taruca {

struct Drafting {
    Speculation kind;                     // never automatic
    std::optional<Checkpoint> with_head;  // the model, if its head comes from another file
};

// Throws if the options ask for a drafter that is not there.
Drafting choose_drafting(const Checkpoint& model, const ModelOptions& options);

// Throws an Error that shows the first difference. Padding at the end may differ.
void require_same_vocabulary(const Checkpoint& model, int size, const Checkpoint& draft, int draft_size);

}  // namespace taruca
