#include "llm/llm.h"

#include <random>
#include <utility>

#include "base/log.h"
#include "base/utf8.h"
#include "engine/embedding/embedder.h"
#include "engine/speech/speech_model.h"
#include "llm/place_model.h"
#include "os/system.h"
#include "text/chat/reply_grammar.h"

namespace taruca {
namespace {

Checkpoint open_and_stamp(const std::string& name, LlmOptions& options, Needs needs) {
    Checkpoint checkpoint = open_model(name, options, needs);
    options.model.copy = copy_options_for(name, checkpoint, options);
    return checkpoint;
}

}  // namespace

Llm::Llm(const std::string& name, LlmOptions given, Needs needs)
    : source(name),
      names{repair_utf8(name)},
      options(std::move(given)),
      checkpoint(open_and_stamp(name, options, needs)),
      media(embedding_task(checkpoint) ? nullptr : open_media(name, checkpoint, options)),
      tokenizer(checkpoint.settings),
      grammars(tokenizer),
      infill(find_infill_tokens(checkpoint.settings, tokenizer)) {
    complete_options(name, checkpoint, options);
    ModelOptions& model = options.model;
    if (options.draft_model && model.speculation != Speculation::off) {
        model.draft_model = std::make_shared<const Checkpoint>(
            open_model(*options.draft_model, LlmOptions{.model = {.cluster = model.cluster}}));
    }
    stamps_ = stamp_files(source, checkpoint, options);
    const Placement& placement = placement_.emplace(place_to_fit(checkpoint, options));
    model.memory = placement.budget;  // so that every load comes to the same figures
    if (placement.footprint.device) model.overrides.device_memory = placement.footprint.device->budget;
    context = placement.context;
    trained_context = placement.trained_context;
    vocabulary_size = placement.vocabulary_size();
    weight_bytes = placement.footprint.weights;
    total_bytes = placement.total_bytes();
    request_bytes = placement.request_bytes;
    device_bytes = placement.device_bytes();
    if (!placement.footprint.device) lazy_bytes = placement.cache_bytes();
    device_shares_memory = placement.footprint.device && placement.footprint.device->shared;
    choose_defaults();

    if (placement.embedding) {
        embedding = placement.embedding;
        inputs.emplace(checkpoint.settings, tokenizer, *embedding, context);
        embedding_width = taruca::embedding_width(placement);
    } else if (!transcribes()) {
        compile_format(grammars, options.format);  // so that a bad one is no request's fault
        try {
            chat_.emplace(checkpoint.settings, tokenizer, options.template_variables);
        } catch (const Error& error) {
            chat_fault_ = error.what();
        }
    }
}

void Llm::choose_defaults() {
    defaults = options.request;
    SamplingOptions& sampling = defaults.sampling = recommended_sampling(checkpoint.settings);
    for (Token token = 0; token < std::min(tokenizer.size(), vocabulary_size); ++token) {
        if (tokenizer.ends_generation(token)) sampling.end_tokens.push_back(token);
    }
    if (defaults.stop_strings.empty()) defaults.stop_strings = recommended_stop_strings(checkpoint.settings);
    for (const auto& change : options.sampling) change(sampling);
    if (options.dry_breakers) sampling.dry_breakers = *options.dry_breakers;
    sampling.seed = options.seed.value_or(std::random_device()());
    validate(sampling, vocabulary_size);
    for (const AdapterChoice& adapter : options.model.adapters) {
        lora_scales_.push_back(adapter.lora_scale);
        if (adapter.kind == AdapterChoice::Kind::lora) loras.push_back(adapter.name);
    }
}

bool Llm::transcribes() const {
    return is_speech_model(checkpoint.settings);
}

void Llm::require_generation() const {
    if (transcribes()) {
        fail(ErrorKind::unsupported,
             "{} only transcribes speech; use /v1/audio/transcriptions or 'taruca transcribe'", id());
    }
    if (!embedding) return;
    fail(ErrorKind::unsupported, "{} is served {}, and generates no text; use {}", id(),
         embedding->ranks ? "as a reranker" : "for embeddings",
         embedding->ranks ? "/v1/rerank" : "/v1/embeddings");
}

const ChatFormat& Llm::chat() const {
    require_generation();
    if (chat_) return *chat_;
    fail(ErrorKind::unsupported, "{} cannot chat, so use /v1/completions or --raw: {}", id(), chat_fault_);
}

void Llm::warn_if_it_cannot_chat() const {
    if (chat_fault_.empty()) return;
    log_warning("{} can complete text, but cannot chat without --chat-template-file: {}", id(), chat_fault_);
}

std::vector<float> Llm::lora_scales() const {
    const std::scoped_lock lock(mutex_);
    return lora_scales_;
}

void Llm::set_lora_scales(std::vector<float> lora_scales) {
    const std::scoped_lock lock(mutex_);
    lora_scales_ = std::move(lora_scales);
}

// Files that have been deleted are still open, and are all that there is.
bool Llm::is_outdated() const {
    return (present(source) || present(checkpoint.files.front())) &&
           stamp_files(source, checkpoint, options) != stamps_;
}

Placement Llm::take_placement() {
    return placement_ ? *std::exchange(placement_, std::nullopt) : place(checkpoint, options.model);
}

}  // namespace taruca
