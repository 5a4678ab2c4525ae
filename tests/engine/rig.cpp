#include "engine/rig.h"

namespace taruca::testing {
namespace {

int vocabulary_of(const RigOptions& options) {
    return options.tokenizer != nullptr ? options.tokenizer->size() : fake_vocabulary;
}

EngineSetup setup_of(FakeExecutor& executor, const RigOptions& options) {
    const int pages = options.capacity.pages.full;
    executor.short_context = options.short_context;
    EngineSetup setup{
        .model = executor.runnable(options.context.value_or(pages > 0 ? pages * page_positions : 100000)),
        .embedding_width = 1,
        .lora_scales = {0, 0}};
    if (options.adjust) options.adjust(setup);
    return setup;
}

class FickleConstraint : public Constraint {
public:
    std::span<const uint64_t> allowed() override { return {&mask_, 1}; }
    void accept(Token token) override {
        if ((mask_ >> token & 1) == 0) fail("token {} is not allowed", token);
        mask_ = ((mask_ + token) * 0x9E3779B97F4A7C15U >> 40) | 1;
    }

private:
    uint64_t mask_ = 0x5555;
};

// Two such images differ in their last row at most.
EmbeddingSpan random_image(std::mt19937& random, int start) {
    auto rows = std::make_shared<std::vector<float>>(image_rows, 7.0F);
    rows->back() = below(random, 5) == 4 ? 1.0F : 0.0F;
    EmbeddingSpan image{start, 1, rows, below(random, 5) != 0};
    const int columns = below(random, 5) == 0 ? 2 : 4;
    for (int row = 0; row < image_rows; ++row) image.coordinates.push_back({0, row / columns, row % columns});
    return image;
}

Request random_request(std::mt19937& random, const std::vector<Tokens>& texts, int context, bool images) {
    Request request{
        .prompt = related_prompt(random, texts, context),
        .max_tokens = below(random, 70),
        .sampling = {.repeat_penalty = 1.1F, .temperature = 4.0F * below(random, 3), .seed = random() % 2},
        .use_cache = below(random, 10) != 0,
        .top_logprobs = 2,
        .score_prompt = below(random, 10) == 0};
    // These carry a state from token to token.
    const int steering = static_cast<int>(request.prompt.size() % 7);
    if (steering == 1 || steering == 2) request.sampling.mirostat = steering;
    if (steering == 3) request.sampling.adaptive_target = 0.3F;
    request.sampling.mirostat_tau = 2;
    request.sampling.mirostat_eta = 0.5F;
    if (below(random, 6) == 0) request.make_constraint = make_fickle_constraint;
    if (below(random, 6) == 0) request.lora_scales = {{0, 0.5F * below(random, 3)}};
    if (images) {
        for (int start = 25; start + image_rows <= std::ssize(request.prompt); start += 31)
            request.embeddings.push_back(random_image(random, start));
        request.score_prompt = false;
    } else if (below(random, 6) == 0 && request.prompt.size() > 40) {
        const std::vector<float> rows(10, static_cast<float>(below(random, 2)));
        request.embeddings.push_back({30, 1, std::make_shared<std::vector<float>>(rows)});
    }
    for (int count = below(random, 4); count > 0; --count)
        request.boundaries.push_back(below(random, request.prompt.size() + 2));
    return request;
}

}  // namespace

ByKind<int> pages_of(unsigned mix, const ByKind<int>& counts) {
    return {(mix & 1) != 0 ? counts.full : 0,
            (mix & 2) != 0 ? counts.windowed : 0,
            (mix & 4) != 0 ? counts.state : 0,
            {(mix & 8) != 0 ? counts.full / FakeExecutor::stride + 2 : 0}};
}

void Reply::add(const Update& update) {
    EXPECT_FALSE(outcome) << "an update after the last";
    if (update.token) tokens.push_back(*update.token);
    if (update.probabilities) probabilities.push_back(*update.probabilities);
    if (!update.prompt_probabilities.empty()) prompt_probabilities = update.prompt_probabilities;
    pieces.push_back(update.text);
    outcome = update.outcome;
}

Rig::Rig(const RigOptions& options)
    : executor(options.capacity, options.window, vocabulary_of(options), options.mtp_blocks),
      engine(setup_of(executor, options), options.tokenizer),
      images(options.images) {}

void Rig::step(int prefill_rows) {
    for (const Update& update : engine.step(prefill_rows)) record(update);
}

void Rig::drain() {
    for (int steps = 0; !engine.idle(); ++steps) {
        ASSERT_LT(steps, 100000) << "no progress";
        step();
    }
}

Reply Rig::complete(Request request) {
    const RequestId id = engine.submit(std::move(request));
    drain();
    return replies[id];
}

Reply Rig::expected(const Request& request) const {
    Sampler sampler;
    SamplerState state;
    Reply reply;
    Tokens tokens = request.prompt;
    SamplingOptions sampling = request.sampling;
    sampling.prompt_tokens = static_cast<int>(tokens.size());
    FakeExecutor::Plain plain(executor, request);
    plain.is_long = std::ssize(tokens) > executor.short_context;
    for (size_t index = 0; index + 1 < tokens.size(); ++index) {
        const std::vector<float> logits = plain.read(tokens[index]);
        if (!request.score_prompt) continue;
        reply.prompt_probabilities.push_back(
            sampler.score(logits, tokens[index + 1], request.top_logprobs.value_or(0)));
    }
    const auto constraint = request.make_constraint ? request.make_constraint() : nullptr;
    const int length = std::min<int>(engine.context_length(), tokens.size() + request.max_tokens.value());
    while (std::ssize(tokens) < length) {
        if (!plain.is_long && std::ssize(tokens) > executor.short_context) {
            plain.is_long = true;
            plain.values.clear();
            for (const Token token : std::span(tokens).first(tokens.size() - 1)) plain.read(token);
        }
        const std::vector<float> logits = plain.read(tokens.back());
        const Token token =
            sampler.sample(logits, tokens, sampling,
                           constraint ? constraint->allowed() : std::span<const uint64_t>(), &state);
        if (constraint) constraint->accept(token);
        if (request.top_logprobs)
            reply.probabilities.push_back(sampler.score(logits, token, *request.top_logprobs));
        tokens.push_back(token);
        reply.tokens.push_back(token);
    }
    return reply;
}

Tokens random_tokens(int count, unsigned seed) {
    std::mt19937 random(seed);
    Tokens tokens(count);
    for (Token& token : tokens) token = below(random, fake_vocabulary);
    return tokens;
}

Tokens operator+(Tokens left, const Tokens& right) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

Tokens related_prompt(std::mt19937& random, const std::vector<Tokens>& earlier, int longest) {
    Tokens prompt = earlier.empty() ? Tokens{} : earlier[below(random, earlier.size())];
    if (below(random, 3) != 0) prompt.resize(below(random, prompt.size() + 1));
    if (below(random, 4) == 0) prompt.resize(prompt.size() / page_positions * page_positions);
    if (prompt.empty() || below(random, 4) != 0) {
        const int count = 1 + below(random, 50);
        prompt = prompt + random_tokens(count, random());
    }
    prompt.resize(std::min<size_t>(prompt.size(), longest));
    return prompt;
}

std::unique_ptr<Constraint> make_fickle_constraint() {
    return std::make_unique<FickleConstraint>();
}

RigOptions cramped_options(std::mt19937& random, unsigned mix) {
    const int window = std::array{1, 7, 32, 33, 70}[below(random, 5)];
    const ByKind<int> pages{1 + below(random, 12), pages_for(window - 1) + 1 + below(random, 8),
                            2 + below(random, 12)};
    return {.capacity = {.rows = 1 + below(random, 70),
                         .output_rows = 1 + below(random, 8),
                         .pages = pages_of(mix, pages)},
            .window = window,
            .context = pages.full * page_positions};
}

void run_random_schedule(Rig& rig, std::mt19937& random, Coverage& coverage, std::vector<Tokens>& texts) {
    std::vector<std::pair<RequestId, Reply>> expected;
    while (expected.size() < 16) {
        const int action = below(random, 20);
        if (action < 2 || expected.empty()) {
            const Request request = random_request(random, texts, rig.engine.context_length(), rig.images);
            const Reply reply = rig.expected(request);
            texts.push_back(request.prompt + reply.tokens);
            for (int copies = below(random, 8) == 0 ? 3 : 1; copies > 0; --copies) {
                expected.emplace_back(rig.engine.submit(request), reply);
            }
        } else if (action == 2) {
            if (const auto update = rig.engine.cancel(expected[below(random, expected.size())].first))
                rig.record(*update);
        } else if (action < 5) {
            rig.engine.hold(expected[below(random, expected.size())].first, action == 3);
        } else if (action == 5 && rig.disturb) {
            rig.disturb(random);
        } else {
            rig.step(1 + below(random, 80));
        }
    }
    // Held requests keep no other from ending.
    for (int steps = 0; rig.engine.has_work(); ++steps) {
        ASSERT_LT(steps, 100000) << "no progress";
        rig.step();
    }
    for (const auto& request : expected) rig.engine.hold(request.first, false);
    rig.drain();

    for (auto& [id, wanted] : expected) {
        const Reply& reply = rig.replies[id];
        ASSERT_TRUE(reply.outcome);
        ASSERT_NE(reply.outcome->finish, Finish::error) << reply.outcome->detail;
        if (reply.outcome->finish == Finish::cancelled) {
            wanted.tokens.resize(reply.tokens.size());
            wanted.probabilities.resize(reply.tokens.size());
            if (reply.tokens.empty()) wanted.prompt_probabilities.clear();
            ++coverage.cancelled;
        }
        ASSERT_EQ(reply.tokens, wanted.tokens);
        ASSERT_TRUE(reply.probabilities == wanted.probabilities);
        ASSERT_TRUE(reply.prompt_probabilities == wanted.prompt_probabilities);
        coverage.preemptions += reply.outcome->preemptions;
        coverage.reused += reply.outcome->reused_tokens;
        coverage.drafted += reply.outcome->draft_n;
        coverage.accepted += reply.outcome->draft_n_accepted;
    }
    EXPECT_EQ(rig.engine.statistics().used_bytes, 0);
}

}  // namespace taruca::testing
