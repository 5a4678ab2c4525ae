#include "server/routes.h"

#include "base/strings.h"
#include "protocols/ollama_api.h"
#include "protocols/queries.h"
#include "server/model_routes.h"

namespace taruca {
namespace {

using enum Dialect;

constexpr ApiRoute routes[] = {
    {"POST", "/chat/completions", openai, openai_chat_job},
    {"POST", "/chat/completions/input_tokens", openai, nullptr, chat_count_query},
    {"POST", "/completions", openai, openai_completion_job},
    {"POST", "/responses", openai, responses_job},
    {"POST", "/responses/input_tokens", openai, nullptr, responses_count_query},
    {"GET", "/responses/", openai},
    {"DELETE", "/responses/", openai},
    {"POST", "/embeddings", openai, nullptr, nullptr, openai_embeddings_job},
    {"POST", "/rerank", openai, nullptr, nullptr, rerank_job},
    {"POST", "/audio/transcriptions", openai},
    {"POST", "/audio/translations", openai},
    {.method = "GET", .path = "/models", .dialect = openai, .about_models = list_models_route},
    {"GET", "/tokenizer_info", openai, nullptr, tokenizer_query},
    {"POST", "/messages", anthropic, anthropic_job},
    {"POST", "/messages/count_tokens", anthropic, nullptr, anthropic_count_query},
    {"POST", "/completion", llama, llama_completion_job},
    {"POST", "/embedding", llama, nullptr, nullptr, llama_embeddings_job},
    {"POST", "/infill", llama, infill_job},
    {"POST", "/tokenize", llama, nullptr, tokenize_query},
    {"POST", "/detokenize", llama, nullptr, detokenize_query},
    {"POST", "/apply-template", llama, nullptr, template_query},
    {"GET", "/props", llama, nullptr, properties_query},
    {"GET", "/lora-adapters", llama, nullptr, adapters_query},
    {"POST", "/lora-adapters", llama, nullptr, set_adapters_query},
    {"GET", "/health", llama},
    {"GET", "/metrics", llama},
    {.method = "GET", .path = "/slots", .dialect = llama, .about_models = slots_route},
    {.method = "POST", .path = "/models/load", .dialect = llama, .about_models = load_route},
    {.method = "POST", .path = "/models/unload", .dialect = llama, .about_models = unload_route},
    {.method = "POST",
     .path = "/models",
     .dialect = llama,
     .about_models = pull_route,
     .changes_files = true},
    {.method = "DELETE",
     .path = "/models",
     .dialect = llama,
     .about_models = delete_route,
     .changes_files = true},
    {"POST", "/api/chat", ollama, ollama_chat_job},
    {"POST", "/api/generate", ollama, ollama_generate_job},
    {"POST", "/api/embed", ollama, nullptr, nullptr, ollama_embed_job},
    {"POST", "/api/embeddings", ollama, nullptr, nullptr, ollama_embeddings_job},
    {.method = "GET", .path = "/api/tags", .dialect = ollama, .about_models = tags_route},
    {.method = "GET", .path = "/api/ps", .dialect = ollama, .about_models = running_route},
    {.method = "POST", .path = "/api/show", .dialect = ollama, .about_models = show_route},
    {.method = "POST",
     .path = "/api/pull",
     .dialect = ollama,
     .about_models = pull_route,
     .changes_files = true},
    {.method = "DELETE",
     .path = "/api/delete",
     .dialect = ollama,
     .about_models = delete_route,
     .changes_files = true},
    {"GET", "/api/version", ollama},
};

// The starts of other servers' paths, and why they are not here.
constexpr std::pair<std::string_view, std::string_view> missing_routes[] = {
    {"/slots/", "there are no slots to save or restore, since --cache-dir keeps every prompt unasked"},
    {"/models/sse", "ask /models for each model's status"},
    {"/stream /chat/completions/control", "a reply belongs to its connection, and closing that ends it"},
    {"/tts /audio/speech /realtime", "this server makes no speech"},
    {"/tools /cors-proxy", "this server runs no tools, and fetches nothing for its clients"},
    {"/api/create /api/copy /api/push /api/blobs", "this server never writes to Ollama's store"}};

std::string_view method_of(const HttpRequest& request) {
    return request.method == "HEAD" ? std::string_view("GET") : request.method;
}

}  // namespace

std::string_view short_path(const HttpRequest& request) {
    std::string_view path = request.path;
    while (path.starts_with("//")) path.remove_prefix(1);
    // Twice, when a base URL with /v1 is given to a client that adds its own.
    while (path.starts_with("/v1/")) path.remove_prefix(3);
    if (path.ends_with('/')) path.remove_suffix(1);
    return path;
}

const ApiRoute* find_route(const HttpRequest& request) {
    std::string_view path = short_path(request);
    if (path.starts_with("/models/") && path != "/models/sse" && method_of(request) == "GET")
        path = "/models";
    if (path.starts_with("/responses/resp_")) path = "/responses/";
    if (request.path == "/completions") path = "/completion";  // without /v1 it is llama-server's own
    if (request.path == "/embeddings") path = "/embedding";    // likewise
    if (path == "/reranking" || path == "/v2/rerank") path = "/rerank";
    const ApiRoute* found = nullptr;
    for (const ApiRoute& route : routes) {
        if (route.path == path && (found == nullptr || route.method == method_of(request))) found = &route;
    }
    return found;
}

Dialect dialect_of(const HttpRequest& request) {
    const ApiRoute* route = find_route(request);
    if (route != nullptr && route->path != "/models") return route->dialect;
    if (short_path(request).starts_with("/api/")) return ollama;
    return request.header("anthropic-version") ? anthropic : openai;
}

void require_route(const HttpRequest& request) {
    const ApiRoute* route = find_route(request);
    if (route != nullptr && route->method == method_of(request)) return;
    if (route != nullptr) {
        throw ApiError(405, fmt::format("{} takes {}, not {}", quote(request.path), route->method,
                                        quote(request.method)));
    }
    for (const auto& [starts, reason] : missing_routes) {
        for (const std::string_view start : split(starts, " ")) {
            if (short_path(request).starts_with(start))
                throw ApiError(404, fmt::format("there is no route {}; {}", quote(request.path), reason));
        }
    }
    throw ApiError(
        404,
        fmt::format("there is no route {}; chats go to /v1/chat/completions, /v1/responses or /v1/messages",
                    quote(request.path)));
}

}  // namespace taruca
