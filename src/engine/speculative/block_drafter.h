#pragma once

#include <memory>

#include "engine/setup.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca {

// Drafts a whole block in one run, with DFlash. The model's own pass fills that head's cache.
std::unique_ptr<Drafter> make_block_drafter(const EngineSetup& setup, DraftSampler& sampler);

}  // namespace taruca
