#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "protocols/ollama_api.h"

namespace taruca {

EmbeddingJob ollama_embed_job(const Field& body, const Llm& model) {
    OrderedJson usual = {
        {"input", body["input"].json()}, {"truncate", body["truncate"].flag(true)}, {"normalize", true}};
    if (const Field field = body["dimensions"];
        field && field.integer(0) > 0 && field.integer(0) < model.embedding_width)
        usual["dimensions"] = field.json();
    EmbeddingJob job = openai_embeddings_job(Field(usual), model);
    job.write = [name = json_text(model.id()), tokens = job.tokens,
                 stopwatch = Stopwatch()](const EmbeddingJob::Results& results) {
        std::string text =
            fmt::format(R"({{"model":{},"total_duration":{:.0f},"prompt_eval_count":{},"embeddings":[)", name,
                        stopwatch.seconds() * 1e9, tokens);
        for (const std::vector<float>& vector : results)
            text += fmt::format("{}[{}]", text.ends_with('[') ? "" : ",", fmt::join(vector, ","));
        return text + "]}";
    };
    return job;
}

// The older route, which takes one text and leaves its vector at the model's own length.
EmbeddingJob ollama_embeddings_job(const Field& body, const Llm& model) {
    const OrderedJson usual = {{"input", body["prompt"].text()}, {"truncate", true}, {"normalize", false}};
    EmbeddingJob job = openai_embeddings_job(Field(usual), model);
    job.write = [](const EmbeddingJob::Results& results) {
        return fmt::format(R"({{"embedding":[{}]}})", fmt::join(results.front(), ","));
    };
    return job;
}

}  // namespace taruca
