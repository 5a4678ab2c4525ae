#pragma once

#include <optional>

#include "plan/head_facts.h"

// A head is a drafter that was trained for one model, and lies in a file of its own. It runs as further
// passes of that model's plan. Each kind is a file in drafters/.
namespace taruca {

struct Checkpoint;

enum class HeadKind { eagle3, dflash, assistant };

// Nothing for any other checkpoint.
std::optional<HeadKind> head_kind(const Checkpoint& checkpoint);

// Throws an Error that says why, if their settings show that the head was made for another model.
void require_suitable_head(const Checkpoint& model, const Checkpoint& head);

HeadFacts head_facts(const Checkpoint& head, int vocabulary_size);

}  // namespace taruca
