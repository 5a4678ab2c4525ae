#include "engine/request_checks.h"

#include <cmath>

namespace taruca {
namespace {

void check_embeddings(const Request& request, int width) {
    for (int64_t next = 0; const EmbeddingSpan& span : request.embeddings) {
        if (width == 0) fail("this model takes no ready-made embeddings");
        if (span.width < width) {
            fail("an embedding has {} values, but the model's rows have {}", span.width, width);
        }
        const int64_t values = span.values ? std::ssize(*span.values) : 0;
        if (values == 0 || values % span.width != 0) {
            fail("a span of embeddings has {} values, which are not whole rows of {}", values, span.width);
        }
        const int64_t left = values / span.width - span.first_row;
        const int64_t rows = span.rows ? *span.rows : left;
        if (span.first_row < 0 || rows <= 0 || rows > left)
            fail("a span of embeddings lies outside its values");
        const int64_t end = span.start + rows;
        if (span.start < next || end > std::ssize(request.prompt)) {
            fail("a span of embeddings covers positions {} to {}, but must lie within {} to {}", span.start,
                 end - 1, next, std::ssize(request.prompt) - 1);
        }
        if (!span.coordinates.empty() && std::ssize(span.coordinates) != end - span.start) {
            fail("a span of embeddings has {} rows, but coordinates for {}", end - span.start,
                 span.coordinates.size());
        }
        next = end;
    }
}

void check_lora_scales(std::span<const float> lora_scales, size_t adapters) {
    if (lora_scales.size() > adapters) {
        fail("the request gives {} adapters a scale, but the model has {}", lora_scales.size(), adapters);
    }
    for (const float lora_scale : lora_scales) {
        if (!std::isfinite(lora_scale)) fail("an adapter's scale is {}, but must be finite", lora_scale);
    }
}

// Rows that see each other.
void check_groups(const Request& request, const EngineSetup& setup) {
    if (setup.encoder_pass &&
        (request.source_length <= 0 || request.source_length >= std::ssize(request.prompt))) {
        fail(
            "this model continues only from what its encoder has read, such as speech for 'taruca "
            "transcribe'");
    }
    if (!setup.encoder_pass && request.source_length != 0) fail("this model has no encoder");
    int largest = request.source_length;
    for (const EmbeddingSpan& span : request.embeddings) {
        if (span.start < request.source_length && span.end() > request.source_length)
            fail("a span of embeddings reaches past the encoder's rows");
        if (span.bidirectional) largest = std::max(largest, span.end() - span.start);
    }
    const int max = setup.model.layout.capacity.rows;
    if (largest > max) fail("{} rows must be read at once, but a step holds {}", largest, max);
    if (largest > 0 && request.score_prompt)
        fail("a prompt that is read in both directions has no log probabilities");
}

}  // namespace

void check_request(const Request& request, const EngineSetup& setup) {
    const int vocabulary = setup.model.vocabulary_size;
    if (request.prompt.empty()) fail("the prompt is empty; the model needs at least one token to continue");
    if (std::ssize(request.prompt) > setup.model.context)
        fail(ErrorKind::too_long,
             "the prompt is too long: it has {} tokens, and the maximum context length is {}",
             request.prompt.size(), setup.model.context);
    for (const Token token : request.prompt) {
        if (token >= 0 && token < vocabulary) continue;
        fail("the prompt holds token {}, but the model's tokens are 0 to {}", token, vocabulary - 1);
    }
    if (request.max_tokens.value_or(0) < 0) {
        fail("the limit on a reply's tokens is {}, but must be 0 or more", *request.max_tokens);
    }
    if (request.top_logprobs.value_or(0) < 0) {
        fail("the number of log probabilities is {}, but must be 0 or more", *request.top_logprobs);
    }
    check_embeddings(request, setup.embedding_width);
    check_groups(request, setup);
    check_lora_scales(*request.lora_scales, setup.lora_scales.size());
    validate(request.sampling, vocabulary);
}

}  // namespace taruca
