#include "server/call.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "os/calendar.h"
#include "server/routes.h"

namespace taruca {
namespace {

// The field, and the message up to where it could start to quote the request.
std::string reason_without_quotes(const ApiError& error) {
    std::string_view message = error.what();
    const std::string field = error.field.substr(0, error.field.find("['"));
    const std::string name = "'" + error.field + "'";
    if (!field.empty() && message.starts_with(name)) message.remove_prefix(name.size());
    // Field::wrong() ends with what it expects.
    if (const size_t place = message.rfind(", but must be ");
        message.starts_with(" is ") && place != std::string::npos)
        return field + std::string(message.substr(place + std::string_view(", but").size(), 200));
    // Their errors name rules and keys with no quotes.
    for (const std::string_view word : {"grammar", "regex", "schema", "format", "parameters"}) {
        if (contains(field, word)) return field + " cannot be compiled";
    }
    message = trimmed(message, ": ");
    message = message.substr(0, std::min(message.find(" '"), message.find_first_of(":\"`")));
    return fmt::format("{}{}{:.200}", field, field.empty() ? "" : ": ",
                       message.starts_with('\'') ? "" : message);
}

std::string time_of_day() {
    return format_local_time("%F %T", std::time(nullptr));
}

}  // namespace

ApiError shutdown_error() {
    return {503, std::string(shutdown_reason)};
}

Call::Call(const HttpRequest& request, HttpHeaders common_headers, Metrics& metrics)
    : summary_(
          fmt::format("{} {} {}", request.peer, request.method.substr(0, 16), request.path.substr(0, 100))),
      route_(find_route(request) != nullptr ? find_route(request)->path : "other"),
      dialect_(dialect_of(request)),
      common_headers_(std::move(common_headers)),
      metrics_(&metrics) {
    common_headers_.emplace_back("X-Content-Type-Options", "nosniff");
    common_headers_.emplace_back("Cache-Control", "no-cache");
}

HttpResponse Call::dress(HttpResponse response) const {
    response.headers.insert(response.headers.end(), common_headers_.begin(), common_headers_.end());
    return response;
}

HttpResponse Call::conclude(HttpResponse response, std::string_view note) const {
    record(response.status, note);
    return dress(std::move(response));
}

HttpResponse Call::conclude(const ApiError& error) const {
    const std::string note = error.status >= 500 ? error.what() : reason_without_quotes(error);
    HttpResponse response{.status = error.status, .body = json_text(error_body(error, dialect_))};
    if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (error.status == 429 || error.status == 503) response.headers.emplace_back("Retry-After", "1");
    return conclude(std::move(response), note);
}

bool Call::gives_up(const HttpExchange& exchange) const {
    const bool gone = exchange.abandoned();
    if (gone) record(client_left, "");
    return gone;
}

void Call::record(int status, std::string_view note) const {
    metrics_->count_request(route_, status);
    const bool is_poll = (route_ == "/health" || route_ == "/metrics") && (status == 200 || status == 503);
    if (!is_poll)
        log_info("{} {} {} {:.2f} s{}{}", time_of_day(), summary_, status, seconds(),
                 note.empty() ? "" : " | ", note);
}

void Call::record_progress(std::string_view note) const {
    log_info("{} {} ... {:.2f} s | {}", time_of_day(), summary_, seconds(), note);
}

}  // namespace taruca
