#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "hub/environment.h"

namespace taruca::hub {

// A refusal that asking again will not change.
class HttpError : public Error {
public:
    HttpError(const std::string& message, int http_status, std::string hub_code)
        : Error(message), status(http_status), code(std::move(hub_code)) {}

    int status;
    std::string code;  // the hub's X-Error-Code, such as "GatedRepo"
};

// For a request that a cached model can do without, and must not wait for. It sits out no rate limit.
constexpr int optional_attempts = 3;

// GET requests that follow redirects and retry. Only the endpoint's own origin is sent the token, and only
// until it refuses it.
class HttpClient {
public:
    using Sink = std::function<void(std::string_view bytes)>;

    struct Page {
        std::string body;
        std::string next_url;  // empty on the last page
    };

    // `attempts` counts failures in a row that bring no new bytes.
    HttpClient(Connection connection, int attempts);

    Page get_page(const std::string& url);

    // Gives `sink` bytes `offset` to `size` of the file, in order and once each, with a progress bar. It asks
    // for them in ranges that grow from `first_range` bytes, which is for a sink that may soon have enough.
    void download(const std::string& url, uint64_t offset, uint64_t size, const std::string& label,
                  const Sink& sink, uint64_t first_range = UINT64_MAX);

private:
    // An `end` of 0 asks for the whole. Returns the answer's Link header.
    std::string request(std::string url, uint64_t offset, uint64_t end, const Sink& sink);
    void retry(const std::function<void()>& action, const uint64_t& progress) const;

    Connection connection_;
    int attempts_;
    std::unique_ptr<void, void (*)(void*)> handle_;  // kept between requests, to reuse connections
};

// A path with everything but its slashes made safe for a URL.
std::string escape_path(std::string_view path);

}  // namespace taruca::hub
