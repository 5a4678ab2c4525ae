#include "base/log.h"

#include <cstdio>

#include "base/utf8.h"

namespace taruca {

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const Utf8Character character = decode_utf8(text);
        const std::string_view bytes = text.substr(0, character.length);
        const bool control = character.code < 0x20 || (character.code >= 0x7F && character.code < 0xA0);
        if (character.status == Utf8Status::valid && !control) {
            result += bytes;
        } else {
            for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
        }
        text.remove_prefix(character.length);
    }
    return result;
}

void log_line(std::string_view prefix, std::string_view text) {
    // One write, so that lines from several threads do not mix.
    std::fputs(fmt::format("{}{}\n", prefix, printable(text)).c_str(), stderr);
}

}  // namespace taruca
