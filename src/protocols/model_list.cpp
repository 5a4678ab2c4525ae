#include "protocols/model_list.h"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "protocols/api_error.h"

namespace taruca {
namespace {

OrderedJson model_json(const ModelStatus& status) {
    const ModelEntry& entry = *status.entry;
    const std::time_t created = status.model ? status.model->created : entry.modified;
    OrderedJson json = {{"id", entry.id()},
                        {"object", "model"},
                        {"created", created},
                        {"owned_by", "taruca"},
                        {"type", "model"},
                        {"display_name", entry.id()},
                        {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(created))},
                        {"lifecycle", "active"},
                        {"aliases", entry.names},
                        {"status", {{"value", status.state}}}};
    if (!status.model) return json;
    const Llm& model = *status.model;
    json["modalities"] = {{"vision", model.reads(Modality::image)},
                          {"audio", model.reads(Modality::audio)},
                          {"video", model.reads(Modality::video)}};
    // Clients look for the context under each of these.
    for (const char* name : {"context_length", "max_model_len", "max_input_tokens", "max_tokens"})
        json[name] = model.context;
    json["meta"] = {{"n_ctx", model.context},
                    {"n_ctx_train", model.trained_context},
                    {"n_vocab", model.vocabulary_size},
                    {"size", model.weight_bytes}};
    return json;
}

}  // namespace

std::string describe_model(const ModelStatus& status) {
    return json_text(model_json(status));
}

std::string describe_models(std::span<const ModelStatus> statuses) {
    OrderedJson list = OrderedJson::array();
    for (const ModelStatus& status : statuses) list.push_back(model_json(status));
    return json_text({{"object", "list"},
                      {"data", list},
                      {"has_more", false},
                      {"first_id", list.empty() ? OrderedJson() : list.front()["id"]},
                      {"last_id", list.empty() ? OrderedJson() : list.back()["id"]}});
}

// A slot here is only a place in a step.
std::string describe_slots(const ModelStatus& status) {
    OrderedJson list = OrderedJson::array();
    for (int id = 0; id < status.model->options.model.output_rows; ++id) {
        list.push_back({{"id", id},
                        {"n_ctx", status.model->context},
                        {"is_processing", id < status.statistics.running}});
    }
    return json_text(list);
}

}  // namespace taruca
