// Streams one reply:  chat MODEL
#include <stdio.h>
#include <taruca/taruca.h>

static const char request[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}],"
    " \"temperature\": 0, \"max_tokens\": 50}";

int main(int count, char** arguments) {
    if (count != 2) {
        fputs("usage: chat MODEL\n", stderr);
        return 2;
    }
    char* error = NULL;
    taruca_model* model = NULL;
    taruca_stream* stream = NULL;
    taruca_status status = taruca_model_load(arguments[1], NULL, 0, &model, &error);
    if (status == TARUCA_OK) status = taruca_chat(model, request, &stream, &error);

    taruca_event event = {.kind = TARUCA_EVENT_NONE};
    while (status == TARUCA_OK && event.kind != TARUCA_EVENT_END) {
        status = taruca_stream_next(stream, -1, &event, &error);
        if (event.kind == TARUCA_EVENT_CONTENT) fwrite(event.text, 1, event.length, stdout);
        fflush(stdout);
    }
    putchar('\n');

    if (error != NULL) fprintf(stderr, "error: %s\n", error);
    taruca_free(error);
    taruca_stream_free(stream);
    taruca_model_free(model);
    return status == TARUCA_OK ? 0 : 1;
}
