#include "hub/checksum.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>

#include "base/error.h"
#include "os/file.h"
#include "os/progress.h"

namespace taruca::hub {

Checksum::Checksum(const ListedFile& file, const std::filesystem::path& start)
    : digest_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    const bool is_git_blob = file.sha256.empty();
    if (EVP_DigestInit_ex(digest_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1)
        fail(ErrorKind::internal, "OpenSSL cannot compute the checksum of {}", start.string());
    if (is_git_blob) add(fmt::format("blob {}{}", file.size, '\0'));

    const InputFile input(start);
    if (input.size() == 0) return;
    ProgressBar bar("checking what is already here", input.size());
    constexpr uint64_t piece_bytes = 1 << 20;
    for (uint64_t done = 0; done < input.size(); done += piece_bytes) {
        add(input.part(done, piece_bytes));
        bar.update(done);
    }
}

void Checksum::add(std::string_view bytes) {
    EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
}

std::string Checksum::finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_DigestFinal_ex(digest_.get(), digest.data(), &length);
    return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + length, ""));
}

std::string sha256_of(std::string_view bytes) {
    std::array<unsigned char, 32> digest{};
    EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
    return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace taruca::hub
