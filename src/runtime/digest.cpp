#include "runtime/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/error.h"

namespace taruca {

std::string short_hexadecimal(const Digest& digest, size_t bytes) {
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(bytes), ""));
}

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
        fail(ErrorKind::internal, "OpenSSL offers no SHA-256; check its installation and OPENSSL_CONF");
    }
}

Hasher& Hasher::add_bytes(std::span<const std::byte> bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
    return *this;
}

Digest Hasher::finish() {
    Digest digest;
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return digest;
}

}  // namespace taruca
