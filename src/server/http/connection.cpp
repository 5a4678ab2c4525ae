#include "server/http/connection.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/format.h>

#include <array>
#include <atomic>

#include "base/log.h"
#include "base/units.h"

namespace taruca {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;

constexpr size_t head_limit = 64 << 10;
constexpr size_t backlog_limit = 256 << 10;  // bytes of a stream, beyond what the system buffers
constexpr double slowest_upload = 8 << 10;   // bytes a second, on average, once the timeout has passed
constexpr int max_full_bodies = 8;           // arriving at once, on all connections
constexpr double linger_seconds = 5;

std::string_view view(boost::beast::string_view text) {
    return {text.data(), text.size()};
}

// One request's link to its connection.
struct Link {
    std::atomic<bool> abandoned = false;
    std::atomic<bool> ended = false;
    std::function<void()> on_abandon;
    StreamCallbacks stream;
    bool congested = false;
};

// A read is always pending, so that a disconnect shows at any stage.
class HttpConnection : public Connection, public std::enable_shared_from_this<HttpConnection> {
public:
    HttpConnection(StreamSocket socket, std::string peer, Connections& shared)
        : shared_(shared),
          channel_(std::move(socket), shared.tls ? &*shared.tls : nullptr),
          timer_(shared.events),
          peer_(std::move(peer)) {}

    void start() { await_request(); }

    void close() override {
        if (stage_ == Stage::closed) return;
        stage_ = Stage::closed;
        drop_parser();
        channel_.close();
        timer_.cancel();
        if (const std::shared_ptr<Link> link = std::move(link_)) {
            link->abandoned = true;
            link->stream = {};
            if (const auto callback = std::exchange(link->on_abandon, nullptr)) callback();
        }
        const std::shared_ptr<Connection> self = shared_from_this();
        shared_.open.erase(self);
        if (shared_.open.empty() && shared_.on_last_close) shared_.on_last_close();
    }

    void close_when_idle() override {
        last_request_ = true;
        if (stage_ == Stage::head && input_.empty()) close();
    }

    void interrupt() override {
        if (stage_ != Stage::head && stage_ != Stage::body && stage_ != Stage::answering) return;
        if (link_ && link_->stream.on_interrupt) return link_->stream.on_interrupt();
        const std::function<void()> on_abandon = link_ ? link_->on_abandon : nullptr;
        refuse(503, std::string(shutdown_reason));
        if (on_abandon) on_abandon();
    }

    // A failure ends this connection, and no other.
    template <class Work>
    void guard(const Work& work) {
        try {
            work();
        } catch (const std::exception& error) {
            log_warning("dropping the connection from {}: {}", peer_, error.what());
            close();
        }
    }

    void respond(const HttpResponse& response) {
        const bool bodiless = response.status == 204;
        write_head(response, bodiless ? "" : fmt::format("Content-Length: {}\r\n", response.body.size()));
        if (!head_only_) queued_ += response.body;
        end_reply();
    }

    void start_stream(const HttpResponse& head) {
        if (!chunked_) last_request_ = true;
        write_head(head, chunked_ ? "Transfer-Encoding: chunked\r\n" : "");
        write();
    }

    void send(const std::string& bytes) {
        if (bytes.empty()) return;
        queued_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes;
        if (queued_.size() + sending_.size() - sent_ > backlog_limit) set_congested(true);
        write();
    }

    void end_stream() {
        if (chunked_) queued_ += "0\r\n\r\n";
        end_reply();
    }

private:
    enum class Stage { head, body, answering, flushing, lingering, closed };

    void await_request() {
        stage_ = Stage::head;
        request_ = {.peer = peer_};
        head_only_ = false;
        parser_.emplace();
        parser_->header_limit(head_limit);
        parser_->body_limit(std::numeric_limits<uint64_t>::max());  // checked here, with a better message
        set_timer(shared_.options.timeout_seconds);
        parse();
        read();
    }

    void read() {
        // A client that sends far ahead of its replies has to wait.
        if (reading_ || stage_ == Stage::closed || input_.size() > 2 * head_limit) return;
        reading_ = true;
        channel_.read(asio::buffer(block_), [self = shared_from_this()](ErrorCode error, size_t size) {
            self->reading_ = false;
            if (error) return self->close();
            self->guard([&] {
                if (self->stage_ != Stage::lingering) self->input_.append(self->block_.data(), size);
                self->parse();
                self->read();
            });
        });
    }

    void parse() {
        while ((stage_ == Stage::head || stage_ == Stage::body) && !input_.empty()) {
            ErrorCode error;
            try {
                input_.erase(0, parser_->put(asio::buffer(input_), error));
            } catch (const std::length_error&) {
                error = http::error::header_limit;  // which the parser itself does not apply to a trailer
            }
            if (error == http::error::header_limit ||
                (error == http::error::need_more && input_.size() > head_limit)) {
                return refuse(431, fmt::format("the request's headers are over {}", format_size(head_limit)));
            }
            if (error == http::error::need_more) return;
            if (error) return refuse(400, "the request is not valid HTTP/1.1: " + error.message());
            if (stage_ == Stage::body) {
                account_for_body();
            } else if (parser_->is_header_done()) {
                take_head();
            }
            if (stage_ == Stage::body && parser_->is_done()) dispatch();
        }
    }

    void take_head() {
        const auto& head = parser_->get();
        request_.method = view(head.method_string());
        request_.set_target(view(head.target()));
        for (const auto& field : head) {
            request_.headers.emplace_back(lower_case(view(field.name_string())), view(field.value()));
        }
        head_only_ = head.method() == http::verb::head;
        chunked_ = head.version() >= 11;
        if (!chunked_ || !parser_->keep_alive()) last_request_ = true;

        if (shared_.tls && !channel_.is_encrypted())
            return refuse(400, "this server speaks only TLS; use https://");
        const std::string& prefix = shared_.options.prefix;
        if (!prefix.empty() && !(request_.path + "/").starts_with(prefix + "/"))
            return refuse(404, fmt::format("every path on this server starts with {}/", prefix));
        request_.path.erase(0, prefix.size());
        if (const std::optional<HttpResponse> answer = shared_.handler.screen(request_)) {
            if (!parser_->is_done()) last_request_ = true;
            return respond(*answer);
        }
        if (parser_->content_length().value_or(0) > shared_.options.body_limit) return refuse_size();
        stage_ = Stage::body;
        upload_time_ = {};
        if (parser_->is_done()) return;
        set_timer(shared_.options.timeout_seconds);
        if (chunked_ && lower_case(request_.header("expect").value_or("")) == "100-continue") {
            queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
            write();
        }
    }

    void account_for_body() {
        const HttpOptions& options = shared_.options;
        const size_t size = parser_->get().body().size();
        shared_.arriving_bytes += size - std::exchange(counted_bytes_, size);
        if (size > options.body_limit) return refuse_size();
        if (shared_.arriving_bytes / max_full_bodies >
            std::max(options.body_limit, HttpOptions().body_limit)) {
            return refuse(429, "too many large requests are arriving at once; try again shortly");
        }
        const double earned = options.timeout_seconds + size / slowest_upload - upload_time_.seconds();
        set_timer(std::min(earned, options.timeout_seconds));
    }

    void dispatch();

    void drop_parser() {
        shared_.arriving_bytes -= std::exchange(counted_bytes_, 0);
        parser_.reset();
    }

    void refuse(int status, const std::string& reason) {
        last_request_ = true;
        respond(shared_.handler.refuse(request_, status, reason));
    }

    void refuse_size() {
        refuse(413, fmt::format("the request's body is over the limit of {}, which --body-limit raises",
                                format_size(shared_.options.body_limit)));
    }

    void write_head(const HttpResponse& response, std::string_view framing) {
        const std::string_view reason = view(http::obsolete_reason(http::int_to_status(response.status)));
        queued_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", response.status, reason,
                               response.content_type, framing);
        for (const auto& [name, value] : response.headers) queued_ += fmt::format("{}: {}\r\n", name, value);
        queued_ += last_request_ ? "Connection: close\r\n\r\n" : "\r\n";
    }

    void end_reply() {
        if (const std::shared_ptr<Link> link = std::move(link_)) {
            link->ended = true;
            link->on_abandon = nullptr;
            link->stream = {};
        }
        drop_parser();
        stage_ = Stage::flushing;
        write();
    }

    void write() {
        if (writing_ || stage_ == Stage::closed) return;
        if (sent_ == sending_.size()) {
            sending_ = std::exchange(queued_, {});
            sent_ = 0;
            if (sending_.empty()) return after_writing();
        }
        writing_ = true;
        set_timer(shared_.options.timeout_seconds);
        channel_.write(asio::buffer(sending_) + sent_,
                       [self = shared_from_this()](ErrorCode error, size_t size) {
                           self->writing_ = false;
                           self->sent_ += size;
                           self->guard([&] { error ? self->close() : self->write(); });
                       });
    }

    void after_writing() {
        sending_.shrink_to_fit();
        if (stage_ == Stage::answering) {
            set_congested(false);
            return set_timer(shared_.options.keep_alive_seconds);
        }
        if (stage_ != Stage::flushing) return;
        if (!last_request_) return await_request();
        // Closing with input unread would reset the connection, and the client could lose the reply.
        stage_ = Stage::lingering;
        input_.clear();
        channel_.end_writing(shared_from_this());
        set_timer(linger_seconds);
        read();
    }

    void set_congested(bool congested) {
        if (std::exchange(link_->congested, congested) != congested) link_->stream.on_congestion(congested);
    }

    void set_timer(double seconds) {
        timer_.expires_after(std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000)));
        // A wait that has already come due cannot be cancelled, so each has a number.
        timer_.async_wait([self = shared_from_this(), number = ++timers_set_](ErrorCode error) {
            if (!error && number == self->timers_set_) self->guard([&] { self->time_out(); });
        });
    }

    void time_out() {
        if (writing_) return close();
        if (stage_ == Stage::answering) {
            if (link_->stream.on_silence) link_->stream.on_silence();
        } else if (stage_ == Stage::body || (stage_ == Stage::head && !input_.empty())) {
            refuse(408, "the request arrived too slowly");
        } else {
            close();
        }
    }

    Connections& shared_;
    Channel channel_;
    asio::steady_timer timer_;
    uint64_t timers_set_ = 0;
    std::string peer_;
    Stage stage_ = Stage::head;
    bool last_request_ = false;

    std::array<char, 16 << 10> block_{};
    std::string input_;  // read, but not yet parsed
    bool reading_ = false;
    std::optional<http::request_parser<http::string_body>> parser_;
    HttpRequest request_;
    Stopwatch upload_time_;
    size_t counted_bytes_ = 0;  // this connection's share of arriving_bytes

    std::shared_ptr<Link> link_;
    bool head_only_ = false;
    bool chunked_ = true;
    std::string sending_;  // left alone while a write is pending
    size_t sent_ = 0;
    std::string queued_;
    bool writing_ = false;
};

// Carries each call over to the HTTP thread.
class PostedExchange : public HttpExchange {
public:
    PostedExchange(asio::io_context& events, std::weak_ptr<HttpConnection> connection,
                   std::shared_ptr<Link> link)
        : events_(events), connection_(std::move(connection)), link_(std::move(link)) {}

    void respond(HttpResponse response) override {
        post([response = std::move(response)](HttpConnection& connection) { connection.respond(response); });
    }

    void start_stream(HttpResponse head, StreamCallbacks callbacks) override {
        post([head = std::move(head), callbacks = std::move(callbacks),
              link = link_](HttpConnection& connection) {
            link->stream = callbacks;
            connection.start_stream(head);
        });
    }

    void send(std::string bytes) override {
        post([bytes = std::move(bytes)](HttpConnection& connection) { connection.send(bytes); });
    }

    void end_stream() override {
        post([](HttpConnection& connection) { connection.end_stream(); });
    }

    bool abandoned() const override { return link_->abandoned || link_->ended; }

    void when_abandoned(std::function<void()> callback) override {
        asio::post(events_, [link = link_, callback = std::move(callback)] {
            if (link->abandoned || link->ended) return callback();
            link->on_abandon = callback;
        });
    }

private:
    void post(std::function<void(HttpConnection&)> action) {
        asio::post(events_, [weak = connection_, link = link_, action = std::move(action)] {
            if (link->abandoned || link->ended) return;
            const std::shared_ptr<HttpConnection> connection = weak.lock();
            connection->guard([&] { action(*connection); });
        });
    }

    asio::io_context& events_;
    std::weak_ptr<HttpConnection> connection_;
    std::shared_ptr<Link> link_;
};

void HttpConnection::dispatch() {
    stage_ = Stage::answering;
    HttpRequest request = request_;  // whose head stays, for refuse()
    request.body = std::move(parser_->get().body());
    drop_parser();
    if (!writing_) ++timers_set_;  // the reply may take as long as it needs
    link_ = std::make_shared<Link>();
    shared_.handler.handle(std::move(request),
                           std::make_shared<PostedExchange>(shared_.events, weak_from_this(), link_));
}

}  // namespace

void serve_connection(StreamSocket socket, std::string peer, Connections& connections) {
    const auto connection = std::make_shared<HttpConnection>(std::move(socket), std::move(peer), connections);
    connections.open.insert(connection);
    connection->guard([&] { connection->start(); });
}

}  // namespace taruca
