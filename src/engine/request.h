#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/sampling/sampling_options.h"
#include "text/answer_finder.h"
#include "text/constraint.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {

enum class RequestId : uint64_t {};

// Ready-made rows, which stand in for some of a prompt's tokens. Those tokens may be any of the model's.
struct EmbeddingSpan {
    int start;
    int width;
    std::shared_ptr<const std::vector<float>> values;  // [rows][width]
    bool bidirectional = false;                        // each of its rows sees all the others
    // Each row's RoPE coordinates, from the span's start. The text resumes after the largest. If empty, the
    // rows count as text does.
    std::vector<std::array<int, 3>> coordinates;
    int first_row = 0;        // of `values`, which several spans may share
    std::optional<int> rows;  // by default all the rest

    int end() const { return start + rows.value_or(static_cast<int>(values->size() / width) - first_row); }
    std::span<const float> row(int index) const {
        return std::span(*values).subspan(static_cast<size_t>(first_row + index - start) * width, width);
    }
};

// For an editor that wants one block of code, and soon.
struct LineLimits {
    int min_indent = 0;      // the reply ends at a line, other than its first, with fewer spaces and tabs
    double max_seconds = 0;  // after its first token; it then ends with its line. 0 for no limit
};

struct Request {
    std::vector<Token> prompt;
    std::optional<int> max_tokens;  // with 0, the prompt is only read into the cache
    SamplingOptions sampling;
    bool ignore_eos = false;        // end a reply only where a constraint leaves no other token
    std::vector<Token> end_tokens;  // beside the model's own
    std::vector<std::string> stop_strings;
    LineLimits line_limits;
    DecodeOptions decoding;

    // Called once, on the thread that submits. They may be empty, or give null.
    std::function<std::unique_ptr<AnswerFinder>()> make_answer_finder;  // stop strings spare what precedes
    std::function<std::unique_ptr<Constraint>()> make_constraint;
    std::optional<std::vector<float>> lora_scales;  // by AdapterId; by default the model's
    std::vector<EmbeddingSpan> embeddings;          // in order
    int source_length = 0;  // so many of the prompt's rows are an encoder's; positions start anew after them

    std::vector<int> boundaries;  // lengths of the prompt that later prompts will likely share
    bool use_cache = true;        // if false, nothing is taken from the prompt cache, or left in it
    std::string cache_salt;       // only requests with the same one share anything in the prompt cache

    std::optional<int> top_logprobs;  // give each token's log probability, and this many of the best
    bool scores_draws = false;        // those are then among what the samplers have left
    bool score_prompt = false;        // and the same for the prompt, which must then be read in full
    bool report_progress = false;     // give an update for each chunk of the prompt
    bool give_logits = false;         // those that follow the prompt
};

struct ScoredToken {
    Token token;
    float log_probability;

    bool operator==(const ScoredToken&) const = default;
};

// The model's own, before biases, penalties, constraints and temperature, but see Request::scores_draws.
struct Probabilities {
    ScoredToken chosen;
    std::vector<ScoredToken> top;  // best first

    bool operator==(const Probabilities&) const = default;
};

enum class Finish { end_token, stop_string, max_tokens, line_limit, context_full, cancelled, error };

struct Outcome {
    Finish finish;
    std::string detail;  // the stop string, or the error's message
    int prompt_tokens = 0;
    int reused_tokens = 0;  // of the prompt, found in the cache
    int reply_tokens = 0;   // an end token counts
    int preemptions = 0;
    int draft_n = 0;  // tokens that speculation proposed
    int draft_n_accepted = 0;
    double prefill_seconds = 0;  // from the end of its wait to the first token
    double decode_seconds = 0;   // from the first token to the last
    ErrorKind error_kind = ErrorKind::input;

    void throw_if_failed() const {
        if (finish == Finish::error) throw Error(detail, error_kind);
    }
};

struct PromptProgress {
    int total;  // tokens
    int reused;
    int done;  // the reused ones among them
    double seconds;
};

// News of one request. Its pieces of text are valid UTF-8, and join to the whole reply.
struct Update {
    RequestId id;
    std::optional<Token> token;
    std::string text;
    std::optional<Outcome> outcome;  // in the request's last update

    std::optional<Probabilities> probabilities;  // of `token`, if asked for
    // For all of the prompt's tokens but the first, in the update that follows the whole prompt.
    std::vector<Probabilities> prompt_probabilities;
    // In the update that follows the whole prompt, and with report_progress in earlier ones of its own.
    std::optional<PromptProgress> progress;
    std::vector<float> logits;  // if asked for, in the update that follows the whole prompt
};

}  // namespace taruca
