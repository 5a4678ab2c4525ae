#pragma once

#include <memory>

#include "engine/setup.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca {

// Drafts with Gemma 4's assistant, which reads the model's cache and has none of its own.
std::unique_ptr<Drafter> make_assistant_drafter(const EngineSetup& setup, DraftSampler& sampler);

}  // namespace taruca
