#include "protocols/embeddings.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "base/base64.h"
#include "llm/generation_job.h"
#include "protocols/raw_prompts.h"
#include "protocols/request_options.h"

namespace taruca {
namespace {

using Results = EmbeddingJob::Results;

// Of a request's tokens, and of its reply's values. Either can be far larger than its body.
constexpr size_t max_numbers = size_t{1} << 25;

EmbeddingJob start_job(const Field& body, const Llm& model, bool ranks) {
    if (!model.embedding) {
        fail("{} generates text, and {}", model.id(),
             ranks ? "cannot rerank; serve a reranker"
                   : "makes no embeddings; serve a model for those, or start the server with --embeddings");
    }
    if (model.embedding->ranks != ranks) {
        fail("{} is {}", model.id(),
             ranks ? "a model for embeddings, and cannot rerank; use /v1/embeddings, or serve a reranker"
                   : "a reranker, and makes no embeddings; use /v1/rerank");
    }
    EmbeddingJob job{.ranks = ranks, .width = model.embedding_width, .dimensions = model.embedding_width};
    job.normalize = body["normalize"].flag(model.embedding->normalizes);
    job.request.lora_scales = body["lora"] ? read_lora_scales(body["lora"], model) : model.lora_scales();
    return job;
}

// Voyage and Jina spell it `truncation`, and Cohere gives a side.
bool may_truncate(const Field& body) {
    const Field field = body.first_of({"truncate", "truncation"});
    if (!field.is_text()) return field.flag();
    if (field.text() != "END" && field.text() != "NONE") field.wrong("true, false, 'END' or 'NONE'");
    return field.text() == "END";
}

template <class Function>
void add_input(EmbeddingJob& job, const Field& field, const Function& write) {
    try {
        job.tokens += job.request.inputs.emplace_back(write()).tokens.size();
    } catch (const Error& error) {
        if (!error.field.empty()) throw;
        if (error.kind != ErrorKind::too_long) refuse_field(field.path(), error);
        throw Error(fmt::format(R"('{}' is too long: {}; shorten it, or send "truncate": true)", field.path(),
                                error.what()),
                    error.kind, field.path());
    }
    if (job.tokens > max_numbers)
        field.refuse(fmt::format("the request has more than {} tokens; send it in parts", max_numbers));
}

// `input_type` is a hint that many clients always send, so a model without such a prompt ignores it.
std::string read_prompt(const Field& body, const InputWriter& writer) {
    if (const Field name = body["prompt_name"]) {
        const std::string& text = name.text();
        try {
            return std::string(writer.prompt(text));
        } catch (const Error& error) {
            name.refuse(error.what());
        }
    }
    std::string kind = body["input_type"].text("");
    if (kind.starts_with("search_")) kind.erase(0, kind.find('_') + 1);
    if (kind == "passage" && !writer.has_prompt(kind)) kind = "document";
    return std::string(writer.has_prompt(kind) ? writer.prompt(kind) : writer.prompt({}));
}

EmbeddingJob read_texts(const Field& body, const Llm& model) {
    EmbeddingJob job = start_job(body, model, false);
    if (const Field field = body["dimensions"])
        job.dimensions = static_cast<int>(field.integer(1, job.width));
    if (const Field field = body["embd_normalize"]) {
        if (field.integer(-1) != -1 && field.integer(-1) != 2) field.wrong("2, for unit length, or -1");
        job.normalize = field.integer(-1) == 2;
    }
    const bool truncate = may_truncate(body);
    const InputWriter& writer = *model.inputs;
    const std::string prompt = read_prompt(body, writer);
    const Field input = body.first_of({"input", "content"});
    const auto add = [&](const Field& field) {
        add_input(job, field, [&] {
            if (!field.is_text())
                return writer.tokens(read_tokens(field, model, {}, max_counted_tokens), truncate);
            if (!truncate) require_plausible_length(field.text(), model.tokenizer, model.context);
            return writer.text(prompt + field.text(), truncate);
        });
        job.values =
            job.width * (model.embedding->pooling == Pooling::none ? job.tokens : job.request.inputs.size());
        if (job.values > max_numbers)
            input.refuse(fmt::format("its vectors have more than {} values; send it in parts", max_numbers));
    };
    if (!input.is_list() || input.size() == 0 || input.item(0).is_number()) {
        add(input);
    } else {
        for (const Field& item : input.items()) add(item);
    }
    return job;
}

bool wants_base64(const Field& body) {
    const Field field = body["encoding_format"];
    const std::string format = field.text("float");
    if (format != "float" && format != "base64") field.wrong("'float' or 'base64'");
    return format == "base64";
}

// The shortest digits that give each float back.
std::string vector_json(std::span<const float> values, bool base64) {
    if (!base64) return fmt::format("[{}]", fmt::join(values, ","));
    return fmt::format(R"("{}")",
                       encode_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()}));
}

std::string rows_json(std::span<const float> values, size_t width, bool base64) {
    std::string text = "[";
    for (size_t start = 0; start < values.size(); start += width)
        text += (start == 0 ? "" : ",") + vector_json(values.subspan(start, width), base64);
    return text + "]";
}

OrderedJson reply_head(const Llm& model, size_t tokens) {
    return {{"object", "list"},
            {"model", model.id()},
            {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
}

std::vector<size_t> best_first(const Results& scores, size_t max) {
    std::vector<size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index].front(); });
    order.resize(std::min(max, order.size()));
    return order;
}

}  // namespace

uint64_t EmbeddingJob::bytes() const {
    constexpr uint64_t digits = 12;  // of a value in the reply, which is copied once on its way out
    return tokens * 2 * sizeof(Token) + values * (sizeof(float) + 2 * digits);
}

void EmbeddingJob::finish(EmbeddingOutcome& outcome) const {
    try {
        if (outcome.failure) std::rethrow_exception(outcome.failure);
    } catch (const Error& error) {
        if (error.kind != ErrorKind::input) throw;
        throw Error(error.what(), ErrorKind::internal);  // the inputs had been checked
    }
    for (std::vector<float>& result : outcome.results) {
        finish_vectors(result, width, dimensions, normalize && !ranks);
        if (ranks && normalize) result.front() = probability_of(result.front());
    }
}

EmbeddingJob openai_embeddings_job(const Field& body, const Llm& model) {
    const bool base64 = wants_base64(body);
    EmbeddingJob job = read_texts(body, model);
    if (model.embedding->pooling == Pooling::none)
        fail(
            "{} gives a vector for each token, which OpenAI's form cannot hold; use /embeddings, or "
            "--pooling",
            model.id());
    job.write = [base64, head = json_text(reply_head(model, job.tokens))](const Results& results) {
        std::string text =
            head.substr(0, head.size() - 1) + R"(,"data":[)";  // as a tree it would be far larger
        for (size_t index = 0; index < results.size(); ++index) {
            text += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})",
                                index == 0 ? "" : ",", index, vector_json(results[index], base64));
        }
        return text + "]}";
    };
    return job;
}

EmbeddingJob llama_embeddings_job(const Field& body, const Llm& model) {
    const bool base64 = wants_base64(body);
    EmbeddingJob job = read_texts(body, model);
    job.write = [base64, width = job.dimensions](const Results& results) {
        std::string text = "[";
        for (size_t index = 0; index < results.size(); ++index) {
            text += fmt::format(R"({}{{"index":{},"embedding":{}}})", index == 0 ? "" : ",", index,
                                rows_json(results[index], width, base64));
        }
        return text + "]";
    };
    return job;
}

EmbeddingJob rerank_job(const Field& body, const Llm& model) {
    EmbeddingJob job = start_job(body, model, true);
    if (const Field raw = body["raw_scores"]) job.normalize = !raw.flag();
    const bool is_bare = !body["documents"] && body["texts"];
    const Field documents = body.first_of({"documents", "texts"});
    if (documents.list().size() == 0) documents.wrong("an array with at least one document");
    const std::string& query = body["query"].text();
    std::optional<std::string_view> instruction;
    if (body["instruction"]) instruction = body["instruction"].text();
    const Field limit = body.first_of({"top_n", "top_k"});
    const size_t max = limit ? limit.integer(1) : documents.size();
    const bool truncate = may_truncate(body);
    const bool echoes = body.first_of({"return_documents", "return_text"}).flag();

    // The query is read again with each document, so a small body could otherwise ask for any amount of work.
    constexpr size_t max_repeated_bytes = 64 << 20;
    if ((query.size() + instruction.value_or("").size()) * documents.size() > max_repeated_bytes) {
        documents.refuse("with the query repeated for each, they pass 64 MiB; send fewer at a time");
    }
    std::vector<std::string> texts;
    for (const Field& document : documents.items()) {
        if (document.is_object() && document["image"]) document["image"].refuse("only text can be reranked");
        const std::string& text = document.is_object() ? document["text"].text() : document.text();
        add_input(job, document, [&] {
            if (!truncate) require_plausible_length(text, model.tokenizer, model.context);
            return model.inputs->pair(query, text, instruction, truncate);
        });
        if (echoes) texts.push_back(text);
    }
    job.write = [=, texts = std::move(texts), head = reply_head(model, job.tokens)](const Results& scores) {
        OrderedJson list = OrderedJson::array();
        for (const size_t index : best_first(scores, max)) {
            OrderedJson item = {{"index", index},
                                {is_bare ? "score" : "relevance_score", scores[index].front()}};
            if (echoes && is_bare) item["text"] = texts[index];
            if (echoes && !is_bare) item["document"] = {{"text", texts[index]}};
            list.push_back(std::move(item));
        }
        if (is_bare) return json_text(list);
        OrderedJson reply = head;
        reply["results"] = std::move(list);
        return json_text(reply);
    };
    return job;
}

}  // namespace taruca
