#pragma once

#include <set>

#include "server/http/channel.h"

// For http_server.cpp and connection.cpp alone. All of this belongs to the HTTP thread.
namespace taruca {

class Connection {
public:
    virtual ~Connection() = default;

    virtual void close() = 0;
    virtual void close_when_idle() = 0;
    virtual void interrupt() = 0;  // answers the request under way with an error
};

// What a server's connections share.
struct Connections {
    HttpOptions options;
    HttpHandler& handler;
    boost::asio::io_context& events;
    std::optional<TlsContext> tls;
    std::set<std::shared_ptr<Connection>> open;
    uint64_t arriving_bytes = 0;  // in all the bodies that are being read
    std::function<void()> on_last_close;
};

// Answers requests on `socket` until either side closes it.
void serve_connection(StreamSocket socket, std::string peer, Connections& connections);

}  // namespace taruca
