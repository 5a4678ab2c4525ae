#pragma once

#include <memory>

#include "engine/setup.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca {

// Drafts with a smaller model. That has pages and a prompt cache of its own, and reads a text only when a
// draft is wanted.
std::unique_ptr<Drafter> make_model_drafter(const EngineSetup& setup, DraftSampler& sampler);

}  // namespace taruca
