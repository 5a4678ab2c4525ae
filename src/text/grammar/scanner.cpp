#include "text/grammar/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/grammar/builder.h"

namespace taruca::grammar {

bool Scanner::take(std::string_view text) {
    if (!sees(text)) return false;
    offset_ += text.size();
    return true;
}

void Scanner::expect(std::string_view text) {
    if (!take(text)) reject(fmt::format("expected '{}'", text));
}

std::string_view Scanner::take_any(std::string_view ascii) {
    const std::string_view taken = rest().substr(0, rest().find_first_not_of(ascii));
    offset_ += taken.size();
    return taken;
}

Symbol Scanner::character() {
    if (at_end()) reject("expected more");
    const Utf8Character next = decode_utf8(rest());
    if (next.status != Utf8Status::valid) reject("expected valid UTF-8");
    offset_ += next.length;
    return next.code;
}

Symbol Scanner::hexadecimal(size_t digits) {
    const std::string_view text = rest().substr(0, digits);
    Symbol value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
    if (error != std::errc() || end - text.begin() != digits)
        reject(fmt::format("expected {} hexadecimal digits", digits));
    offset_ += digits;
    return value;
}

std::optional<uint32_t> Scanner::count() {
    const std::string_view digits = take_any(decimal_digits);
    if (digits.empty()) return std::nullopt;
    uint32_t value = unbounded;  // stays so if the number is too large
    std::from_chars(digits.begin(), digits.end(), value);
    return std::min(value, unbounded - 1);
}

void Scanner::reject(std::string_view problem) const {
    const std::string_view before = source_.substr(0, offset_);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const auto column = 1 + std::ranges::count_if(line, [](char byte) { return (byte & 0xC0) != 0x80; });
    const std::string row = source_.find('\n') == source_.npos
                                ? ""
                                : fmt::format("line {}, ", 1 + std::ranges::count(before, '\n'));
    const std::string_view next = rest().substr(0, std::min<size_t>(rest().find_first_of("\r\n"), 24));
    fail("{}, {}column {}: {}, at {}", name_, row, column, problem,
         at_end()       ? "the end"
         : next.empty() ? "the line's end"
                        : "'" + printable(next) + "'");
}

}  // namespace taruca::grammar
