#pragma once

#include <map>

#include "engine/setup.h"
#include "engine/speculative/drafter.h"
#include "engine/speculative/lookup.h"

namespace taruca {

// Turns the logits of a drafter with a model into drafts, and keeps a record of how they fare.
class DraftSampler {
public:
    // With look-up, the drafter's odds are among the clues to each token, and a draft ends where its chance
    // grows too slight. Without, the drafter's own draws fill the room.
    DraftSampler(const EngineSetup& setup, const Tokenizer* tokenizer, Lookup* lookup);

    // Of a head's logits, and the token that each is for.
    int width() const { return static_cast<int>(tokens_.empty() ? spread_.size() : tokens_.size()); }
    Token token_at(int column) const { return tokens_.empty() ? column : tokens_[column]; }

    // The share of its tokens that have stood of late.
    double acceptance(const Generation& generation) { return record_of(generation).acceptance.chance(); }

    void begin(const Generation& generation, Thresholds thresholds);

    // Whether the part's draft is to have a further token.
    bool goes_on(const Part& part);

    // Adds a token to the draft, or ends it. The drafter draws with the request's own options and random
    // numbers, so where the two models agree on the odds they also agree on the token.
    void sample(Generation& generation, std::span<const float> logits);

    // The same, of these tokens alone.
    void sample(Generation& generation, std::span<const float> logits, std::span<const Token> tokens);

    void observe(std::span<const Part> parts);
    void forget(RequestId id) {
        records_.erase(id);
        overall_.forget(id);
    }

private:
    struct Draft {
        Thresholds thresholds;
        std::vector<Token> proposed;  // the last may have been left out
        double chance = 1;
        bool has_ended = false;
    };

    struct Record {
        Acceptance acceptance;
        Draft draft;  // of this step
    };

    void extend(Generation& generation, std::span<const float> logits);
    std::optional<Token> draw(Generation& generation, std::span<const float> logits);
    Opinion opinion_of(const Generation& generation, std::span<const float> logits, Token drawn);
    Record& record_of(const Generation& generation);
    Acceptance& overall_for(const Generation& generation);

    std::vector<Token> tokens_;
    DraftWatcher watcher_;
    Lookup* lookup_;
    Sampler sampler_;
    std::vector<float> spread_;  // over the model's vocabulary; all minus infinity between draws
    BySalt<Acceptance> overall_;
    std::map<RequestId, Record> records_;
};

}  // namespace taruca
