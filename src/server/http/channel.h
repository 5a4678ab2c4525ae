#pragma once

#include <utility>
// Boost 1.74 forgets the header above.
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>

#include <functional>
#include <optional>

#include "server/http/http_server.h"

namespace taruca {

using StreamSocket = boost::asio::generic::stream_protocol::socket;  // TCP's, or a Unix one
using TlsContext = boost::asio::ssl::context;

// Nothing if the options name no key. Throws if the files are of no use.
std::optional<TlsContext> make_tls_context(const HttpOptions& options);

// A connection's bytes, plain or through TLS. One read and one write may be pending, and each `done` must
// keep the channel alive.
class Channel {
public:
    using Done = std::function<void(boost::system::error_code error, size_t size)>;

    // With `tls`, the first read shakes hands, unless the client starts in plain text.
    Channel(StreamSocket socket, TlsContext* tls);

    bool is_encrypted() const { return stream_.has_value(); }

    void read(boost::asio::mutable_buffer space, Done done);
    void write(boost::asio::const_buffer bytes, Done done);  // some of them

    // Tells the client that no more will come. Reads then give noise, until it closes its side too.
    void end_writing(std::shared_ptr<void> owner);

    void close();

private:
    void shake_hands(boost::asio::mutable_buffer space, size_t size, Done done);
    void shut_down_sending();

    StreamSocket socket_;
    TlsContext* offer_;  // until the client's first bytes
    std::optional<boost::asio::ssl::stream<StreamSocket&>> stream_;
    bool is_ending_ = false;
};

}  // namespace taruca
