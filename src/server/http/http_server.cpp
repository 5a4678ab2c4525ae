#include "server/http/http_server.h"

#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "os/sockets.h"
#include "server/http/connection.h"
// These need what connection.h includes first.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

namespace taruca {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Acceptor = asio::basic_socket_acceptor<asio::generic::stream_protocol>;
using Endpoint = Acceptor::endpoint_type;
using ErrorCode = boost::system::error_code;

// For the errors of interrupted requests to reach their clients.
constexpr std::chrono::seconds parting_time(2);

tcp::endpoint find_endpoint(asio::io_context& events, const HttpOptions& options) {
    std::string host = options.host;
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    const auto found =
        tcp::resolver(events).resolve(host, std::to_string(options.port), tcp::resolver::passive);
    // Every client tries IPv4 for a name such as localhost, and not all try IPv6.
    for (const auto& entry : found) {
        if (entry.endpoint().address().is_v4()) return entry.endpoint();
    }
    return found.begin()->endpoint();
}

bool is_socket_path(const HttpOptions& options) {
    return options.host.ends_with(".sock");
}

#ifdef BOOST_ASIO_HAS_LOCAL_SOCKETS
// A server that was killed leaves its socket behind, with nobody listening.
Acceptor open_socket(asio::io_context& events, const std::string& path) {
    using Local = asio::local::stream_protocol;
    try {
        ErrorCode error;
        // NOLINTNEXTLINE(bugprone-unused-return-value): it only repeats `error`
        Local::socket(events).connect(path, error);
        if (error == asio::error::connection_refused && std::filesystem::is_socket(path))
            std::filesystem::remove(path);
        return {events, Endpoint(Local::endpoint(path)), should_reuse_address()};
    } catch (const boost::system::system_error& error) {
        fail("cannot listen on {}: {}; choose another with --host", path, error.code().message());
    }
}
#else
Acceptor open_socket(asio::io_context& /*events*/, const std::string& path) {
    fail("cannot listen on {}: this build has no Unix sockets; give --host an address", path);
}
#endif

// Nothing for a Unix socket's.
std::optional<tcp::endpoint> on_network(const Endpoint& endpoint) {
    const int family = endpoint.protocol().family();
    if (family != tcp::v4().family() && family != tcp::v6().family()) return std::nullopt;
    tcp::endpoint result;
    // On Windows, Asio leaves the size of a peer's endpoint at 0.
    std::memcpy(result.data(), endpoint.data(), result.capacity());
    return result;
}

Acceptor open_port(asio::io_context& events, const HttpOptions& options) {
    if (is_socket_path(options)) return open_socket(events, options.host);
    try {
        return {events, Endpoint(find_endpoint(events, options)), should_reuse_address()};
    } catch (const boost::system::system_error& error) {
        const bool port_is_to_blame =
            error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied;
        fail("cannot listen on {} port {}: {}; choose another with {}", options.host, options.port,
             error.code().message(), port_is_to_blame ? "--port" : "--host");
    }
}

}  // namespace

class HttpServer::Listener {
public:
    Listener(const HttpOptions& options, HttpHandler& handler)
        : connections_{options, handler, events_, make_tls_context(options)},
          acceptor_(open_port(events_, options)),
          endpoint_(on_network(acceptor_.local_endpoint())) {}

    const HttpOptions& options() const { return connections_.options; }
    const std::optional<tcp::endpoint>& endpoint() const { return endpoint_; }

    void start() {
        accept();
        thread_ = std::thread([this] {
            while (!events_.stopped()) {
                try {
                    events_.run();
                } catch (const std::exception& error) {
                    log_warning("the HTTP thread goes on after a failure: {}", error.what());
                }
            }
        });
    }

    void stop_on_signals(double drain_seconds) {
        signals_.add(SIGTERM);
        signals_.add(SIGINT);
        asio::post(events_, [this, drain_seconds] {
            signals_.async_wait([this, drain_seconds](ErrorCode error, int signal) {
                if (!error) signal == SIGTERM ? drain(drain_seconds) : halt();
            });
        });
    }

    void wait() {
        if (thread_.joinable()) thread_.join();
    }

    void stop() {
        asio::post(events_, [this] { halt(); });
        wait();
    }

private:
    void accept() {
        acceptor_.async_accept(peer_, [this](ErrorCode error, StreamSocket socket) {
            if (!acceptor_.is_open()) return;
            if (!error) {
                const std::optional<tcp::endpoint> peer = endpoint_ ? on_network(peer_) : std::nullopt;
                accept();
                return serve_connection(std::move(socket), peer ? peer->address().to_string() : "local",
                                        connections_);
            }
            // Out of file descriptors, most likely. Trying again at once would spin.
            timer_.expires_after(std::chrono::milliseconds(100));
            timer_.async_wait([this](ErrorCode cancelled) {
                if (!cancelled) accept();
            });
        });
    }

    void drain(double seconds) {
        log_info("stopping once the requests under way are answered; another signal stops at once");
        acceptor_.close();
        for (const auto& connection : std::set(connections_.open)) connection->close_when_idle();
        if (connections_.open.empty()) return halt();
        connections_.on_last_close = [this] { events_.stop(); };
        const auto give_up = [this](ErrorCode cancelled, int = 0) {
            if (!cancelled) halt();
        };
        timer_.expires_after(std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000)));
        timer_.async_wait([this, give_up](ErrorCode cancelled) {
            if (cancelled) return;
            for (const auto& connection : std::set(connections_.open)) connection->interrupt();
            timer_.expires_after(parting_time);
            timer_.async_wait(give_up);
        });
        signals_.async_wait(give_up);
    }

    void halt() {
        acceptor_.close();
        for (const auto& connection : std::set(connections_.open)) connection->close();
        events_.stop();
    }

    asio::io_context events_{1};
    Connections connections_;
    Acceptor acceptor_;
    std::optional<tcp::endpoint> endpoint_;
    Endpoint peer_;  // of the connection that is being accepted
    asio::steady_timer timer_{events_};
    asio::signal_set signals_{events_};
    std::thread thread_;
};

HttpServer::HttpServer(const HttpOptions& options, HttpHandler& handler)
    : listener_(std::make_unique<Listener>(options, handler)) {
    allow_more_connections();
}

HttpServer::~HttpServer() {
    stop();
}

std::string HttpServer::url() const {
    const HttpOptions& options = listener_->options();
    const std::optional<tcp::endpoint>& endpoint = listener_->endpoint();
    if (!endpoint) return "unix://" + options.host;
    const std::string address = endpoint->address().to_string();
    return fmt::format("{}://{}:{}{}", options.key_file.empty() ? "http" : "https",
                       endpoint->address().is_v6() ? "[" + address + "]" : address, endpoint->port(),
                       options.prefix);
}

bool HttpServer::is_loopback() const {
    return !listener_->endpoint() || listener_->endpoint()->address().is_loopback();
}

void HttpServer::start() {
    listener_->start();
}

void HttpServer::stop_on_signals(double drain_seconds) {
    listener_->stop_on_signals(drain_seconds);
}

void HttpServer::wait() {
    listener_->wait();
}

void HttpServer::stop() {
    listener_->stop();
}

}  // namespace taruca
