// Taruca's C interface. docs/library.md is its manual.
//
// Any thread may call any function, and calls on one model share its batches. A handle must not be freed
// while another thread uses it. Text is UTF-8.
//
// A function that can fail returns a status. If it fails and `error` is not null, *error becomes a message.
// Messages, and all else that comes back through a pointer to non-const, are for taruca_free().
//
// A request's fields that have no effect are ignored, as in the server, unless it has "strict_fields": true.
#ifndef TARUCA_TARUCA_H
#define TARUCA_TARUCA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C

typedef struct taruca_model taruca_model;
typedef struct taruca_stream taruca_stream;

// Later versions may add values to these enumerations.
typedef enum taruca_status {
    TARUCA_OK = 0,
    TARUCA_BAD_INPUT = 1,  // an argument, a request or a file
    TARUCA_PROMPT_TOO_LONG = 2,
    TARUCA_OVERLOADED = 3,  // too many requests are waiting
    TARUCA_OUT_OF_MEMORY = 4,
    TARUCA_INTERNAL_ERROR = 5
} taruca_status;

typedef enum taruca_event_kind {
    TARUCA_EVENT_NONE = 0,  // the time ran out
    TARUCA_EVENT_CONTENT = 1,
    TARUCA_EVENT_REASONING = 2,
    TARUCA_EVENT_END = 3  // the text is the whole reply, as JSON; every later event is the same
} taruca_event_kind;

typedef struct taruca_event {
    taruca_event_kind kind;
    int32_t choice;    // which of the request's replies, from 0
    const char* text;  // whole characters, followed by a NUL; valid until the stream's next event
    size_t length;     // in bytes; the text itself may hold NULs
} taruca_event;

enum taruca_tokenize_flags {
    TARUCA_ADD_SPECIAL = 1,   // add the BOS and EOS that the model asks for
    TARUCA_PARSE_SPECIAL = 2  // read a control token's text as that token
};

// NOLINTEND(modernize-use-using, readability-identifier-naming)

const char* taruca_version(void);
void taruca_free(void* memory);

// `name` is a GGUF file, a Hugging Face folder or a hub name. `flags` are those of `taruca serve` that
// concern a model, such as {"-c", "4096", "--quant", "q8_0"}.
taruca_status taruca_model_load(const char* name, const char* const* flags, size_t flag_count,
                                taruca_model** model, char** error);

// The memory goes once the model's streams are freed too.
void taruca_model_free(taruca_model* model);

int32_t taruca_context_length(const taruca_model* model);
int32_t taruca_vocabulary_size(const taruca_model* model);

taruca_status taruca_tokenize(const taruca_model* model, const char* text, size_t length, uint32_t flags,
                              int32_t** tokens, size_t* count, char** error);

// Control tokens give their text too. A NUL follows the `length` bytes.
taruca_status taruca_detokenize(const taruca_model* model, const int32_t* tokens, size_t count, char** text,
                                size_t* length, char** error);

// The logits of the token that follows `tokens`: taruca_vocabulary_size() of them.
taruca_status taruca_logits(taruca_model* model, const int32_t* tokens, size_t count, float** logits,
                            char** error);

// `request` is the JSON body of /v1/embeddings, such as {"input": ["a text", "another"]}. Gives `count`
// vectors of `width` values, end to end: one for each text, or with no pooling for each token of each text.
taruca_status taruca_embed(taruca_model* model, const char* request, float** vectors, size_t* count,
                           size_t* width, char** error);

// `request` is the JSON body of /v1/rerank, such as {"query": "a text", "documents": ["another"]}. Gives a
// score for every document, in the request's order.
taruca_status taruca_rerank(taruca_model* model, const char* request, float** scores, size_t* count,
                            char** error);

// These start a reply, and return at once. `request` is the JSON body of /v1/chat/completions, or of
// /v1/completions.
taruca_status taruca_chat(taruca_model* model, const char* request, taruca_stream** stream, char** error);
taruca_status taruca_complete(taruca_model* model, const char* request, taruca_stream** stream, char** error);

// Starts to transcribe `audio`, the bytes of a file, and returns once that is decoded. Each segment is a
// content event, and the last event is the "verbose_json" of /v1/audio/transcriptions. `request` is a JSON
// object with any of language, prompt, temperature, seed, translate, fallback, timestamps and carry_context.
taruca_status taruca_transcribe(taruca_model* model, const void* audio, size_t length, const char* request,
                                taruca_stream** stream, char** error);

// Waits for the next event, without limit if `milliseconds` is negative. Tool calls, log probabilities,
// usage and timings are in the last one.
taruca_status taruca_stream_next(taruca_stream* stream, int32_t milliseconds, taruca_event* event,
                                 char** error);

// Stops the work within a step. The stream then ends with the reply so far.
void taruca_stream_cancel(taruca_stream* stream);

// Cancels it too. For a transcription it waits until the step under way has ended.
void taruca_stream_free(taruca_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
