#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "formats/settings.h"

namespace taruca {

struct LogitBias {
    Token token;
    float bias;  // minus infinity bans the token
};

// No model's logits make up for this, but a constraint can still leave the token as the only one.
constexpr float last_resort_bias = -1e30F;

constexpr size_t max_dry_breaker_bytes = 256;

constexpr int default_penalty_window = 64;

enum class SamplerStep {
    penalties,
    dry,
    top_n_sigma,
    top_k,
    typical_p,
    top_p,
    min_p,
    xtc,
    temperature,
    infill,
    adaptive_p
};

// What mirostat or adaptive-p has learnt from a reply's draws so far.
struct SamplerState {
    double correction = 0;  // to the aim of its first draw: bits of surprise, or a probability
};

// They apply in this order, but see `order`.
struct SamplingOptions {
    std::vector<LogitBias> biases;
    // The model's own bans, such as of the marks around an image. Tokens that it lacks may be among them.
    std::vector<Token> suppressed;
    std::vector<Token> suppressed_first;  // only at the start of a reply

    // The model's own rules of wording, as in transformers. They yield where a constraint leaves no other
    // token.
    std::vector<std::vector<Token>> bad_words;
    int no_repeat_ngram = 0;        // no run of so many tokens comes twice
    int min_length = 0;             // of prompt and reply, before an end token
    int min_reply_length = 0;       // in its place, if positive
    std::vector<Token> end_tokens;  // for those two

    std::optional<int> penalty_window;  // the latest tokens, of prompt and reply; -1 for all
    float repeat_penalty = 1;           // divides their positive logits, and multiplies their negative ones
    float presence_penalty = 0;         // subtracted once
    float frequency_penalty = 0;        // subtracted for each occurrence
    // As OpenAI's do, the last two then count all of the reply and none of the prompt, whatever the window.
    bool penalize_reply_only = false;
    bool repeat_covers_all = false;  // as in transformers, unless a window is chosen

    // DRY: a token that would continue a repeat of n >= allowed tokens loses multiplier * base^(n - allowed).
    float dry_multiplier = 0;
    float dry_base = 1.75F;  // below 1 turns it off
    int dry_allowed_length = 2;
    int dry_window = 64;                                          // -1 for all
    std::vector<std::string> dry_breakers{"\n", ":", "\"", "*"};  // no repeat reaches back over one

    float temperature = 0.8F;  // 0 takes the most likely token
    int top_k = 40;            // 0 for all
    float typical_p = 1;  // keeps this much probability, of the tokens whose surprise is nearest the mean
    float top_p = 0.95F;
    float min_p = 0.05F;

    // XTC: with this probability, of the tokens that reach the threshold only the least likely stays.
    float xtc_probability = 0;
    float xtc_threshold = 0.1F;

    // With any of the following on, the steps go in llama.cpp's order, whose temperature is last, or in this.
    std::optional<std::vector<SamplerStep>> order;  // those that it leaves out are off
    int min_keep = 0;                               // tokens that typical-p, top-p, min-p and XTC must leave
    float top_n_sigma = -1;  // keeps the logits within so many standard deviations of the best
    float dynatemp_range =
        0;  // the temperature rises with the entropy, from this far below to this far above
    float dynatemp_exponent = 1;
    float adaptive_target = -1;  // favours tokens of about this probability
    float adaptive_decay = 0.9F;
    int mirostat = 0;           // version 1 or 2; it replaces every step but the temperature
    float mirostat_tau = 5;     // the mean surprise to aim for, in bits
    float mirostat_eta = 0.1F;  // how fast it corrects

    uint64_t seed = 0;
    int prompt_tokens = 0;  // where a history's reply starts; the engine sets it
    int source_tokens = 0;  // likewise, those that an encoder reads, which no penalty or rule counts

    int repeat_window() const {
        return penalty_window.value_or(repeat_covers_all ? -1 : default_penalty_window);
    }
    int counted_window() const { return penalty_window.value_or(default_penalty_window); }
    bool has_dry() const { return dry_multiplier != 0 && dry_base >= 1; }
};

// From llama.cpp's names, with semicolons or commas between, or from its letters. They throw for an unknown
// one.
std::vector<SamplerStep> steps_from_names(std::string_view names);
std::vector<SamplerStep> steps_from_letters(std::string_view letters);
std::string_view name_of(SamplerStep step);

// The part of a history that one of the windows above covers.
inline std::span<const Token> latest(std::span<const Token> history, int window) {
    return window < 0 ? history : history.last(std::min<size_t>(window, history.size()));
}

// The defaults above, overridden by a model's settings. One that is bad or unsupported gets a warning.
SamplingOptions recommended_sampling(const Settings& settings);
std::vector<std::string> recommended_stop_strings(const Settings& settings);

// Throws an Error that names the first option out of range.
void validate(const SamplingOptions& options, int vocabulary_size);

}  // namespace taruca
