#include "engine/speech/rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/units.h"
#include "media/spectrogram.h"

namespace taruca {
namespace {

constexpr int latest_first_time = 50;  // in steps of 20 ms
constexpr float negligible = 20;       // a logit this far below the best adds nothing to a float
constexpr float never = -std::numeric_limits<float>::infinity();

// Of some tokens.
struct Mass {
    float best = never;   // logit
    float total = never;  // the logarithm of the sum of their exponentials
};

class Rules : public Constraint {
public:
    Rules(const SpeechModel& model, bool timestamps, std::shared_ptr<Attempt> attempt)
        : end_(model.end),
          first_time_(model.no_timestamps + 1),
          token_count_(first_time_ + window_rows + 1),
          timestamps_(timestamps),
          blank_(model.tokenizer.encode(" ", {.add_special = false})),
          attempt_(std::move(attempt)),
          mask_(divide_rounding_up(token_count_, 64)) {
        set(0, end_ + 1, true);
        for (const Token token : model.suppressed) set(token, token + 1, false);
        words_ = mask_;
    }

    bool weighs_logits() const override { return true; }

    std::span<const uint64_t> allowed() override {
        const std::vector<Token>& tokens = attempt_->tokens;
        mask_ = words_;
        if (!timestamps_) {
            if (!tokens.empty()) return mask_;
            set(end_, end_ + 1, false);
            for (const Token token : blank_) set(token, token + 1, false);
        } else if (tokens.empty()) {
            std::ranges::fill(mask_, 0);
            set(first_time_, first_time_ + latest_first_time + 1, true);
        } else if (tokens.back() < first_time_) {
            set(latest_time_ + 1, token_count_, true);
        } else if (tokens.size() > 1 && tokens.end()[-2] < first_time_) {
            // A segment has just ended, so the next begins, or the reply ends.
            set(0, end_, false);
            set(latest_time_, token_count_, true);
        }
        return mask_;
    }

    // The chance of a time is spread over many tokens, so it is their sum that must beat the best word.
    std::span<const uint64_t> allowed_given(std::span<const float> logits) override {
        allowed();
        logits_ = logits;
        const Mass words = weigh(0, end_ + 1);
        const Mass times = weigh(first_time_, token_count_);
        if (times.total > words.best) {
            set(0, end_ + 1, false);
            total_ = times.total;
        } else {
            total_ = words.total + std::log1p(std::exp(times.total - words.total));
        }
        return mask_;
    }

    void accept(Token token) override {
        attempt_->tokens.push_back(token);
        attempt_->log_probability += logits_[token] - total_;
        if (token >= first_time_) latest_time_ = token;
    }

private:
    void set(Token first, Token end, bool allow) {
        for (Token token = first; token < std::min(end, token_count_);) {
            const int count = std::min(64 - token % 64, end - token);
            const uint64_t bits = ~uint64_t{0} >> (64 - count) << (token % 64);
            mask_[token / 64] = allow ? mask_[token / 64] | bits : mask_[token / 64] & ~bits;
            token += count;
        }
    }

    // Of those in the range that are allowed. Few logits matter, so they are tested before the mask is.
    Mass weigh(Token first, Token end) const {
        const auto is_allowed = [&](Token token) { return (mask_[token / 64] >> (token % 64) & 1) != 0; };
        const float* logits = logits_.data();
        end = std::min(end, static_cast<Token>(logits_.size()));
        float best = never;
        double sum = 0;
        for (Token token = first; token < end; ++token) {
            if (logits[token] <= best - negligible || !is_allowed(token)) continue;
            if (logits[token] > best) sum *= std::exp(std::exchange(best, logits[token]) - logits[token]);
            sum += std::exp(logits[token] - best);
        }
        return {best, best + static_cast<float>(std::log(sum))};
    }

    Token end_;
    Token first_time_;
    Token token_count_;
    bool timestamps_;
    std::vector<Token> blank_;
    std::shared_ptr<Attempt> attempt_;
    std::vector<uint64_t> mask_;
    std::vector<uint64_t> words_;  // and the end token
    Token latest_time_ = 0;
    std::span<const float> logits_;
    float total_ = 0;
};

}  // namespace

std::unique_ptr<Constraint> make_speech_rules(const SpeechModel& model, bool timestamps,
                                              std::shared_ptr<Attempt> attempt) {
    return std::make_unique<Rules>(model, timestamps, std::move(attempt));
}

}  // namespace taruca
