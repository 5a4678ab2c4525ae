#include "server/model_routes.h"

#include "protocols/ollama_api.h"
#include "server/routes.h"

namespace taruca {
namespace {

constexpr const char* success_json = R"({"success":true})";

void load_and_answer(const Visit& visit, const Field& body, ModelPool& models, const std::string& reply) {
    ModelPool::Borrower borrower =
        visit.borrower(body, [visit, reply](const ModelPool::Lease& /*lease*/) { visit.answer(reply); });
    borrower.takes_newer = true;
    models.borrow(models.find(visit.model_name(body)), std::move(borrower));
}

void unload_and_answer(const Visit& visit, const Field& body, ModelPool& models, const std::string& reply) {
    models.retire(visit.model_name(body), [visit, reply] { visit.answer(reply); });
}

ModelStatus opened_status(const Visit& visit, const Field& body, ModelPool& models) {
    const std::shared_ptr<const Llm> model = models.find(visit.model_name(body));
    ModelStatus status = models.status(model->id());
    status.model = model;
    return status;
}

}  // namespace

void list_models_route(const Visit& visit, const Field& /*body*/, ModelPool& models) {
    const std::string_view rest = short_path(*visit.request).substr(std::string_view("/models").size());
    if (rest.empty()) {
        models.refresh();
        std::vector<ModelStatus> statuses = models.statuses();
        if (visit.request->parameter("generates") == "true")
            std::erase_if(statuses, [&](const ModelStatus& status) { return !models.generates(status); });
        return visit.answer(describe_models(statuses));
    }
    visit.answer(describe_model(models.status(models.find(rest.substr(1))->id())));
}

void load_route(const Visit& visit, const Field& body, ModelPool& models) {
    load_and_answer(visit, body, models, success_json);
}

void unload_route(const Visit& visit, const Field& body, ModelPool& models) {
    unload_and_answer(visit, body, models, success_json);
}

void slots_route(const Visit& visit, const Field& body, ModelPool& models) {
    const ModelStatus status = opened_status(visit, body, models);
    const bool is_full = status.statistics.running >= status.model->options.model.output_rows;
    if (is_full && visit.request->parameter("fail_on_no_slot"))
        fail(ErrorKind::unavailable, "no slot is free");
    visit.answer(describe_slots(status));
}

void tags_route(const Visit& visit, const Field& /*body*/, ModelPool& models) {
    models.refresh();
    visit.answer(ollama_tags(models.statuses()));
}

void running_route(const Visit& visit, const Field& /*body*/, ModelPool& models) {
    visit.answer(ollama_running(models.statuses()));
}

void show_route(const Visit& visit, const Field& body, ModelPool& models) {
    visit.answer(ollama_show(opened_status(visit, body, models)));
}

bool answer_without_input(const Visit& visit, const Field& body, ModelPool& models) {
    if (visit.call.dialect() != Dialect::ollama) return false;
    const bool unloads = read_keep_alive(body["keep_alive"]) == 0;
    const std::optional<std::string> reply =
        ollama_reply_without_input(short_path(*visit.request), body, unloads);
    if (reply) (unloads ? unload_and_answer : load_and_answer)(visit, body, models, *reply);
    return reply.has_value();
}

}  // namespace taruca
