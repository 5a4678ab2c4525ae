// The C functions. They check pointers, copy results and turn exceptions into statuses.
#include <nlohmann/json.hpp>
#include <taruca/taruca.h>

#include <cstdlib>
#include <cstring>
#include <future>

#include "base/log.h"
#include "base/suggestion.h"
#include "c_api/handles.h"
#include "c_api/transcription.h"
#include "protocols/embeddings.h"

namespace {

using namespace taruca;

template <class Pointer>
Pointer required(Pointer pointer, std::string_view name) {
    if (pointer == nullptr) fail("the argument '{}' is null", name);
    return pointer;
}

// An empty array may be null.
template <class Element>
std::span<const Element> array(const Element* elements, size_t count, std::string_view name) {
    return {count == 0 ? elements : required(elements, name), count};
}

// For taruca_free(), with a zero after the last element.
template <class Elements>
auto* copy_out(const Elements& elements) {
    using Element = typename Elements::value_type;
    auto* copy = static_cast<Element*>(std::calloc(elements.size() + 1, sizeof(Element)));
    if (copy == nullptr) throw std::bad_alloc();
    std::ranges::copy(elements, copy);
    return copy;
}

taruca_status status_of(ErrorKind kind) {
    switch (kind) {
        case ErrorKind::input:
        case ErrorKind::usage:
        case ErrorKind::unsupported:
            return TARUCA_BAD_INPUT;
        case ErrorKind::too_long:
            return TARUCA_PROMPT_TOO_LONG;
        case ErrorKind::overloaded:
        case ErrorKind::unavailable:
            return TARUCA_OVERLOADED;
        case ErrorKind::out_of_memory:
            return TARUCA_OUT_OF_MEMORY;
        case ErrorKind::internal:
            break;
    }
    return TARUCA_INTERNAL_ERROR;
}

template <class Action>
taruca_status guarded(char** message, const Action& action) noexcept {
    try {
        action();
        return TARUCA_OK;
    } catch (const std::exception&) {
        const Error error = current_error();
        if (message != nullptr) *message = strdup(error.what());
        return status_of(error.kind);
    }
}

// A request's body, which notes the fields that are asked of it.
class Body {
public:
    explicit Body(const char* request) : json_(parse_body(required(request, "request"))) {
        json_.erase("stream");  // the last event has the whole reply
    }

    Field root() { return Field(json_, &asked_); }

    // Once it has been read. The `idle` fields shape only the server's reply.
    void check_fields(std::string_view idle = "") {
        if (!root()["strict_fields"].flag()) return;
        std::erase_if(asked_, [&](const std::string& key) { return has_word(idle, key); });
        for (const auto& [key, value] : json_.items()) {
            if (value.is_null()) continue;  // as if absent
            // Code that was written for OpenAI's API sends these.
            if (asked_.contains(key) || has_word("model user metadata store", key)) continue;
            const std::vector<std::string> known(asked_.begin(), asked_.end());
            refuse_field(key, "there is no such field, or it has no effect with the others; " +
                                  suggestion(key, known, "drop it"));
        }
    }

private:
    OrderedJson json_;
    std::set<std::string> asked_;
};

taruca_status start(ApiJob (*make_job)(const Field&, const Llm&), taruca_model* model, const char* request,
                    taruca_stream** stream, char** error) {
    return guarded(error, [&] {
        *required(stream, "stream") = nullptr;
        Body body(request);
        required(model, "model")->llm->require_generation();
        ApiJob job = make_job(body.root(), *model->llm);
        body.check_fields();
        for (const std::string& warning : job.generation.warnings) log_warning("{}", warning);
        job.generation.encode_media();
        *stream = std::make_unique<GenerationStream>(*model, std::move(job)).release();
    });
}

struct Vectors {
    std::vector<float> values;
    size_t width;
};

Vectors run_to_end(EmbeddingJob (*make_job)(const Field&, const Llm&), taruca_model* model,
                   const char* request, std::string_view idle_fields = "") {
    Body body(request);
    EmbeddingJob job = make_job(body.root(), *required(model, "model")->llm);
    body.check_fields(idle_fields);
    const auto promise = std::make_shared<std::promise<EmbeddingOutcome>>();
    std::future<EmbeddingOutcome> future = promise->get_future();
    model->loaded->embedding_service().submit(std::move(job.request), [promise](EmbeddingOutcome outcome) {
        promise->set_value(std::move(outcome));
    });
    EmbeddingOutcome outcome = future.get();
    job.finish(outcome);
    Vectors vectors{.width = static_cast<size_t>(job.dimensions)};
    for (const std::vector<float>& result : outcome.results)
        vectors.values.insert(vectors.values.end(), result.begin(), result.end());
    return vectors;
}

}  // namespace

const char* taruca_version() {
    return TARUCA_VERSION;
}

void taruca_free(void* memory) {
    std::free(memory);
}

taruca_status taruca_model_load(const char* name, const char* const* flags, size_t flag_count,
                                taruca_model** model, char** error) {
    return guarded(error, [&] {
        *required(model, "model") = nullptr;
        std::vector<std::string> words;
        for (const char* flag : array(flags, flag_count, "flags"))
            words.emplace_back(required(flag, "flags[i]"));
        *model =
            std::make_unique<taruca_model>(required(name, "name"), parse_options(std::move(words))).release();
    });
}

void taruca_model_free(taruca_model* model) {
    delete model;
}

int32_t taruca_context_length(const taruca_model* model) {
    return model != nullptr ? model->llm->context : 0;
}

int32_t taruca_vocabulary_size(const taruca_model* model) {
    return model != nullptr ? model->llm->vocabulary_size : 0;
}

taruca_status taruca_tokenize(const taruca_model* model, const char* text, size_t length, uint32_t flags,
                              int32_t** tokens, size_t* count, char** error) {
    return guarded(error, [&] {
        *required(tokens, "tokens") = nullptr;
        if (flags > (TARUCA_ADD_SPECIAL | TARUCA_PARSE_SPECIAL))
            fail("the flags {} are not all known", flags);
        const std::vector<Token> result =
            required(model, "model")
                ->llm->tokenizer.encode(
                    {array(text, length, "text").data(), length},
                    {(flags & TARUCA_ADD_SPECIAL) != 0, (flags & TARUCA_PARSE_SPECIAL) != 0});
        *required(count, "count") = result.size();
        *tokens = copy_out(result);
    });
}

taruca_status taruca_detokenize(const taruca_model* model, const int32_t* tokens, size_t count, char** text,
                                size_t* length, char** error) {
    return guarded(error, [&] {
        *required(text, "text") = nullptr;
        const Llm& llm = *required(model, "model")->llm;
        for (const Token token : array(tokens, count, "tokens")) {
            if (token >= 0 && token < llm.vocabulary_size) continue;
            fail("there is no token {}; the model's are 0 to {}", token, llm.vocabulary_size - 1);
        }
        const std::string result = llm.tokenizer.decode({tokens, count}, true);
        *required(length, "length") = result.size();
        *text = copy_out(result);
    });
}

taruca_status taruca_logits(taruca_model* model, const int32_t* tokens, size_t count, float** logits,
                            char** error) {
    return guarded(error, [&] {
        *required(logits, "logits") = nullptr;
        const auto prompt = array(tokens, count, "tokens");
        required(model, "model")->llm->require_generation();
        Request request{.prompt = {prompt.begin(), prompt.end()}, .max_tokens = 0, .give_logits = true};
        *logits = copy_out(model->loaded->run_to_end(std::move(request)).logits);
    });
}

taruca_status taruca_embed(taruca_model* model, const char* request, float** vectors, size_t* count,
                           size_t* width, char** error) {
    return guarded(error, [&] {
        *required(vectors, "vectors") = nullptr;
        *required(count, "count") = *required(width, "width") = 0;
        const Vectors result = run_to_end(llama_embeddings_job, model, request);
        *vectors = copy_out(result.values);
        *count = result.values.size() / result.width;
        *width = result.width;
    });
}

taruca_status taruca_rerank(taruca_model* model, const char* request, float** scores, size_t* count,
                            char** error) {
    return guarded(error, [&] {
        *required(scores, "scores") = nullptr;
        *required(count, "count") = 0;
        const Vectors result =
            run_to_end(rerank_job, model, request, "top_n top_k return_documents return_text");
        *scores = copy_out(result.values);
        *count = result.values.size();
    });
}

taruca_status taruca_chat(taruca_model* model, const char* request, taruca_stream** stream, char** error) {
    return start(openai_chat_job, model, request, stream, error);
}

taruca_status taruca_complete(taruca_model* model, const char* request, taruca_stream** stream,
                              char** error) {
    return start(openai_completion_job, model, request, stream, error);
}

taruca_status taruca_transcribe(taruca_model* model, const void* audio, size_t length, const char* request,
                                taruca_stream** stream, char** error) {
    return guarded(error, [&] {
        *required(stream, "stream") = nullptr;
        const auto bytes = array(static_cast<const char*>(audio), length, "audio");
        Body body(request);
        TranscriptionOptions options = read_transcription_options(body.root());
        body.check_fields();
        *stream = std::make_unique<TranscriptionStream>(
                      *required(model, "model"), std::string_view(bytes.data(), length), std::move(options))
                      .release();
    });
}

taruca_status taruca_stream_next(taruca_stream* stream, int32_t milliseconds, taruca_event* event,
                                 char** error) {
    return guarded(error, [&] {
        *required(event, "event") = {TARUCA_EVENT_NONE, 0, "", 0};
        *event = required(stream, "stream")->next(milliseconds);
    });
}

void taruca_stream_cancel(taruca_stream* stream) {
    if (stream != nullptr) guarded(nullptr, [&] { stream->cancel(); });
}

void taruca_stream_free(taruca_stream* stream) {
    delete stream;
}
