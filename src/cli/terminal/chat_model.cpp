#include "cli/terminal/chat_model.h"

#include "cli/model_facts.h"
#include "engine/speech/speech_model.h"
#include "hub/short_name.h"

namespace taruca {

ChatModel::ChatModel(const std::string& name, LlmOptions options, std::optional<int> context)
    : options_(std::move(options)), context_(context), llm_(open(name, context)) {
    first_name_ = name_ = lasting_name(name);
}

std::unique_ptr<Llm> ChatModel::open(const std::string& name, std::optional<int> context) const {
    LlmOptions options = options_;
    if (context) options.model.context = context;
    if (!first_name_.empty() && name != first_name_) {
        // These were chosen for the first model.
        options.settings = {};
        options.projector.reset();
        options.draft_model.reset();
        options.model.adapters.clear();
        if (options.model.quantize) options.model.quantize->calibration.reset();
    }
    auto llm = std::make_unique<Llm>(name, std::move(options), Needs::network_and_tokenizer);
    llm->require_generation();
    return llm;
}

void ChatModel::load(const ServiceOptions& service_options, DraftWatcher watcher) {
    service_options_ = service_options;
    loaded_ = std::make_unique<LoadedLlm>(*llm_, service_options, std::move(watcher));
}

void ChatModel::change(const std::string& name, std::optional<int> context) {
    const std::string wanted = lasting_name(name);
    if (wanted == name_ && context == context_) return;
    if (!is_local_model(wanted)) {
        fail("there is no model {} here; {}", name,
             suggest_models(name, "/list shows what there is, and 'taruca pull' downloads a model"));
    }
    // Most faults show before anything is unloaded.
    if (is_speech_model(open_model(wanted, Needs::network_and_tokenizer).settings))
        fail("{} only transcribes speech; use 'taruca transcribe'", wanted);

    unload();  // first, since the new model's budget is the memory that is free
    try {
        std::unique_ptr<Llm> llm = open(wanted, context);
        loaded_ = std::make_unique<LoadedLlm>(*llm, service_options_);
        llm_ = std::move(llm);
    } catch (const std::exception&) {
        const Error reason = current_error();
        try {
            load(service_options_);
        } catch (const std::exception&) {
            fail(ErrorKind::internal, "{}; and {} no longer loads: {}", reason.what(), name_,
                 current_error().what());
        }
        fail("{}", reason.what());
    }
    name_ = wanted;
    context_ = context;
}

}  // namespace taruca
