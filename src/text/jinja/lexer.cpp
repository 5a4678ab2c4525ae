#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/unicode.h"

namespace taruca::jinja {
namespace {

constexpr size_t nowhere = std::string_view::npos;

bool is_ascii_digit(char character) {
    return character >= '0' && character <= '9';
}

// Jinja reads every kind of line end as \n, and drops the last one.
std::string normalize_line_ends(std::string_view source) {
    std::string result;
    for (size_t index = 0; index < source.size(); ++index) {
        if (!source.substr(index).starts_with("\r\n")) result += source[index] == '\r' ? '\n' : source[index];
    }
    if (result.ends_with('\n')) result.pop_back();
    return result;
}

class Lexer {
public:
    explicit Lexer(std::string_view source) : source_(source) {}

    std::vector<Lexeme> run() {
        check_encoding();
        while (read_text_before(find_tag())) {
            const char kind = rest()[1];
            advance(sign_at(offset_ + 2) != 0 ? 3 : 2);
            if (kind == '#') {
                skip_comment();
            } else if (const size_t size = kind == '%' ? match_lone_word(offset_, "raw") : 0; size > 0) {
                advance(size);
                read_raw();
            } else {
                read_tag(kind == '%');
            }
        }
        add(LexemeKind::end, "");
        return std::move(lexemes_);
    }

private:
    std::string_view rest() const { return source_.substr(offset_); }
    char at(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
    char sign_at(size_t offset) const { return at(offset) == '-' || at(offset) == '+' ? at(offset) : '\0'; }
    void add(LexemeKind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

    void advance(size_t count) {
        line_ += static_cast<int>(std::ranges::count(rest().substr(0, count), '\n'));
        offset_ += count;
    }

    bool accept(std::string_view text) {
        if (!rest().starts_with(text)) return false;
        advance(text.size());
        return true;
    }

    void skip_space() { advance(rest().size() - without_leading_space(rest()).size()); }

    void check_encoding() {
        for (size_t offset = 0; offset < source_.size();) {
            const Utf8Character character = decode_utf8(source_.substr(offset));
            if (character.status != Utf8Status::valid) {
                advance(offset);
                fail_at_line(line_, "the text is not valid UTF-8; save the template as UTF-8");
            }
            offset += character.length;
        }
    }

    size_t find_tag() const {
        for (size_t offset = source_.find('{', offset_); offset != nowhere;
             offset = source_.find('{', offset + 1)) {
            if (at(offset + 1) == '{' || at(offset + 1) == '%' || at(offset + 1) == '#') return offset;
        }
        return nowhere;
    }

    // Reads up to the tag, less the white space that the tag removes. Returns whether there is a tag.
    bool read_text_before(size_t tag) {
        const std::string_view whole = source_.substr(offset_, tag - offset_);
        std::string_view text = whole;
        if (tag != nowhere && sign_at(tag + 2) == '-') {
            text = without_trailing_space(text);
        } else if (tag != nowhere && sign_at(tag + 2) == 0 && at(tag + 1) != '{') {
            const size_t line_start = text.rfind('\n') + 1;  // 0 if there is none
            const bool starts_line = line_start > 0 || offset_ == 0 || source_[offset_ - 1] == '\n';
            if (starts_line && without_leading_space(text.substr(line_start)).empty())
                text = text.substr(0, line_start);
        }
        if (!text.empty()) add(LexemeKind::text, text);
        advance(whole.size());
        return tag != nowhere;
    }

    // Reads a tag's end, with its sign and the white space that it removes.
    bool accept_end(std::string_view end, bool trims_line_end) {
        const char sign = sign_at(offset_);
        const size_t sign_size = sign == '-' || (sign == '+' && end != "}}") ? 1 : 0;
        if (!rest().substr(sign_size).starts_with(end)) return false;
        advance(sign_size + end.size());
        if (sign == '-') skip_space();
        if (sign == 0 && trims_line_end) accept("\n");
        return true;
    }

    void skip_comment() {
        const size_t end = rest().find("#}");
        if (end == nowhere) fail_at_line(line_, "a comment is not closed; expected '#}'");
        advance(end > 0 && sign_at(offset_ + end - 1) != 0 ? end - 1 : end);
        accept_end("#}", true);
    }

    // If a block tag holds just `word` from `offset` on, the distance to the tag's end. Otherwise 0.
    size_t match_lone_word(size_t offset, std::string_view word) const {
        std::string_view text = without_leading_space(source_.substr(offset));
        if (!text.starts_with(word)) return 0;
        text = without_leading_space(text.substr(word.size()));
        const bool ends = text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}");
        return ends ? source_.size() - text.size() - offset : 0;
    }

    void read_raw() {
        accept_end("%}", false);
        for (size_t tag = source_.find("{%", offset_); tag != nowhere; tag = source_.find("{%", tag + 2)) {
            const size_t opening = sign_at(tag + 2) != 0 ? 3 : 2;
            if (const size_t size = match_lone_word(tag + opening, "endraw"); size > 0) {
                read_text_before(tag);
                advance(opening + size);
                accept_end("%}", true);
                return;
            }
        }
        fail_at_line(line_, "a raw block is not closed; expected 'endraw'");
    }

    void read_tag(bool is_block) {
        const int first_line = line_;
        const std::string_view end = is_block ? "%}" : "}}";
        add(is_block ? LexemeKind::block_start : LexemeKind::print_start, is_block ? "{%" : "{{");
        open_brackets_ = 0;
        while (true) {
            skip_space();
            const int line = line_;
            if (open_brackets_ == 0 && accept_end(end, is_block)) {
                lexemes_.push_back(
                    {is_block ? LexemeKind::block_end : LexemeKind::print_end, std::string(end), line});
                return;
            }
            if (rest().empty())
                fail_at_line(first_line, fmt::format("a tag is not closed; expected '{}'", end));
            if (at(offset_) == '"' || at(offset_) == '\'') {
                read_string();
            } else if (is_ascii_digit(at(offset_))) {
                read_number();
            } else if (!read_name()) {
                read_symbol();
            }
        }
    }

    bool read_name() {
        const std::string_view text = rest();
        size_t size = 0;
        while (size < text.size() &&
               (text[size] == '_' || is_alphanumeric(decode_utf8(text.substr(size)).code))) {
            size = next_character(text, size);
        }
        if (size > 0) add(LexemeKind::name, text.substr(0, size));
        advance(size);
        return size > 0;
    }

    void read_symbol() {
        for (const std::string_view pair : {"//", "**", "==", "!=", ">=", "<="}) {
            if (accept(pair)) return add(LexemeKind::symbol, pair);
        }
        const std::string_view symbol = rest().substr(0, next_character(rest(), 0));
        if (std::string_view("([{").find(symbol) != nowhere) ++open_brackets_;
        if (std::string_view(")]}").find(symbol) != nowhere) --open_brackets_;
        if (open_brackets_ < 0 || std::string_view("+-*/%~()[]{}<>=.:|,").find(symbol) == nowhere) {
            fail_at_line(line_, fmt::format("unexpected '{}' in a tag", symbol));
        }
        add(LexemeKind::symbol, symbol);
        advance(1);
    }

    size_t skip_digits(size_t offset) const {
        while (is_ascii_digit(at(offset)) || (at(offset) == '_' && is_ascii_digit(at(offset + 1)))) ++offset;
        return offset;
    }

    void read_number() {
        const size_t whole_end = skip_digits(offset_);
        size_t end = whole_end;
        if (at(offset_) == '0' && std::string_view("xob").find(at(offset_ + 1)) != nowhere) {
            end = std::min(source_.find_first_not_of("0123456789abcdefABCDEF_", offset_ + 2), source_.size());
            return add_number(LexemeKind::integer, end);
        }
        if (source_[offset_ - 1] != '.') {  // `pairs.0.1` is two indexes
            if (at(end) == '.' && is_ascii_digit(at(end + 1))) end = skip_digits(end + 1);
            const size_t exponent = end + (sign_at(end + 1) != 0 ? 2 : 1);
            if ((at(end) == 'e' || at(end) == 'E') && is_ascii_digit(at(exponent)))
                end = skip_digits(exponent);
        }
        add_number(end == whole_end ? LexemeKind::integer : LexemeKind::number, end);
    }

    void add_number(LexemeKind kind, size_t end) {
        add(kind, source_.substr(offset_, end - offset_));
        std::erase(lexemes_.back().text, '_');
        advance(end - offset_);
    }

    void read_string() {
        const int line = line_;
        const char quote = at(offset_);
        advance(1);
        std::string value;
        while (!accept({&quote, 1})) {
            if (rest().size() < 2)
                fail_at_line(line, fmt::format("a string is not closed; expected {}", quote));
            if (accept("\\")) {
                read_escape(value);
            } else {
                value += at(offset_);
                advance(1);
            }
        }
        lexemes_.push_back({LexemeKind::string, std::move(value), line});
    }

    // What follows a backslash, by Python's rules.
    void read_escape(std::string& value) {
        const char letter = at(offset_);
        uint32_t code = 0;
        if (const size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != nowhere) {
            value += "\\'\"\a\b\f\n\r\t\v"[index];
            advance(1);
        } else if (letter >= '0' && letter <= '7') {
            const std::string_view digits = rest().substr(0, 3);
            advance(std::from_chars(digits.begin(), digits.end(), code, 8).ptr - digits.begin());
            append_utf8(value, code);
        } else if (letter == 'x' || letter == 'u' || letter == 'U') {
            const ptrdiff_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
            const std::string_view digits = rest().substr(1, count);
            if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr - digits.begin() != count) {
                fail_at_line(line_,
                             fmt::format("expected {} hexadecimal digits after '\\{}'", count, letter));
            }
            advance(1 + count);
            append_utf8(value, code);
        } else if (!accept("\n")) {
            value += '\\';
        }
    }

    std::string_view source_;
    size_t offset_ = 0;
    int line_ = 1;
    int open_brackets_ = 0;  // inside them, "}}" does not end the tag
    std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
    return Lexer(normalize_line_ends(source)).run();
}

void fail_at_line(int line, std::string_view message) {
    fail("line {} of the template: {}", line, message);
}

}  // namespace taruca::jinja
