#pragma once

#include "server/api/field.h"
#include "server/api/reply_writer.h"

namespace taruca {

class ServedModel;

// What a request to generate comes to, in any API.
struct Job {
    std::vector<Request> requests;  // for the engine: one for each of the writer's choices
    std::unique_ptr<ReplyWriter> writer;
    std::vector<std::string> warnings;  // for the log
};

// These render, tokenize and compile grammars, so they belong on a worker. They need none of the weights.
Job openai_chat_job(const Field& body, const ServedModel& model);
Job responses_job(const Field& body, const ServedModel& model);
Job anthropic_job(const Field& body, const ServedModel& model);
Job openai_completion_job(const Field& body, const ServedModel& model);
Job llama_completion_job(const Field& body, const ServedModel& model);
Job infill_job(const Field& body, const ServedModel& model);

}  // namespace taruca
