#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <sstream>

#include "base/json.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "hub/http.h"
#include "os/system.h"

namespace taruca {
namespace {

// `time` is in UTC.
std::string time_until(const std::string& time) {
    namespace chrono = std::chrono;
    std::tm parts{};
    std::istringstream(time) >> std::get_time(&parts, "%Y-%m-%dT%H:%M:%S");
    const chrono::sys_days day = chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
    const auto left = day + chrono::seconds((parts.tm_hour * 60 + parts.tm_min) * 60 + parts.tm_sec) -
                      chrono::floor<chrono::seconds>(chrono::system_clock::now());
    if (left > chrono::years(10)) return "never";
    return left < chrono::minutes(2) ? fmt::format("in {} s", std::max<int64_t>(left.count(), 0))
                                     : fmt::format("in {} min", chrono::round<chrono::minutes>(left).count());
}

Json loaded_models(const std::string& url, const std::string& key) {
    const std::string certificates(environment_variable("SSL_CERT_FILE"));
    hub::HttpClient client({.endpoint = url,
                            .token = key,
                            .certificate_file = certificates,
                            .stall_seconds = 30,
                            .is_hub = false},
                           1);
    try {
        return parse_json(client.get_page(url + "/api/ps").body, url).at("models");
    } catch (const hub::HttpError& error) {
        fail("{}{}", error.what(),
             error.status == 401                               ? "; give --api-key"
             : error.status == 400 && url.starts_with("http:") ? "; if it has TLS, give its https:// URL"
                                                               : "");
    } catch (const Error& error) {
        fail("{}; is 'taruca serve' running there?", error.what());
    }
}

}  // namespace

void ps_command(CommandLine& line) {
    std::string url = "http://127.0.0.1:8080";
    std::string key(environment_variable("TARUCA_API_KEY"));
    line.add("URL", url, "The server's (default: http://127.0.0.1:8080)");
    line.add("--api-key", key, "Its key, if it has one (or set TARUCA_API_KEY)");
    line.parse();
    url.erase(url.find_last_not_of('/') + 1);
    if (!url.starts_with("http://") && !url.starts_with("https://")) url = "http://" + url;

    const Json models = loaded_models(url, key);
    size_t width = 5;
    for (const Json& model : models) width = std::max(width, model.value("name", "").size());
    const auto print = [&](std::string_view name, std::string_view size, std::string_view on_gpu,
                           std::string_view context, std::string_view unloads) {
        fmt::print("{:<{}}  {:>9}  {:>9}  {:>7}  {}\n", printable(name), width, size, on_gpu, context,
                   unloads);
    };
    print("MODEL", "IN USE", "ON GPU", "CONTEXT", "UNLOADS");
    for (const Json& model : models) {
        print(model.value("name", ""), format_size(model.value("size", uint64_t{0})),
              format_size(model.value("size_vram", uint64_t{0})),
              std::to_string(model.value("context_length", 0)), time_until(model.value("expires_at", "")));
    }
}

}  // namespace taruca
