#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llm/reply_stream.h"
#include "protocols/api_error.h"
#include "protocols/json_output.h"

namespace taruca {

struct ReplySetup {
    std::string model;
    const Tokenizer* tokenizer;
    std::shared_ptr<const Reply> reply;
    int choices_per_prompt = 1;
    bool stream = false;
    bool with_logprobs = false;
    bool with_usage = false;     // OpenAI's include_usage
    bool with_progress = false;  // llama-server's return_progress
    bool with_timings = false;   // and timings_per_token
    bool with_probs = false;     // and post_sampling_probs, whose lists have other names
};

// Words a reply in one API's shapes: as server-sent events, or else whole at its end. One thread at a time
// may use it.
class ReplyWriter {
public:
    explicit ReplyWriter(ReplySetup setup);
    virtual ~ReplyWriter() = default;

    const std::string& model() const { return setup_.model; }
    bool streams() const { return setup_.stream; }
    Usage usage() const { return usage_of(choices()); }

    JsonOutput& output() { return output_; }
    void take(const ReplyEvent& event);

    // For an API that stores its replies: `keeper`, unless it is empty, gets the whole one before the client.
    using Keeper = std::function<void(const OrderedJson& reply)>;
    void keep_with(Keeper keeper) { keeper_ = std::move(keeper); }

    // These are only for a stream.
    virtual void begin() {}
    virtual void fail(const ApiError& error);
    virtual void keep_alive() { output_.add_text(":\n\n"); }

protected:
    // The choice already holds the event.
    virtual void write(const ReplyEvent& event) = 0;
    virtual void end() = 0;

    const ReplySetup& setup() const { return setup_; }
    std::span<const Choice> choices() const { return setup_.reply->choices(); }
    bool finished() const { return setup_.reply->finished(); }
    const Keeper& keeper() const { return keeper_; }
    int64_t created() const { return created_; }  // seconds since 1970

    // These do nothing unless it streams.
    void emit(const OrderedJson& data);
    void emit_typed(const OrderedJson& data);  // an event named for its "type"

    // As chat completions give them, and with llama-server's ids. For the first, `tokens` must stay in place.
    OrderedJson logprobs_in_place(std::span<const Probabilities> tokens);
    OrderedJson logprobs_json(std::span<const Probabilities> tokens) const;

    // For OpenAI's chat and text completions. `reply` has no choices yet.
    void end_completion(OrderedJson reply, const JsonOutput::Element& choice);

    // llama-server's additions to a chunk. Returns whether there were any.
    bool add_progress(OrderedJson& chunk, const Update& update) const;

private:
    ReplySetup setup_;
    int64_t created_;
    JsonOutput output_;
    Keeper keeper_;
};

OrderedJson timings_json(const Usage& usage);  // llama-server's

// A call that was cut short has no whole arguments, and gets an empty object.
OrderedJson parse_arguments(const std::string& arguments);

// A token's text, or its bytes spelled out if it holds part of a character.
std::string token_text(const Tokenizer& tokenizer, Token token);

// JSON has no minus infinity.
double finite_logprob(float logprob);

}  // namespace taruca
