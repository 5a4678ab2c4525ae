#pragma once

#include <atomic>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "engine/generation.h"
#include "engine/statistics.h"

namespace taruca {

class Model;

struct EngineLimits {
    Capacity capacity;  // the executor's
    int context;        // tokens in a prompt and its reply together
    int vocabulary_size;
};

struct StepLimits {
    int prompt_rows = std::numeric_limits<int>::max();
    double seconds = std::numeric_limits<double>::infinity();  // the aim, while a reply is streaming
};

// The generation loop. A client submits requests, and calls step() until it has their outcomes.
// One thread at a time may use it.
class Engine {
public:
    // What these are given must outlive the engine. With no tokenizer, replies have no text and no end token.
    Engine(Model& model, const Tokenizer* tokenizer);
    Engine(Executor& executor, const EngineLimits& limits, const Tokenizer* tokenizer);

    // Throws PromptTooLong, or an Error for any other bad request.
    RequestId submit(Request request) { return submit(prepare(std::move(request))); }

    // The two halves of that. Any thread may call the first at any time, and only it throws.
    std::unique_ptr<Generation> prepare(Request request) const;
    RequestId submit(std::unique_ptr<Generation> generation);

    void hold(RequestId, bool) {}
    std::vector<Update> end_all(Finish finish, const std::string& detail);
    bool has_work() const { return !idle(); }
    Statistics statistics() const { return {}; }

    // Returns the last update of a request, or nothing if it has already ended. Its work stays cached.
    std::optional<Update> cancel(RequestId id);

    // Schedules a batch, runs it and accounts for it. Fewer `prompt_rows` make for a shorter step.
    // The updates are valid until the next step.
    std::span<Update> step(StepLimits limits = {});
    std::span<Update> step(int prompt_rows) { return step(StepLimits{prompt_rows}); }

    bool idle() const { return generations_.empty(); }
    int context_length() const { return limits_.context; }
    const PagePool& pages() const { return scheduler_.pool(); }
    const std::vector<Row>& last_rows() const { return scheduler_.last_step().batch.rows; }

    // Forgets all that no request is using.
    void clear_cache() { scheduler_.clear_cache(); }

private:
    void check(const Request& request) const;
    void remove(Generation& generation);

    Executor& executor_;
    EngineLimits limits_;
    const Tokenizer* tokenizer_;
    std::vector<Token> end_tokens_;
    Scheduler scheduler_;
    Sampler sampler_;
    std::map<RequestId, std::unique_ptr<Generation>> generations_;
    mutable std::atomic<uint64_t> submitted_ = 0;
    std::vector<Update> updates_;
};

}  // namespace taruca
