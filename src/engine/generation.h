#pragma once

#include "base/units.h"
#include "engine/request.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/stop_filter.h"

namespace taruca {

// One request under way: turns its logits into tokens and text, and knows when it is over.
class Generation : public Sequence {
public:
    Generation(RequestId id, Request request, int context, const Tokenizer* tokenizer);

    RequestId id() const { return id_; }

    // `logits` follow the last token.
    Update advance(std::span<const float> logits, Sampler& sampler);

    Update abort(Finish finish, std::string detail);

    std::optional<int> top_probabilities;
    std::unique_ptr<Constraint> constraint;

private:
    std::optional<Finish> limit_reached() const;
    void end(Update& update, Finish finish, std::string detail = {});

    RequestId id_;
    int prompt_tokens_;
    std::optional<int> max_tokens_;
    int context_;
    SamplingOptions sampling_;
    const Tokenizer* tokenizer_;
    std::optional<Detokenizer> detokenizer_;
    StopFilter stop_filter_;
    Stopwatch stopwatch_;
    std::optional<double> prompt_seconds_;
};

}  // namespace taruca
