#include "cli/model_facts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/speech/speech_model.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"
#include "llm/open_model.h"
#include "models/embedding_task.h"
#include "os/file.h"
#include "os/system.h"
#include "runtime/load/open_checkpoint.h"
#include "text/chat/chat_format.h"
#include "text/chat/chat_template.h"

namespace taruca {
namespace model_facts {
namespace {

std::optional<Checkpoint> projector_of(const std::string& name, const Checkpoint& checkpoint) {
    const std::optional<OllamaModel> stored = find_ollama_model(name);
    if (!stored) return find_projector(checkpoint);
    return stored->projector.empty() ? std::nullopt : std::optional(open_projector(stored->projector));
}

std::vector<std::string_view> abilities(const std::string& name, const Checkpoint& checkpoint) {
    const Settings& settings = checkpoint.settings;
    if (is_speech_model(settings)) return {"transcription"};
    std::vector<std::string_view> found;
    try {
        if (const auto task = embedding_task(checkpoint)) return {task->ranks ? "reranking" : "embedding"};
        found.emplace_back("completion");
        if (const std::optional<Checkpoint> projector = projector_of(name, checkpoint)) {
            if (projector->settings.flag("clip.has_vision_encoder", false)) found.emplace_back("images");
            if (projector->settings.flag("clip.has_audio_encoder", false)) found.emplace_back("audio");
        }
        if (!has_chat_template(settings)) return found;
        const Tokenizer tokenizer(settings);
        const ChatFormat format(settings, tokenizer);
        found.insert(found.begin() + 1, "chat");
        if (format.can_reason()) found.emplace_back("reasoning");
    } catch (const Error& error) {
        log_warning("{}", error.what());
    }
    return found;
}

std::string format_count(int64_t count) {
    const auto real = static_cast<double>(count);
    return real >= 1e9 ? fmt::format("{:.1f}B", real / 1e9) : fmt::format("{:.1f}M", real / 1e6);
}

}  // namespace
}  // namespace model_facts

std::string describe_model(const std::string& name, const Checkpoint& checkpoint) {
    const Settings& settings = checkpoint.settings;
    std::map<TensorType, int64_t> bytes_by_type{{TensorType::f32, 0}};
    int64_t parameters = 0;
    int64_t bytes = 0;
    for (const auto& [key, tensor] : checkpoint.tensors) {
        bytes_by_type[tensor.type] += tensor.bytes();
        bytes += tensor.bytes();
        parameters += tensor.value_count();
    }
    const TensorType usual =
        std::ranges::max_element(bytes_by_type, {}, [](const auto& each) { return each.second; })->first;

    std::string text;
    const auto row = [&](std::string_view label, std::string_view value) {
        if (!value.empty()) text += fmt::format("{:<18}{}\n", label, printable(value));
    };
    const auto number = [&](std::string_view key) {
        const auto* value = std::get_if<int64_t>(settings.find(settings.own_key(key)));
        return value != nullptr ? std::to_string(*value) : "";
    };
    row("model", lasting_name(name));
    row("architecture", settings.architecture());
    row("parameters", model_facts::format_count(parameters));
    row("weights", fmt::format("{}, mostly {}", format_size(bytes), type_info(usual).name));
    row("context length", number("context_length"));
    row("embedding length", number("embedding_length"));
    row("capabilities", fmt::format("{}", fmt::join(model_facts::abilities(name, checkpoint), ", ")));
    row("licence", settings.text("general.license", ""));
    return text;
}

std::string licence_of(const std::string& name, const Settings& settings) {
    std::string text;
    if (const std::optional<OllamaModel> stored = find_ollama_model(name)) {
        for (const std::filesystem::path& blob : stored->licences) text += read_file(blob) + "\n";
    }
    if (!text.empty()) return text;
    for (const char* key : {"general.license", "general.license.name", "general.license.link"}) {
        if (settings.contains(key)) text += std::string(settings.text(key)) + "\n";
    }
    if (text.empty()) fail("the files of {} name no licence; see its publisher's page", name);
    return text;
}

std::string template_of(const std::string& name, const Settings& settings) {
    if (!settings.contains("tokenizer.chat_template")) fail("{} has no chat template", name);
    return std::string(settings.text("tokenizer.chat_template"));
}

bool is_local_model(const std::string& name) {
    return present(name) || find_ollama_model(name) || find_cached_model(name);
}

}  // namespace taruca
