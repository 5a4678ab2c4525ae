#pragma once

#include <map>

#include "engine/setup.h"
#include "engine/speculative/by_salt.h"
#include "engine/speculative/drafter.h"

namespace taruca {

// What the drafters with a model share: turning its logits into a draft, and a record of how drafts fare.
class DraftSampler {
public:
    DraftSampler(const EngineSetup& setup, const Tokenizer* tokenizer);

    // Of a head's logits, and the token that each is for.
    int width() const { return static_cast<int>(tokens_.empty() ? spread_.size() : tokens_.size()); }
    Token token_at(int column) const { return tokens_.empty() ? column : tokens_[column]; }

    // Adds a token to the draft, unless the logits are unusable. It is drawn with the request's own options
    // and random numbers, so where the two models agree on the odds they also agree on the token.
    bool sample(Generation& generation, std::span<const float> logits);

    // The same, of these tokens alone.
    bool sample(Generation& generation, std::span<const float> logits, std::span<const Token> tokens);

    std::vector<double> chances(const Generation& generation, int max);
    void observe(std::span<const Part> parts);
    void forget(RequestId id) {
        records_.erase(id);
        overall_.forget(id);
    }

private:
    struct Record {
        Acceptance acceptance;
        bool has_drafted = false;  // in this step, whose draft may be look-up's instead
    };

    bool draw(Generation& generation, std::span<const float> logits);
    Record& record_of(const Generation& generation);
    Acceptance& overall_for(const Generation& generation);

    std::vector<Token> tokens_;
    DraftWatcher watcher_;
    Sampler sampler_;
    std::vector<float> spread_;  // over the model's vocabulary; all minus infinity between draws
    BySalt<Acceptance> overall_;
    std::map<RequestId, Record> records_;
};

}  // namespace taruca
