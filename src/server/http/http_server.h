#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "server/http/message.h"

// HTTP/1.1 on one thread, which does nothing slow. Boost stays behind this header.
namespace taruca {

struct HttpOptions {
    std::string host = "127.0.0.1";  // or, if it ends in ".sock", the path of a Unix socket
    std::string prefix;              // of every path, which the handler does not see
    std::string key_file;            // with the next, in PEM format, for TLS
    std::string certificate_file;
    int port = 8080;                 // 0 takes any free one
    uint64_t body_limit = 64 << 20;  // bytes
    double timeout_seconds = 60;     // for a client to send a head, or to make any progress
    double keep_alive_seconds = 10;  // of silence in a stream
};

inline constexpr std::string_view shutdown_reason = "the server is shutting down; send the request again";

struct StreamCallbacks {
    std::function<void()> on_silence;  // whenever nothing has been sent for a while
    std::function<void(bool)>
        on_congestion;                   // true: the client has fallen behind, so send no more until false
    std::function<void()> on_interrupt;  // the server is about to stop, so end with an error
};

// The way back to the client of one request. Any thread may use it, and no call blocks. Once the client has
// gone, calls do nothing.
class HttpExchange {
public:
    virtual ~HttpExchange() = default;

    virtual void respond(HttpResponse response) = 0;

    // Or else these, in order.
    virtual void start_stream(HttpResponse head, StreamCallbacks callbacks) = 0;
    virtual void send(std::string bytes) = 0;
    virtual void end_stream() = 0;

    virtual bool abandoned() const = 0;  // the client has gone, or has had its answer

    // Called if the client goes, or has gone, before the reply's end. Callbacks run on the HTTP thread.
    virtual void when_abandoned(std::function<void()> callback) = 0;
};

// These run on the HTTP thread.
class HttpHandler {
public:
    virtual ~HttpHandler() = default;

    // Sees a request before its body is read, and may answer it.
    virtual std::optional<HttpResponse> screen(const HttpRequest& head) = 0;

    virtual void handle(HttpRequest request, std::shared_ptr<HttpExchange> exchange) = 0;

    // Words the reply to a request that is malformed, too large or too slow. `head` may be empty.
    virtual HttpResponse refuse(const HttpRequest& head, int status, const std::string& reason) = 0;
};

// It must outlive its exchanges.
class HttpServer {
public:
    // Throws if it cannot listen, or cannot use its key.
    HttpServer(const HttpOptions& options, HttpHandler& handler);
    ~HttpServer();

    std::string url() const;
    bool is_loopback() const;

    void start();

    // From now on SIGTERM closes the port, and stops the server once the requests under way have their
    // replies, or after `drain_seconds`, when they get an error. SIGINT, or a second signal, stops it at
    // once.
    void stop_on_signals(double drain_seconds);

    void wait();  // until it has stopped

    // Drops every connection, and waits. The handler is not called again.
    void stop();

private:
    class Listener;
    std::unique_ptr<Listener> listener_;
};

}  // namespace taruca
