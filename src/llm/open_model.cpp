#include "llm/open_model.h"

#include <algorithm>

#include "base/log.h"
#include "formats/hf/huggingface_folder.h"
#include "formats/hf/tokenizer_json.h"
#include "formats/model_path.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"
#include "hub/short_name.h"
#include "llm/ollama_model.h"
#include "models/chat_templates.h"
#include "models/registry.h"
#include "os/system.h"
#include "runtime/cluster.h"
#include "runtime/drafting.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/placement.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {
namespace {

Settings read_folder_vocabulary(const std::filesystem::path& folder) {
    Settings settings;
    read_huggingface_tokenizer(folder, settings);
    if (present(folder / "config.json"))
        supply_chat_template(settings, read_huggingface_config(folder).values.text("model_type", ""));
    return settings;
}

// A stand-in's tensors are all zeros, but a plan divides by some, such as RoPE's factors.
Checkpoint open_stand_in(const std::filesystem::path& path) {
    Checkpoint checkpoint = open_checkpoint(path);
    for (auto& [name, tensor] : checkpoint.tensors) {
        if (tensor.type != TensorType::f32) continue;
        tensor.read = [](int64_t, std::span<std::byte> bytes) {
            std::fill_n(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float), 1.0F);
        };
    }
    return checkpoint;
}

Checkpoint adjusted(Checkpoint checkpoint, const std::string& name, const LlmOptions& options, Needs needs) {
    if (needs != Needs::network && head_kind(checkpoint)) build_plan(checkpoint);  // which says what it is
    const bool must_generate = needs == Needs::network || needs == Needs::network_and_tokenizer;
    if (const auto task = must_generate ? embedding_task(checkpoint) : std::nullopt) {
        fail("{} is {}, and generates no text; use 'taruca embed' or 'taruca serve'", name,
             task->ranks ? "a reranker" : "a model for embeddings");
    }
    if (!options.settings.chat_template) adopt_ollama_template(name, checkpoint.settings);
    options.settings.apply(checkpoint.settings);
    if (!checkpoint.settings.contains("general.architecture")) return checkpoint;  // placing it will say why
    if (options.pooling) {
        choose_pooling(checkpoint, *options.pooling);
    } else if (options.embeddings && !embedding_task(checkpoint)) {
        log_warning(
            "the model's files name no pooling, so a text's vector is its last token's; see --pooling");
        choose_pooling(checkpoint, Pooling::last);
    }
    return checkpoint;
}

std::optional<Checkpoint> open_own_projector(const std::string& name, const Checkpoint& model,
                                             const LeaderWatch& watch) {
    const std::optional<OllamaModel> stored = find_ollama_model(name);
    if (!stored) {
        const auto check = [&](const std::filesystem::path& path) {
            require_usable_projector(open_stand_in(path), model);
        };
        watch.download([&] { fetch_projector(name, {.check = check, .is_enough = holds_header}); });
        return find_projector(model);
    }
    if (stored->projector.empty()) return std::nullopt;
    try {
        Checkpoint projector = open_projector(stored->projector);
        require_usable_projector(projector, model);
        return projector;
    } catch (const Error& error) {
        log_warning("the model will read only text, since its projector is of no use: {}", error.what());
        return std::nullopt;
    }
}

// A head that nobody asked for comes only along with its model, so that a cached model needs no network, and
// a server's client that may not download starts none.
void fetch_own_head(const std::string& name, const Checkpoint& model, const LlmOptions& options,
                    bool was_cached) {
    const ModelOptions& own = options.model;
    const bool unasked = own.speculation == Speculation::automatic;
    const std::vector<std::string_view> prefixes = head_prefixes(own.speculation);
    if (prefixes.empty() || (unasked && was_cached) || options.draft_model || !own.cluster.expired()) return;
    if (embedding_task(model) || (prefixes.front() == "mtp-" && has_mtp_head(model))) return;
    const auto check = [&](const std::filesystem::path& path) {
        ModelOptions trial = own;
        trial.draft_model = std::make_shared<const Checkpoint>(open_stand_in(path));
        if (!head_kind(*trial.draft_model) && !is_mtp_only(*trial.draft_model))
            fail("the file holds no head");
        const Placement placement = place(model, trial);
        require_fit(placement);
        if (unasked) require_harmless(placement, model);
    };
    fetch_head(name, prefixes, {.check = check, .is_enough = holds_header});
}

}  // namespace

Checkpoint open_model(const std::string& name, Needs needs) {
    return open_model(name, LlmOptions(), needs);
}

Checkpoint open_model(const std::string& name, const LlmOptions& options, Needs needs) {
    const auto check = [&](const std::filesystem::path& path) {
        const bool is_folder = is_directory(path);
        const Checkpoint header =
            is_folder ? Checkpoint() : adjusted(open_stand_in(path), name, options, needs);
        if (is_folder) {
            require_supported(read_huggingface_config(path));
        } else if (!is_mtp_only(header) && !head_kind(header)) {
            build_plan(header);
        }
        if (needs == Needs::network) return;
        const Tokenizer usable(is_folder ? read_folder_vocabulary(path) : header.settings);
    };
    const LeaderWatch watch(options.model);
    const bool was_cached = present(name) || find_cached_model(name);
    const std::filesystem::path path = watch.locate(name, {.check = check, .is_enough = holds_header});
    Checkpoint model = adjusted(open_checkpoint(path), name, options, needs);
    fetch_own_head(name, model, options, was_cached);
    return model;
}

std::string lasting_name(const std::string& name) {
    if (present(name)) return std::filesystem::absolute(name).string();
    const std::optional<OllamaModel> stored = find_ollama_model(name);
    return stored ? stored->name : cached_name(name);
}

Checkpoint open_outline(const std::string& name, const std::filesystem::path& folder) {
    const std::filesystem::path path = outline_model(name, folder, holds_header);
    return present(folder) ? open_stand_in(path) : open_checkpoint(path);
}

Settings open_vocabulary(const std::string& name) {
    const ModelPath model = identify_model(locate_model(name, {.weights = false}));
    if (model.kind != ModelKind::gguf) return read_folder_vocabulary(model.path);
    Settings settings = open_checkpoint(model.path).settings;
    adopt_ollama_template(name, settings);
    return settings;
}

void complete_options(const std::string& name, const Checkpoint& model, LlmOptions& options) {
    adopt_ollama_options(name, options);
    if (options.max_context && !options.model.context && *options.max_context < trained_context(model))
        options.model.context = options.max_context;
}

std::shared_ptr<MediaReader> open_media(const std::string& name, const Checkpoint& model,
                                        LlmOptions& options) {
    if (options.text_only) return nullptr;
    const LeaderWatch watch(options.model);
    const std::optional<Checkpoint> projector =
        options.projector ? open_projector(*options.projector) : open_own_projector(name, model, watch);
    if (!projector) return nullptr;
    auto reader = std::make_shared<MediaReader>(*projector, model, options.model, options.media);
    reader->reserve_in(options.model);
    return reader;
}

}  // namespace taruca
