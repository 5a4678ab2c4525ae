#include <nlohmann/json.hpp>

#include <future>

#include "base/strings.h"
#include "hub/hub.h"
#include "hub/model_name.h"
#include "protocols/ollama_api.h"
#include "server/model_routes.h"

namespace taruca {
namespace {

constexpr double progress_seconds = 0.1;

void answer_success(const Visit& visit) {
    const bool is_ollamas = visit.call.dialect() == Dialect::ollama;
    visit.answer(is_ollamas ? "{\"status\":\"success\"}\n" : R"({"success":true})");
}

// Its stream starts with the first file, so that a name that is not on the hub gets a status of its own.
class Pull {
public:
    Pull(const Visit& visit, bool streams) : visit_(visit), streams_(streams) {}

    void run(const std::string& name, ModelPool& models) {
        try {
            pull_model(name, std::bind_front(&Pull::report, this));
            models.refresh();
        } catch (const std::exception&) {
            if (visit_.call.gives_up(*visit_.exchange)) return;
            if (!has_head_) throw;
            const ApiError error = current_api_error();
            visit_.call.conclude(error);
            return end(error_body(error, Dialect::ollama));
        }
        if (!has_head_) return answer_success(visit_);
        visit_.call.record(200, "");
        end({{"status", "success"}});
    }

private:
    // Not an Error, which a projector's download would pass over.
    struct ClientGone : std::exception {};

    void report(std::string_view checksum, uint64_t done, uint64_t total) {
        if (visit_.exchange->abandoned()) throw ClientGone();
        if (!streams_ || (has_head_ && done < total && since_line_.seconds() < progress_seconds)) return;
        if (!std::exchange(has_head_, true)) {
            visit_.exchange->start_stream(
                visit_.call.dress({.content_type = std::string(ollama_stream_type)}),
                {.on_congestion = [](bool /*congested*/) {},
                 .on_interrupt =
                     [weak = std::weak_ptr(visit_.exchange)] {
                         const auto exchange = weak.lock();
                         if (!exchange) return;
                         exchange->send(json_text(error_body(shutdown_error(), Dialect::ollama)) + "\n");
                         exchange->end_stream();
                     }});
        }
        send({{"status", fmt::format("pulling {:.12}", checksum)},
              {"digest", fmt::format("{}:{}", checksum.size() == 64 ? "sha256" : "sha1", checksum)},
              {"total", total},
              {"completed", done}});
        since_line_ = {};
    }

    void send(const OrderedJson& line) const { visit_.exchange->send(json_text(line) + "\n"); }

    void end(const OrderedJson& line) const {
        send(line);
        visit_.exchange->end_stream();
    }

    const Visit& visit_;
    bool streams_;
    bool has_head_ = false;
    Stopwatch since_line_;
};

std::string required_name(const Visit& visit, const Field& body) {
    std::string name = visit.model_name(body);
    if (name.empty()) body["model"].wrong("a model's name");
    return name;
}

[[noreturn]] void refuse_fixed_models() {
    throw ApiError(
        403, "this server has only the models that it was started with; start 'taruca serve' with no model");
}

}  // namespace

void pull_route(const Visit& visit, const Field& body, ModelPool& models) {
    const std::string name = required_name(visit, body);
    const bool is_on_the_hub = hub::parse_model_name(name).has_value();
    models.refresh();
    // Programs pull a model before they use it, whether or not it is there.
    for (const ModelStatus& status : models.statuses()) {
        if (status.entry->origin != ModelEntry::Origin::cache && status.entry->answers_to(name))
            return answer_success(visit);
    }
    if (!models.discovers()) refuse_fixed_models();
    if (!is_on_the_hub) {
        throw ApiError(404,
                       fmt::format("'model' is {}, but Taruca downloads only from the Hugging Face hub; give "
                                   "hf.co/OWNER/REPO[:QUANT], or fetch it with Ollama's own server",
                                   quote(name)),
                       "model");
    }
    Pull(visit, visit.call.dialect() == Dialect::ollama && body["stream"].flag(true)).run(name, models);
}

void delete_route(const Visit& visit, const Field& body, ModelPool& models) {
    if (!models.discovers()) refuse_fixed_models();
    const std::shared_ptr<const ModelEntry> entry = models.status(required_name(visit, body)).entry;
    if (entry->origin != ModelEntry::Origin::cache) {
        throw ApiError(
            403, fmt::format("{} is not in the hub's cache, and Taruca deletes nothing else{}", entry->id(),
                             entry->origin == ModelEntry::Origin::ollama ? "; use 'ollama rm'" : ""));
    }
    const auto unloaded = std::make_shared<std::promise<void>>();
    models.retire(entry->id(), [unloaded] { unloaded->set_value(); });
    unloaded->get_future().wait();
    // A bare name would take the whole repository, with the files of other programs.
    remove_model(contains(entry->source, ":") ? entry->source : entry->source + ":safetensors");
    models.refresh();
    answer_success(visit);
}

}  // namespace taruca
