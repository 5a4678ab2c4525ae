#include "engine/engine.h"

#include <cassert>
#include <utility>

#include "runtime/model.h"

namespace taruca {

Engine::Engine(Model& model, const Tokenizer* tokenizer)
    : Engine(model.executor(), {model.capacity(), model.context_length(), model.vocabulary_size()},
             tokenizer) {}

Engine::Engine(Executor& executor, const EngineLimits& limits, const Tokenizer* tokenizer)
    : executor_(executor),
      limits_(limits),
      tokenizer_(tokenizer),
      scheduler_(limits.capacity),
      sampler_(tokenizer) {
    assert(limits.context <= int64_t{limits.capacity.pages.full} * page_positions);
    for (Token token = 0; tokenizer != nullptr && token < limits.vocabulary_size; ++token) {
        if (tokenizer->ends_generation(token)) end_tokens_.push_back(token);
    }
}

std::unique_ptr<Generation> Engine::prepare(Request request) const {
    check(request);
    if (request.ignore_eos) {
        for (const Token token : end_tokens_) {
            request.sampling.biases.push_back({token, -std::numeric_limits<float>::infinity()});
        }
    }
    return std::make_unique<Generation>(RequestId{submitted_++}, std::move(request), limits_.context,
                                        tokenizer_);
}

RequestId Engine::submit(std::unique_ptr<Generation> generation) {
    const RequestId id = generation->id();
    scheduler_.add(*generation);
    generations_.emplace(id, std::move(generation));
    return id;
}

std::vector<Update> Engine::end_all(Finish finish, const std::string& detail) {
    std::vector<Update> updates;
    while (!idle()) {
        updates.push_back(generations_.begin()->second->abort(finish, detail));
        remove(*generations_.begin()->second);
    }
    return updates;
}

std::optional<Update> Engine::cancel(RequestId id) {
    const auto found = generations_.find(id);
    if (found == generations_.end()) return std::nullopt;
    Update update = found->second->abort(Finish::cancelled, "");
    remove(*found->second);
    return update;
}

std::span<Update> Engine::step(StepLimits limits) {
    updates_.clear();
    if (idle()) return updates_;

    const Step& step = scheduler_.schedule(limits.prompt_rows);

    for (const auto& [from, to] : step.copies) {
        executor_.copy_page(PageKind::full, from, to);
        executor_.copy_page(PageKind::windowed, from, to);
    }
    std::span<const float> logits = executor_.run(step.batch);

    scheduler_.account();
    for (const Row& row : step.batch.rows) {
        if (!row.wants_logits) continue;
        auto& generation = static_cast<Generation&>(*step.sequences[row.sequence]);
        updates_.push_back(generation.advance(logits.first(limits_.vocabulary_size), sampler_));
        logits = logits.subspan(limits_.vocabulary_size);
        if (updates_.back().outcome) remove(generation);
    }
    return updates_;
}

void Engine::check(const Request& request) const {
    if (request.prompt.empty()) fail("the prompt is empty; the model needs at least one token to continue");
    if (std::ssize(request.prompt) > limits_.context)
        throw PromptTooLong(request.prompt.size(), limits_.context);
    for (const Token token : request.prompt) {
        if (token >= 0 && token < limits_.vocabulary_size) continue;
        fail("the prompt holds token {}, but the model's tokens are 0 to {}", token,
             limits_.vocabulary_size - 1);
    }
    if (request.max_tokens.value_or(0) < 0) {
        fail("the limit on a reply's tokens is {}, but must be 0 or more", *request.max_tokens);
    }
    assert(tokenizer_ != nullptr || request.stop_strings.empty());
    validate(request.sampling, limits_.vocabulary_size);
}

void Engine::remove(Generation& generation) {
    scheduler_.remove(generation);
    generations_.erase(generation.id());
}

}  // namespace taruca
