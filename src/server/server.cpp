#include "server/server.h"

#include <nlohmann/json.hpp>

#include <atomic>
#include <set>

#include "base/log.h"
#include "protocols/ollama_api.h"
#include "protocols/response_store.h"
#include "server/cache_salt.h"
#include "server/embedding_runner.h"
#include "server/job_runner.h"
#include "server/lobby.h"
#include "server/model_routes.h"
#include "server/routes.h"
#include "server/static_files.h"
#include "server/transcription.h"

namespace taruca {
namespace {

constexpr int worker_threads = 4;
constexpr int max_transcriptions = 4;  // at once; the others wait undecoded, which bounds their memory
constexpr int max_downloads = 4;

bool is_transcription(const HttpRequest& request) {
    return short_path(request).starts_with("/audio/");
}

StaticFiles static_files_for(const ServerOptions& options) {
    StaticFiles files;
    if (options.web_page)
        files = options.web_folder ? read_static_files(*options.web_folder) : chat_page_files();
    // Ollama's command asks for this before all else, and gives up at an error.
    files.try_emplace("/", HttpResponse{.content_type = "text/plain", .body = "Taruca is running\n"});
    return files;
}

OrderedJson read_body(const HttpRequest& request, const ApiRoute& route) {
    if (route.method == "GET" || (route.method == "DELETE" && request.body.empty()))
        return OrderedJson::object();
    // The one body that is an array. It means what a request's `lora` does.
    if (route.path != "/lora-adapters") return parse_body(request.body);
    OrderedJson body;
    body["lora"] = parse_any_body(request.body);
    return body;
}

// An agent sends the same tools, and earns the same warnings, on every turn.
class WarningLog {
public:
    void warn_once(const std::string& text) {
        const std::scoped_lock lock(mutex_);
        if (seen_.size() >= 4096) seen_.clear();
        if (seen_.insert(std::hash<std::string>()(text)).second) log_warning("{}", text.substr(0, 500));
    }

private:
    std::mutex mutex_;
    std::set<size_t> seen_;
};

// A request goes from the HTTP thread to a worker, which prepares it; then to its model's engine; and its
// updates come back through the thread of replies.
class Server : public HttpHandler {
public:
    explicit Server(const ServerOptions& options)
        : options_(options),
          files_(static_files_for(options)),
          lobby_(std::max(options.pool.service.max_waiting, 256),
                 8 * std::max(options.http.body_limit, HttpOptions().body_limit)),
          http_(options.http, *this),
          access_(options.access, http_.is_loopback()) {}

    ~Server() override {
        http_.stop();
        workers_.stop();
        transcribers_.stop();
        downloaders_.stop();
        if (models_) models_->close();
        checker_.stop();
        media_.stop();
        replies_.stop();
    }

    void run() {
        http_.start();
        if (!http_.is_loopback() && options_.access.keys.empty()) {
            log_warning("whoever can reach this port can use the server; consider --api-key");
        }
        log_info("listening on {}", http_.url());
        models_.emplace(options_.pool);
        http_.stop_on_signals(options_.drain_seconds);
        ready_ = true;
        log_info("ready at {}", http_.url());
        http_.wait();
    }

    std::optional<HttpResponse> screen(const HttpRequest& head) override {
        try {
            const ApiRoute* route = find_route(head);
            access_.check_site(head);
            if (head.method == "OPTIONS") return call_for(head).conclude(HttpResponse{.status = 204});
            if (head.path.empty())  // the page's addresses are relative to the prefix and a slash
                return call_for(head).conclude(
                    HttpResponse{.status = 308, .headers = {{"Location", options_.http.prefix + "/"}}});
            if (route == nullptr && has_word("GET HEAD", head.method) && files_.contains(head.path))
                return call_for(head).conclude(files_.at(head.path));
            if (route == nullptr || route->path != "/health") access_.check_key(head);
            require_route(head);
            if (!ready_) fail(ErrorKind::unavailable, "Loading model");
            if (lower_case(head.header("content-encoding").value_or("identity")) != "identity") {
                throw ApiError(415, "the request's body is compressed; send it with no Content-Encoding");
            }
            if (route->changes_files) access_.check_change_of_files(head);
            if (std::optional<HttpResponse> state = describe_state(*route))
                return call_for(head).conclude(std::move(*state));
            return std::nullopt;
        } catch (const std::exception&) {
            return call_for(head).conclude(current_api_error());
        }
    }

    void handle(HttpRequest request, std::shared_ptr<HttpExchange> exchange) override {
        const Call call = call_for(request);
        try {
            std::shared_ptr<void> ticket = lobby_.enter(request.body.size());
            post(
                {std::make_shared<const HttpRequest>(std::move(request)), call, exchange, std::move(ticket)});
        } catch (const std::exception&) {
            exchange->respond(call.conclude(current_api_error()));
        }
    }

    HttpResponse refuse(const HttpRequest& head, int status, const std::string& reason) override {
        return call_for(head).conclude(ApiError(status, reason));
    }

private:
    Call call_for(const HttpRequest& request) { return {request, access_.cors_headers(request), metrics_}; }

    // Nothing for a route that needs a worker.
    std::optional<HttpResponse> describe_state(const ApiRoute& route) const {
        if (route.path == "/health") return HttpResponse{.body = R"({"status":"ok"})"};
        if (route.path == "/api/version")
            return HttpResponse{.body = json_text({{"version", ollama_version}})};
        if (route.path != "/metrics") return std::nullopt;
        return HttpResponse{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                            .body = metrics_.report(models_->statuses())};
    }

    // For a request that names none. Empty if no model that is named or loaded suits the route.
    std::string first_able_model(const ApiRoute& route) const {
        for (const ModelStatus& status : models_->statuses()) {
            if (status.entry->origin != ModelEntry::Origin::named && !status.is_loaded()) continue;
            const std::optional<EmbeddingTask>& task = status.model->embedding;
            const bool is_able = route.embedding_job == nullptr
                                     ? !task && !status.model->transcribes()
                                     : task && task->ranks == (route.embedding_job == rerank_job);
            if (is_able) return status.model->id();
        }
        return {};
    }

    void require_leave_to_load(const HttpRequest& request, const Llm& model) {
        const std::optional<std::string> wish = request.parameter("autoload");
        if (wish ? has_word("true 1", *wish) : options_.loads_on_demand) return;
        if (models_->status(model.id()).state == "unloaded")
            fail("{} is not loaded, and may not load on demand; ask /models/load first", model.id());
    }

    void post(Visit visit) {
        Workers& workers = is_transcription(*visit.request)            ? transcribers_
                           : find_route(*visit.request)->changes_files ? downloaders_
                                                                       : workers_;
        workers.post([this, visit = std::move(visit)] {
            if (visit.call.gives_up(*visit.exchange)) return;
            try {
                prepare(visit);
            } catch (const std::exception&) {
                visit.exchange->respond(visit.call.conclude(current_api_error()));
            }
        });
    }

    void prepare(const Visit& visit) {
        const HttpRequest& request = *visit.request;
        const std::string client = access_.check_key(request);
        if (is_transcription(request))
            return answer_transcription(request, client, visit.call, visit.exchange, *models_);
        const ApiRoute& route = *find_route(request);
        if (route.path == "/responses/") {
            const std::string_view id = short_path(request).substr(route.path.size());
            return visit.answer(route.method == "GET" ? responses_.get(client, id)
                                                      : responses_.remove(client, id));
        }
        OrderedJson document = read_body(request, route);
        ReplyWriter::Keeper keeper;
        if (route.path.starts_with("/responses")) keeper = responses_.recall(document, client);
        const Field body(document);
        document["cache_salt"] = salt_for(client, body["cache_salt"].text(""));

        if (route.about_models != nullptr) return route.about_models(visit, body, *models_);
        if (answer_without_input(visit, body, *models_)) return;
        std::string name = visit.model_name(body);
        if (name.empty()) name = first_able_model(route);
        if (name.empty() && route.path == "/props" && options_.pool.named.empty())
            return visit.answer(
                json_text({{"role", "router"}, {"models_autoload", options_.loads_on_demand}}));
        const std::shared_ptr<Llm> model = models_->find(name);
        if (route.query == nullptr) require_leave_to_load(request, *model);
        if (models_->is_outdated(*model)) {
            // Its tokenizer and its template may have changed too, so the request starts again.
            Visit again = visit;
            again.lease.reset();  // which would keep the model from unloading
            ModelPool::Borrower borrower = visit.borrower(body, [this, again](ModelPool::Lease lease) {
                post({again.request, again.call, again.exchange, again.ticket, std::move(lease)});
            });
            borrower.takes_newer = true;
            return models_->borrow(model, std::move(borrower));
        }
        if (route.embedding_job != nullptr)
            return run_embedding_job(route.embedding_job(body, *model), model, *models_, visit, body,
                                     workers_);
        if (route.query != nullptr) return visit.answer(route.query(body, *model));

        model->require_generation();
        ApiJob job = route.job(body, *model);
        job.writer->keep_with(std::move(keeper));
        for (const std::string& warning : job.generation.warnings) warnings_.warn_once(warning);
        const auto runner = std::make_shared<JobRunner>(model, std::move(job), models_->request_memory(),
                                                        visit.call, visit.exchange, replies_);
        const auto start = [this, runner, ticket = visit.ticket](const ModelPool::Lease& lease) {
            if (!runner->has_media()) return runner->start(lease);
            checker_.post([this, runner, lease, ticket] {
                if (runner->announce(lease->service()))
                    media_.post([runner, lease, ticket] { runner->start(lease); });
            });
        };
        models_->borrow(model, visit.borrower(body, start));
    }

    ServerOptions options_;
    StaticFiles files_;
    Metrics metrics_;
    WarningLog warnings_;
    ResponseStore responses_;
    Lobby lobby_;
    HttpServer http_;
    Access access_;
    std::optional<ModelPool> models_;
    std::atomic<bool> ready_ = false;
    Workers workers_{worker_threads};
    Workers checker_{1};  // of files, which then wait for the encoder with their streams begun
    Workers media_{1};    // an encoder uses every core, and must not hold up the requests that need none
    Workers transcribers_{max_transcriptions};
    Workers downloaders_{max_downloads};
    Workers replies_{1};
};

}  // namespace

void serve(const ServerOptions& options) {
    Server(options).run();
}

}  // namespace taruca
