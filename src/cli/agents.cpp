#include "cli/agents.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "os/file.h"

namespace taruca {
namespace {

constexpr int patience_ms = 3'600'000;  // a CPU may take many minutes over a first prompt

// Agents keep this much of the context free, and compact when the rest is full.
int reply_room(const ServedModel& model) {
    return std::min(model.context / 4, 32'000);
}

std::string write_settings(const std::filesystem::path& path, const OrderedJson& settings) {
    OutputFile file(path);
    file.write(settings.dump());
    file.commit();
    return path.string();
}

AgentSetup set_up_claude(const ServedModel& model, const std::filesystem::path& folder) {
    AgentSetup setup{.variables = {{"ANTHROPIC_BASE_URL", model.url},
                                   {"ANTHROPIC_AUTH_TOKEN", model.key},
                                   {"ANTHROPIC_API_KEY", ""},
                                   {"API_TIMEOUT_MS", std::to_string(patience_ms)},
                                   {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", std::to_string(patience_ms)},
                                   {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(model.context)},
                                   {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", std::to_string(reply_room(model))},
                                   {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"}}};
    for (const char* cloud :
         {"BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "GATEWAY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"})
        setup.variables[fmt::format("CLAUDE_CODE_USE_{}", cloud)] = "";
    for (const char* role :
         {"ANTHROPIC", "ANTHROPIC_DEFAULT_FABLE", "ANTHROPIC_DEFAULT_OPUS", "ANTHROPIC_DEFAULT_SONNET",
          "ANTHROPIC_DEFAULT_HAIKU", "ANTHROPIC_SMALL_FAST", "CLAUDE_CODE_SUBAGENT"})
        setup.variables[fmt::format("{}_MODEL", role)] = model.id;
    // The variables in its user's settings outrank the environment, and these outrank those.
    const OrderedJson settings = {{"env", setup.variables}, {"permissions", {{"deny", {"WebSearch"}}}}};
    setup.arguments = {"--settings", write_settings(folder / "settings.json", settings)};
    return setup;
}

AgentSetup set_up_codex(const ServedModel& model, const std::filesystem::path& /*folder*/) {
    const OrderedJson settings = {{"model", model.id},
                                  {"model_provider", "taruca"},
                                  {"model_providers.taruca.name", "Taruca"},
                                  {"model_providers.taruca.base_url", model.url + "/v1"},
                                  {"model_providers.taruca.env_key", "TARUCA_API_KEY"},
                                  {"model_context_window", model.context},
                                  {"model_auto_compact_token_limit", model.context - reply_room(model)},
                                  {"web_search", "disabled"}};
    AgentSetup setup;
    for (const auto& setting : settings.items())  // as JSON, these values are TOML too
        setup.arguments.insert(setup.arguments.end(), {"-c", setting.key() + "=" + setting.value().dump()});
    return setup;
}

AgentSetup set_up_aider(const ServedModel& model, const std::filesystem::path& folder) {
    const std::string name = "openai/" + model.id;
    OrderedJson metadata;
    metadata[name] = {{"litellm_provider", "openai"},
                      {"mode", "chat"},
                      {"max_input_tokens", model.context - reply_room(model)},
                      {"max_output_tokens", reply_room(model)},
                      {"input_cost_per_token", 0},
                      {"output_cost_per_token", 0},
                      {"supports_vision", model.reads_images}};
    return {{"--model", name, "--weak-model", name, "--editor-model", name, "--openai-api-base",
             model.url + "/v1", "--model-metadata-file", write_settings(folder / "metadata.json", metadata),
             "--timeout", std::to_string(patience_ms / 1000)},
            {{"AIDER_OPENAI_API_KEY", model.key}}};
}

AgentSetup set_up_opencode(const ServedModel& model, const std::filesystem::path& /*folder*/) {
    OrderedJson settings = {{"model", "taruca/" + model.id}, {"small_model", "taruca/" + model.id}};
    OrderedJson& provider = settings["provider"]["taruca"];
    provider = {
        {"npm", "@ai-sdk/openai-compatible"},
        {"name", "Taruca"},
        {"options", {{"baseURL", model.url + "/v1"}, {"apiKey", model.key}, {"timeout", patience_ms}}}};
    OrderedJson& entry = provider["models"][model.id];
    entry["limit"] = {{"context", model.context}, {"output", reply_room(model)}};
    entry["modalities"] = {{"input", {"text"}}, {"output", {"text"}}};
    if (model.reads_images) entry["modalities"]["input"].push_back("image");
    return {.variables = {{"OPENCODE_CONFIG_CONTENT", settings.dump()}}};
}

constexpr Agent known_agents[] = {{"claude", "npm's @anthropic-ai/claude-code", set_up_claude},
                                  {"codex", "npm's @openai/codex", set_up_codex},
                                  {"aider", "Python's aider-chat", set_up_aider},
                                  {"opencode", "npm's opencode-ai", set_up_opencode}};

}  // namespace

std::span<const Agent> agents() {
    return known_agents;
}

}  // namespace taruca
