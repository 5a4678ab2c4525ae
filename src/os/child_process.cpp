#include "os/child_process.h"

#include <algorithm>
#include <array>

#include "os/native.h"
#include "os/system.h"

namespace taruca {

std::optional<std::string> ChildProcess::read_output(size_t max_bytes) {
    std::string bytes;
    for (std::array<char, 16 << 10> buffer{}; bytes.size() <= max_bytes;) {
        const int64_t count = native::read_some(output_, buffer);
        if (count < 0) fail_to("read", "a pipe");
        if (count == 0) return bytes;
        bytes.append(buffer.data(), count);
    }
    return std::nullopt;
}

bool ChildProcess::read(std::span<char> bytes) {
    while (!bytes.empty()) {
        const int64_t count = native::read_some(output_, bytes);
        if (count < 0) fail_to("read", "a pipe");
        if (count == 0) return false;
        bytes = bytes.subspan(count);
    }
    return true;
}

std::string ChildProcess::messages(size_t max_bytes) const {
    std::string bytes(max_bytes, '\0');
    bytes.resize(
        std::max<int64_t>(native::read_at(messages_, 0, std::as_writable_bytes(std::span(bytes))), 0));
    return bytes;
}

}  // namespace taruca
