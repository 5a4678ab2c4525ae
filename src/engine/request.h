#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/sampling_options.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {

enum class RequestId : uint64_t {};

struct Request {
    std::vector<Token> prompt;
    std::optional<int> max_tokens;  // with 0, the prompt is only read into the cache
    SamplingOptions sampling;
    bool ignore_eos = false;  // ban the tokens that end a reply
    std::vector<std::string> stop_strings;
    DecodeOptions decoding;
};

enum class Finish { end_token, stop_string, max_tokens, context_full, cancelled, error };

struct Outcome {
    Finish finish;
    std::string detail;  // the stop string, or the error's message
    int prompt_tokens = 0;
    int reused_tokens = 0;  // of the prompt, found in the cache
    int reply_tokens = 0;   // an end token counts
    int pauses = 0;
    double prompt_seconds = 0;  // from submission to the first token
    double reply_seconds = 0;   // from the first token to the last
};

// News of one request. Its pieces of text are valid UTF-8, and join to the whole reply.
struct Update {
    RequestId id;
    std::optional<Token> token;
    std::string text;
    std::optional<Outcome> outcome;  // in the request's last update
};

class PromptTooLong : public Error {
public:
    PromptTooLong(size_t tokens, int context)
        : Error(fmt::format("the prompt is too long: it has {} tokens, and the maximum context length is {}",
                            tokens, context)) {}
};

}  // namespace taruca
