#pragma once

#include "engine/part_logits.h"
#include "engine/reply_text.h"
#include "engine/sampling/sampler.h"
#include "engine/sequence.h"

namespace taruca {

// One request under way: turns its logits into tokens and text, and knows when it is over.
class Generation : public Sequence {
public:
    Generation(RequestId id, Request request, int context, const Tokenizer* tokenizer);

    static Generation& of(const Part& part) { return static_cast<Generation&>(*part.sequence); }

    RequestId id() const { return id_; }
    int prompt_tokens() const { return prompt_tokens_; }
    int reply_tokens() const { return size() - prompt_tokens_; }
    int tokens_left() const;
    bool has_ended() const { return ended_; }

    // The draw of its next token from that row, if the step has reached one that is free of any constraint.
    std::optional<Draw> plain_draw(const Part& part, int row);

    // Takes the logits of its part of a step, and sets part.kept. A row of
    // the draft is sampled just as it would be alone, and only if the tokens before it came out as drafted.
    std::vector<Update> advance(Part& part, PartLogits logits, Sampler& sampler);

    // Samples the next token of the draft, which `text` ends with, as advance() would from these logits.
    Token sample_draft(std::span<const float> logits, std::span<const Token> text, Sampler& sampler);

    // For a drafter: the random numbers of the draw after so many further tokens, unless it is greedy; what
    // the constraint would allow after these; and the odds with which each token of the last step was drawn.
    std::optional<uint64_t> race_key_after(int count) const;
    std::span<const uint64_t> allowed_after(std::span<const Token> drafted);
    std::span<const Odds> latest_odds() const { return odds_; }

    Update abort(Finish finish, std::string detail);

private:
    void score_next(std::span<const float> logits, Sampler& sampler);
    void sample_next(Update& update, const PartLogits& logits, Sampler& sampler);
    Token choose(const PartLogits& logits, Sampler& sampler, Odds& odds);
    std::optional<Draw> draw_for(int row);
    double seconds_run() const { return started ? started->seconds() : 0; }
    std::optional<Finish> limit_reached() const;
    void end(Update& update, Finish finish, std::string detail = {});

    RequestId id_;
    int prompt_tokens_;
    std::optional<int> max_tokens_;
    int context_;
    SamplingOptions sampling_;
    SamplerState sampler_state_;  // only tokens that stand advance it
    SamplerState draft_state_;
    std::unique_ptr<Constraint> constraint_;
    std::optional<int> top_logprobs_;
    bool scores_draws_;
    bool reports_progress_;
    bool gives_logits_;
    const Tokenizer* tokenizer_;
    std::vector<Token> end_tokens_;
    std::optional<ReplyText> text_;
    std::vector<Probabilities> prompt_probabilities_;
    std::vector<Draw::Adjustment> adjustments_;  // of its latest draw
    std::vector<Odds> odds_;
    int drafted_ = 0;
    int accepted_ = 0;
    bool ended_ = false;
    std::optional<double> prefill_seconds_;
};

}  // namespace taruca
