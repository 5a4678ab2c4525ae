#include "engine/speculative/draft_sampler.h"

#include <utility>

namespace taruca {
namespace {

constexpr float banned_logit = -std::numeric_limits<float>::infinity();

}  // namespace

DraftSampler::DraftSampler(const EngineSetup& setup, const Tokenizer* tokenizer)
    : tokens_(setup.speculation.head.tokens),
      watcher_(setup.speculation.watcher),
      sampler_(tokenizer),
      spread_(setup.model.vocabulary_size, banned_logit) {}

bool DraftSampler::sample(Generation& generation, std::span<const float> logits) {
    if (!tokens_.empty()) return sample(generation, logits, tokens_);
    if (logits.size() >= spread_.size()) return draw(generation, logits.first(spread_.size()));
    std::ranges::copy(logits, spread_.begin());  // the rest is the model's padding
    return draw(generation, spread_);
}

bool DraftSampler::sample(Generation& generation, std::span<const float> logits,
                          std::span<const Token> tokens) {
    for (size_t index = 0; index < tokens.size(); ++index) spread_[tokens[index]] = logits[index];
    const bool usable = draw(generation, spread_);
    for (const Token token : tokens) spread_[token] = banned_logit;
    return usable;
}

bool DraftSampler::draw(Generation& generation, std::span<const float> logits) {
    // For the moment the draft joins the text, which is too long to copy.
    std::vector<Token>& text = generation.tokens;
    const size_t length = text.size();
    text.insert(text.end(), generation.draft.begin(), generation.draft.end());
    const std::vector<Token> watched = watcher_ ? text : std::vector<Token>();
    const auto drafted = static_cast<int>(generation.draft.size());
    bool usable = true;
    try {
        generation.draft.push_back(generation.sample_draft(logits, text, sampler_));
        record_of(generation).has_drafted = true;
    } catch (const Error&) {
        usable = false;
        record_of(generation).acceptance.record(false);
    }
    text.resize(length);
    if (watcher_) watcher_(watched, drafted, logits);
    return usable;
}

std::vector<double> DraftSampler::chances(const Generation& generation, int max) {
    const double each = record_of(generation).acceptance.chance();
    std::vector<double> chances(max);
    for (double chance = 1; double& one : chances) one = chance *= each;
    return chances;
}

void DraftSampler::observe(std::span<const Part> parts) {
    for (const Part& part : parts) {
        const Generation& generation = Generation::of(part);
        if (generation.draft.empty() || !std::exchange(record_of(generation).has_drafted, false)) continue;
        const int tried = std::min<int>(part.accepted() + 1, std::ssize(generation.draft));
        for (int index = 0; index < tried; ++index) {
            record_of(generation).acceptance.record(index < part.accepted());
            overall_for(generation).record(index < part.accepted());
        }
    }
}

DraftSampler::Record& DraftSampler::record_of(const Generation& generation) {
    const auto known = records_.find(generation.id());
    if (known != records_.end()) return known->second;
    return records_.emplace(generation.id(), Record{{overall_for(generation).chance(), 2, 24}}).first->second;
}

Acceptance& DraftSampler::overall_for(const Generation& generation) {
    return overall_.of(generation, 0.6, 8, 256);
}

}  // namespace taruca
