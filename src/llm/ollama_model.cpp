#include "llm/ollama_model.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "hub/ollama_store.h"
#include "llm/go_template.h"
#include "os/file.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {
namespace ollama_model {
namespace {

constexpr const char* template_key = "tokenizer.chat_template";
constexpr const char* tools_template_key = "tokenizer.chat_template.tool_use";

std::string text_of(const std::filesystem::path& blob) {
    return blob.empty() ? "" : read_file(blob);
}

Json json_of(const std::filesystem::path& blob) {
    return blob.empty() ? Json::object() : parse_json(read_file(blob), blob.string());
}

// A template that raises an error. `reason` must hold no quote or backslash.
std::string refusal(std::string_view reason) {
    return fmt::format(
        "{{{{ raise_exception(\"{}, and the file has no Jinja template. Give --chat-template the "
        "chat_template.jinja of the original model, or run a GGUF of it from the hub\") }}}}",
        reason);
}

// Nothing, with a warning, if it cannot be translated.
std::optional<std::string> translate(const OllamaModel& model, const std::string& go) {
    try {
        std::string jinja = jinja_from_go_template(go);
        ChatTemplate(jinja, "", "").render_json(R"({"messages": [{"role": "system", "content": ""},
            {"role": "user", "content": ""}, {"role": "assistant", "content": ""},
            {"role": "user", "content": ""}]})");
        return jinja;
    } catch (const Error& error) {
        log_warning("the Go template of Ollama's {} is of no use here: {}", model.name, error.what());
        return std::nullopt;
    }
}

// Ollama adds a BOS, and so does every tokenizer here but that of a file which Taruca has converted.
bool lacks_bos(std::string_view go, const Settings& settings) {
    if (!settings.contains("taruca.tokenizer.pre_tokenizer")) return false;
    const Tokenizer tokenizer(settings);
    return !tokenizer.prefix().empty() && !go.starts_with(tokenizer.bytes(tokenizer.prefix().front()));
}

void adopt_template(const OllamaModel& model, Settings& settings) {
    const std::string own(settings.text(template_key, ""));
    if (!json_of(model.config).value("renderer", "").empty()) {
        if (own.empty())
            settings.set(template_key, refusal("Ollama writes this model's prompts in its own code"));
        return;
    }
    const std::string go = text_of(model.go_template);
    const bool go_has_tools = contains(go, ".Tools");
    // Ollama, too, prefers a template that can do more.
    const bool own_does_more =
        contains(own, "think") || contains(own, "reasoning") || (contains(own, "tools") && !go_has_tools);
    if (go.empty() || own_does_more) return;
    const std::optional<std::string> jinja = translate(model, go);
    if (!jinja) {
        if (own.empty()) settings.set(template_key, refusal("Ollama's Go template cannot be translated"));
        return;
    }
    settings.set(template_key, (lacks_bos(go, settings) ? "{{ bos_token }}" : "") + *jinja);
    if (!go_has_tools || settings.contains(tools_template_key)) return;
    settings.set(tools_template_key,
                 own.empty() ? refusal("Ollama's Go template cannot be translated for tools") : own);
}

void adopt_sampling(const Json& parameters, LlmOptions& options) {
    SamplingOptions theirs{.top_p = 0.9F, .min_p = 0};  // Ollama's defaults, where they differ
    for (const auto& [name, member] : ollama_numbers) theirs.*member = parameters.value(name, theirs.*member);
    theirs.temperature = std::max(theirs.temperature, 0.0F);
    theirs.top_k = std::max(parameters.value("top_k", theirs.top_k), 0);
    theirs.penalty_window = parameters.value("repeat_last_n", default_penalty_window);
    theirs.mirostat = parameters.value("mirostat", 0);
    theirs.mirostat_tau = parameters.value("mirostat_tau", theirs.mirostat_tau);
    theirs.mirostat_eta = parameters.value("mirostat_eta", theirs.mirostat_eta);
    validate(theirs, 0);
    options.sampling.insert(options.sampling.begin(), [theirs](SamplingOptions& own) {
        for (const auto& [name, member] : ollama_numbers) own.*member = theirs.*member;
        own.top_k = theirs.top_k;
        own.mirostat = theirs.mirostat;
        own.mirostat_tau = theirs.mirostat_tau;
        own.mirostat_eta = theirs.mirostat_eta;
        own.penalty_window = theirs.penalty_window;
    });
    if (const int64_t seed = parameters.value("seed", int64_t{-1}); seed >= 0 && !options.seed)
        options.seed = seed;
}

void adopt_limits(const Json& parameters, LlmOptions& options) {
    if (const int context = parameters.value("num_ctx", 0); context > 0 && !options.max_context)
        options.max_context = context;
    Request& request = options.request;
    if (const int tokens = parameters.value("num_predict", 0); tokens > 0 && !request.max_tokens)
        request.max_tokens = tokens;
    if (!request.stop_strings.empty()) return;
    request.stop_strings = parameters.value("stop", std::vector<std::string>());
    std::erase(request.stop_strings, "");
}

void adopt_messages(const OllamaModel& model, Preamble& preamble) {
    if (!preamble.system && !model.system.empty())
        preamble.system = decode_text(read_file(model.system), model.system.string());
    for (const Json& message : json_of(model.messages)) {
        const std::string role = lower_case(message.at("role").get<std::string>());
        preamble.messages.push_back({role == "system"      ? Role::system
                                     : role == "assistant" ? Role::assistant
                                                           : Role::user,
                                     message.value("content", "")});
    }
}

template <class Work>
void with_model(const std::string& name, const Work& work) {
    const std::optional<OllamaModel> model = find_ollama_model(name);
    try {
        if (model) work(*model);
    } catch (const Error& error) {
        throw error.within("Ollama's " + model->name);
    } catch (const Json::exception& error) {
        fail("Ollama's {} has a damaged blob, so pull or create it again: {}", model->name, error.what());
    }
}

}  // namespace
}  // namespace ollama_model

void adopt_ollama_template(const std::string& name, Settings& settings) {
    ollama_model::with_model(
        name, [&](const OllamaModel& model) { ollama_model::adopt_template(model, settings); });
}

void adopt_ollama_options(const std::string& name, LlmOptions& options) {
    ollama_model::with_model(name, [&](const OllamaModel& model) {
        log_info("using the system prompt and parameters of Ollama's {}", model.name);
        const Json parameters = ollama_model::json_of(model.parameters);
        ollama_model::adopt_sampling(parameters, options);
        ollama_model::adopt_limits(parameters, options);
        ollama_model::adopt_messages(model, options.preamble);
        std::vector<AdapterChoice>& adapters = options.model.adapters;
        for (const std::filesystem::path& adapter : model.adapters)
            adapters.insert(adapters.begin(), {AdapterChoice::Kind::lora, adapter.string()});
    });
}

}  // namespace taruca
