#include "engine/speculative/draft_sampler.h"

namespace taruca {

bool DraftSampler::sample(Generation& generation, std::span<const float> logits) {
    if (std::ssize(logits) != vocabulary_size_) {
        resized_.assign(logits.begin(), logits.end());
        resized_.resize(vocabulary_size_, -std::numeric_limits<float>::infinity());
        logits = resized_;
    }
    // For the moment the draft joins the text, which is too long to copy.
    std::vector<Token>& text = generation.tokens;
    const size_t length = text.size();
    text.insert(text.end(), generation.draft.begin(), generation.draft.end());
    const std::vector<Token> watched = watcher_ ? text : std::vector<Token>();
    const auto drafted = static_cast<int>(generation.draft.size());
    bool usable = true;
    try {
        generation.draft.push_back(generation.sample_draft(logits, text, sampler_));
    } catch (const Error&) {
        usable = false;
        record_of(generation.id()).record(false);
    }
    text.resize(length);
    if (watcher_) watcher_(watched, drafted, logits);
    return usable;
}

std::vector<double> DraftSampler::chances(RequestId id, int max) {
    const double each = record_of(id).chance();
    std::vector<double> chances(max);
    for (double chance = 1; double& one : chances) one = chance *= each;
    return chances;
}

void DraftSampler::observe(std::span<const Part> parts) {
    for (const Part& part : parts) {
        const int tried = std::min<int>(part.accepted() + 1, std::ssize(part.sequence->draft));
        for (int index = 0; index < tried; ++index) {
            record_of(Generation::of(part).id()).record(index < part.accepted());
            overall_.record(index < part.accepted());
        }
    }
}

Acceptance& DraftSampler::record_of(RequestId id) {
    return records_.try_emplace(id, overall_.chance(), 2, 24).first->second;
}

}  // namespace taruca
