#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <chrono>
#include <exception>
#include <map>
#include <optional>
#include <thread>

#include "base/log.h"
#include "base/strings.h"
#include "os/progress.h"
#include "os/system.h"

namespace taruca::hub {
namespace {

constexpr int max_redirects = 10;
constexpr size_t max_page_bytes = 64 << 20;
constexpr uint64_t max_wait_seconds = 600;     // the hub counts requests in windows of five minutes
constexpr uint64_t max_range_bytes = 1 << 30;  // its servers refuse to send a very large file at once

// A failure that may pass.
class TransientError : public Error {
public:
    explicit TransientError(const std::string& message, std::optional<uint64_t> seconds = {})
        : Error(message, ErrorKind::internal), wait_seconds(seconds) {}

    std::optional<uint64_t> wait_seconds;  // if the server says
};

// "https://host:443". Errors name only this, since the rest of a URL may hold a password or a signature.
std::string origin_of(const std::string& url) {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
    const auto part = [&](CURLUPart which) {
        char* text = nullptr;
        curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
        const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
        return std::string(text != nullptr ? text : "");
    };
    if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
        fail("an address from HF_ENDPOINT or from the hub is not a valid URL");
    }
    return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// The headers of one answer. libcurl keeps them itself only from 7.84.
class Headers {
public:
    // Empty if there is none. `name` is in lower case.
    std::string text(const char* name) const {
        const auto found = values_.find(name);
        return found != values_.end() ? found->second : "";
    }

    // The number right after `prefix` in a header.
    std::optional<uint64_t> number(const char* name, std::string_view prefix) const {
        const std::string value = text(name);
        const size_t place = value.find(prefix);
        if (place == std::string::npos) return std::nullopt;
        uint64_t found = 0;
        const auto result =
            std::from_chars(value.data() + place + prefix.size(), value.data() + value.size(), found);
        return result.ec == std::errc() ? std::optional(found) : std::nullopt;
    }

    static size_t callback(char* data, size_t /*one*/, size_t size, void* pointer) {
        auto& values = static_cast<Headers*>(pointer)->values_;
        const std::string_view line(data, size);
        if (line.starts_with("HTTP/")) {
            values.clear();  // those were a proxy's, or an interim answer's
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            values.emplace(lower_case(line.substr(0, colon)), trimmed(line.substr(colon + 1), " \t\r\n"));
        }
        return values.size() <= max_headers ? size : 0;
    }

private:
    static constexpr size_t max_headers = 500;
    std::map<std::string, std::string> values_;
};

// Every answer has a header such as RateLimit: "api";r=0;t=55, with the requests that remain and the whole
// seconds until there are more.
std::optional<uint64_t> seconds_to_wait(const Headers& headers) {
    const auto until_reset = headers.number("ratelimit", "t=");
    if (until_reset && headers.number("ratelimit", "r=") == 0U) return *until_reset + 1;
    return headers.number("retry-after", "");
}

int status_of(CURL* handle) {
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
}

// Passes on a successful response's body from `offset`, whether or not the server honoured the range.
struct Receiver {
    CURL* handle;
    uint64_t offset;
    const HttpClient::Sink& sink;
    Headers headers;
    uint64_t received = 0;
    std::exception_ptr failure;  // exceptions may not pass through libcurl

    void take(std::string_view bytes) {
        const int status = status_of(handle);
        if (status != 200 && status != 206) {
            if (received > max_page_bytes) fail("the server sent status {} with an endless body", status);
            return;
        }
        const uint64_t start = status == 206 ? headers.number("content-range", " ").value_or(0) : 0;
        if (start > offset) fail("the server resumed at byte {}, but was asked for {}", start, offset);
        if (start + received < offset)
            bytes.remove_prefix(std::min<uint64_t>(offset - start - received, bytes.size()));
        sink(bytes);
    }

    static size_t callback(char* data, size_t /*one*/, size_t size, void* pointer) {
        auto& receiver = *static_cast<Receiver*>(pointer);
        try {
            receiver.take({data, size});
        } catch (...) {
            receiver.failure = std::current_exception();
            return size + 1;  // any other count stops the transfer
        }
        receiver.received += size;
        return size;
    }
};

Headers perform(CURL* handle, const std::string& url, uint64_t offset, uint64_t end,
                const HttpClient::Sink& sink) {
    Receiver receiver{handle, offset, sink};
    std::array<char, CURL_ERROR_SIZE> detail{};
    curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
    curl_easy_setopt(handle, CURLOPT_RANGE,
                     end > 0 ? fmt::format("{}-{}", offset, end - 1).c_str() : nullptr);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Receiver::callback);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &receiver);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, Headers::callback);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, &receiver.headers);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());
    const CURLcode result = curl_easy_perform(handle);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
    if (receiver.failure) std::rethrow_exception(receiver.failure);
    if (result == CURLE_OK) return receiver.headers;

    const std::string message = fmt::format("the connection to {} failed: {}", origin_of(url),
                                            detail[0] != '\0' ? detail.data() : curl_easy_strerror(result));
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
        fail("{}; set SSL_CERT_FILE to the certificates that your network needs", message);
    }
    if (result == CURLE_UNSUPPORTED_PROTOCOL) throw Error(message);
    throw TransientError(message);
}

[[noreturn]] void fail_with_status(int status, const Headers& headers, const std::string& origin) {
    std::string message = fmt::format("{} answered with status {}", origin, status);
    if (const std::string reason = headers.text("x-error-message"); !reason.empty()) {
        message += fmt::format(": {:.300}", reason);
    }
    if (status == 408 || status == 429 || status >= 500) {
        throw TransientError(message, seconds_to_wait(headers));
    }
    throw HttpError(message, status, headers.text("x-error-code"));
}

// From a header such as: <https://host/page2>; rel="next"
std::string next_link(const std::string& links) {
    const size_t relation = links.find("rel=\"next\"");
    const size_t start = links.rfind('<', relation);
    if (relation == std::string::npos || start == std::string::npos) return {};
    return links.substr(start + 1, links.find('>', start) - start - 1);
}

// A distribution's libcurl knows its certificates, and on Windows and macOS it asks the system. The one in a
// release for Linux must serve every distribution, and each keeps them somewhere else.
std::string system_certificate_file() {
    const curl_version_info_data& curl = *curl_version_info(CURLVERSION_NOW);
    if (curl.cainfo != nullptr || !std::string_view(curl.host).starts_with("Linux")) return {};
    for (const char* file : {"/etc/ssl/certs/ca-certificates.crt",                 // Debian, Arch, Alpine
                             "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, Red Hat
                             "/etc/ssl/ca-bundle.pem",                             // SUSE
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}) {
        if (present(file)) return file;
    }
    return {};
}

}  // namespace

// libcurl reads the proxy variables by itself, but not those for certificates.
HttpClient::HttpClient(Connection connection, int attempts)
    : connection_(std::move(connection)), attempts_(attempts), handle_(curl_easy_init(), curl_easy_cleanup) {
    CURL* handle = handle_.get();
    if (handle == nullptr) fail("cannot start libcurl");
    const bool secure = connection_.endpoint.starts_with("https:");
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
#else
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS, long{CURLPROTO_HTTPS | (secure ? 0 : CURLPROTO_HTTP)});
#endif
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "taruca");
    // Windows would otherwise refuse any certificate whose revocation it cannot look up, as behind a proxy.
    curl_easy_setopt(handle, CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 15L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, static_cast<long>(connection_.stall_seconds));
    if (!connection_.is_hub) curl_easy_setopt(handle, CURLOPT_NOPROXY, "*");
    if (connection_.certificate_file.empty()) connection_.certificate_file = system_certificate_file();
    if (!connection_.certificate_file.empty()) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, connection_.certificate_file.c_str());
    }
    if (!connection_.certificate_folder.empty()) {
        curl_easy_setopt(handle, CURLOPT_CAPATH, connection_.certificate_folder.c_str());
    }
}

// Redirects are followed here and not by libcurl, so that one rule covers them and links to further pages.
std::string HttpClient::request(std::string url, uint64_t offset, uint64_t end, const Sink& sink) {
    CURL* handle = handle_.get();
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> authorization(
        curl_slist_append(nullptr, ("Authorization: Bearer " + connection_.token).c_str()),
        curl_slist_free_all);
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
        const std::string origin = origin_of(url);
        const bool send_token = !connection_.token.empty() && origin == origin_of(connection_.endpoint);
        curl_easy_setopt(handle, CURLOPT_HTTPHEADER, send_token ? authorization.get() : nullptr);
        const Headers headers = perform(handle, url, offset, end, sink);

        if (status_of(handle) == 200 || status_of(handle) == 206) return headers.text("link");
        // Even for a public repository, the hub refuses a token that has expired or been revoked.
        if (status_of(handle) == 401 && send_token && connection_.is_hub) {
            log_warning("the hub does not accept the token; going on without it");
            connection_.token.clear();
            continue;
        }
        const char* location = nullptr;
        curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &location);
        if (location == nullptr) fail_with_status(status_of(handle), headers, origin);
        url = location;
    }
    fail("{} redirected more than {} times", origin_of(url), max_redirects);
}

void HttpClient::retry(const std::function<void()>& action, const uint64_t& progress) const {
    for (int failures = 0;;) {
        const uint64_t before = progress;
        try {
            return action();
        } catch (const TransientError& error) {
            failures = progress > before ? 0 : failures + 1;
            if (failures == attempts_ || (attempts_ == optional_attempts && error.wait_seconds > 2U)) throw;
            const uint64_t seconds =
                std::min(error.wait_seconds.value_or((1U << failures) / 2), max_wait_seconds);
            log_warning("{}; trying again in {} s", error.what(), seconds);
            std::this_thread::sleep_for(std::chrono::seconds(seconds));
        }
    }
}

HttpClient::Page HttpClient::get_page(const std::string& url) {
    std::string body;
    std::string links;
    const auto append = [&](std::string_view bytes) {
        body += bytes;
        if (body.size() > max_page_bytes) fail("the hub's answer is over {}", format_size(max_page_bytes));
    };
    const auto attempt = [&] {
        body.clear();
        links = request(url, 0, 0, append);
    };
    retry(attempt, 0);
    return {std::move(body), next_link(links)};
}

void HttpClient::download(const std::string& url, uint64_t offset, uint64_t size, const std::string& label,
                          const Sink& sink, uint64_t first_range) {
    const auto attempt = [&] {
        ProgressBar bar(label, size, offset);
        while (offset < size) {
            const uint64_t range =
                std::min({std::max(first_range, 3 * offset), max_range_bytes, size - offset});
            const uint64_t end = offset + range;
            request(url, offset, range < size ? end : 0, [&](std::string_view bytes) {
                if (bytes.size() > size - offset)
                    fail("the server sent more than the {} bytes of {}", size, label);
                sink(bytes);
                offset += bytes.size();
                bar.update(offset);
            });
            if (offset < end)
                throw TransientError(
                    fmt::format("the server sent only {} of the {} bytes of {}", offset, size, label));
        }
    };
    retry(attempt, offset);
}

std::string escape_path(std::string_view path) {
    std::string escaped;
    for (const unsigned char byte : path) {
        const bool plain = byte < 0x80 && (std::isalnum(byte) != 0 ||
                                           std::string_view("/-._~").find(byte) != std::string_view::npos);
        escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
    }
    return escaped;
}

}  // namespace taruca::hub
