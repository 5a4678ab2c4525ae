#include "server/http/channel.h"

#include <boost/asio/ip/tcp.hpp>

#include "base/error.h"
#include "os/file.h"
#include "os/sockets.h"

namespace taruca {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

constexpr char tls_handshake_record = 22;

}  // namespace

std::optional<TlsContext> make_tls_context(const HttpOptions& options) {
    if (options.key_file.empty()) return std::nullopt;
    TlsContext context(TlsContext::tls_server);
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    SSL_CTX_set_options(context.native_handle(), SSL_OP_NO_RENEGOTIATION);
    // Or else OpenSSL would ask at the terminal.
    SSL_CTX_set_default_passwd_cb(context.native_handle(), [](char*, int, int, void*) { return 0; });
    const std::string chain = read_text_file(options.certificate_file);
    const std::string key = read_text_file(options.key_file);
    ErrorCode error;
    // The key goes first, so that one which does not match shows only in the last check.
    if (context.use_private_key(asio::buffer(key), TlsContext::pem, error))
        fail("{} holds no private key in PEM format that is free of a passphrase", options.key_file);
    if (context.use_certificate_chain(asio::buffer(chain), error))
        fail("{} holds no usable certificate in PEM format: {}", options.certificate_file, error.message());
    if (SSL_CTX_check_private_key(context.native_handle()) != 1)
        fail("{} is not the key of the first certificate in {}", options.key_file, options.certificate_file);
    return context;
}

Channel::Channel(StreamSocket socket, TlsContext* tls) : socket_(std::move(socket)), offer_(tls) {
    ErrorCode ignored;
    // Each token goes at once. A Unix socket has no such option.
    // NOLINTNEXTLINE(bugprone-unused-return-value): it only repeats `ignored`
    socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    limit_unsent_bytes(socket_.native_handle(), 128 << 10);
}

void Channel::read(asio::mutable_buffer space, Done done) {
    if (stream_ && !is_ending_) {
        // A read that end_writing() breaks off does not mean that the client has gone.
        return stream_->async_read_some(space,
                                        Done([this, done = std::move(done)](ErrorCode error, size_t size) {
                                            done(is_ending_ ? ErrorCode() : error, size);
                                        }));
    }
    if (offer_ == nullptr) return socket_.async_read_some(space, std::move(done));
    socket_.async_read_some(space, Done([this, space, done = std::move(done)](ErrorCode error, size_t size) {
                                if (!error && *static_cast<const char*>(space.data()) == tls_handshake_record)
                                    return shake_hands(space, size, done);
                                offer_ = nullptr;
                                done(error, size);
                            }));
}

// `space` starts with the `size` bytes that have come so far.
void Channel::shake_hands(asio::mutable_buffer space, size_t size, Done done) {
    try {
        stream_.emplace(socket_, *std::exchange(offer_, nullptr));
    } catch (const boost::system::system_error& failure) {
        return done(failure.code(), 0);
    }
    stream_->async_handshake(
        asio::ssl::stream_base::server, asio::buffer(space, size),
        Done([done = std::move(done)](ErrorCode error, size_t /*used*/) { done(error, 0); }));
}

void Channel::write(asio::const_buffer bytes, Done done) {
    if (stream_) return stream_->async_write_some(bytes, std::move(done));
    socket_.async_write_some(bytes, std::move(done));
}

void Channel::end_writing(std::shared_ptr<void> owner) {
    is_ending_ = true;
    if (!stream_) return shut_down_sending();
    // So OpenSSL only sends its own notice, and waits for none.
    SSL_set_shutdown(stream_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    stream_->async_shutdown([this, owner = std::move(owner)](ErrorCode /*error*/) { shut_down_sending(); });
}

void Channel::shut_down_sending() {
    ErrorCode ignored;
    // NOLINTNEXTLINE(bugprone-unused-return-value): it only repeats `ignored`
    socket_.shutdown(asio::socket_base::shutdown_send, ignored);
}

void Channel::close() {
    ErrorCode ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value): it only repeats `ignored`
}

}  // namespace taruca
