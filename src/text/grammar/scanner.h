#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/symbols.h"

namespace taruca::grammar {

// Reads a grammar's or a pattern's source, and knows how to say where a fault is.
class Scanner {
public:
    Scanner(std::string_view source, std::string name) : source_(source), name_(std::move(name)) {}

    size_t offset() const { return offset_; }
    std::string_view rest() const { return source_.substr(offset_); }
    bool at_end() const { return offset_ == source_.size(); }
    bool sees(std::string_view text) const { return rest().starts_with(text); }
    bool sees_any(std::string_view ascii) const {
        return !at_end() && ascii.find(source_[offset_]) != ascii.npos;
    }

    void move_to(size_t offset) { offset_ = offset; }
    bool take(std::string_view text);
    void expect(std::string_view text);
    std::string_view take_any(std::string_view ascii);  // as many as there are

    Symbol character();
    Symbol hexadecimal(size_t digits);
    std::optional<uint32_t> count();  // in decimal; at most `unbounded` - 1

    // Throws "NAME, line 3, column 7: PROBLEM, at '...'".
    [[noreturn]] void reject(std::string_view problem) const;

private:
    std::string_view source_;
    std::string name_;
    size_t offset_ = 0;
};

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view hexadecimal_digits = "0123456789abcdefABCDEF";

}  // namespace taruca::grammar
