#pragma once

#include <memory>

#include "engine/setup.h"
#include "engine/speculative/draft_sampler.h"

namespace taruca {

// Drafts with the model's own MTP head or with EAGLE-3, whose cache lies in the model's pages.
std::unique_ptr<Drafter> make_mtp_drafter(const EngineSetup& setup, DraftSampler& sampler);

}  // namespace taruca
