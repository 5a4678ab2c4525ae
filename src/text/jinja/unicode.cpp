#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"

namespace taruca::jinja {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
    return category >= first && category <= last;
}

bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

}  // namespace

bool is_space(char32_t code) {
    if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

bool is_printable(char32_t code) {
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_alphanumeric(char32_t code) {
    return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_upper(char32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_cased(char32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

void append_in_case(std::string& text, char32_t code, Case target) {
    const auto point = static_cast<int32_t>(code);
    if (target == Case::lower) {
        append_utf8(text, utf8proc_tolower(point));
        if (code == U'İ') append_utf8(text, 0x307);  // keeps its dot
        return;
    }
    const int32_t simple = target == Case::upper ? utf8proc_toupper(point) : utf8proc_totitle(point);
    // utf8proc has no one-to-many upper case, but its case folding expands the same characters.
    int32_t folded[4];
    const bool may_expand = code >= 0x80 && !is_upper(code) &&
                            (target == Case::upper || code == U'ß' || (is_lower(code) && simple == point));
    const auto count = may_expand ? utf8proc_decompose_char(point, folded, 4, UTF8PROC_CASEFOLD, nullptr) : 1;
    if (count < 2 || count > 4) return append_utf8(text, simple);
    bool raise = true;
    for (int index = 0; index < count; ++index) {
        append_utf8(text, raise ? utf8proc_toupper(folded[index]) : folded[index]);
        if (target == Case::title && is_cased(folded[index])) raise = false;
    }
}

size_t next_character(std::string_view text, size_t offset) {
    ++offset;
    while (offset < text.size() && is_continuation(text[offset])) ++offset;
    return offset;
}

size_t previous_character(std::string_view text, size_t offset) {
    --offset;
    while (offset > 0 && is_continuation(text[offset])) --offset;
    return offset;
}

size_t count_characters(std::string_view text) {
    return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), is_continuation);
}

std::string_view without_leading_space(std::string_view text) {
    while (!text.empty() && is_space(decode_utf8(text).code)) text.remove_prefix(next_character(text, 0));
    return text;
}

std::string_view without_trailing_space(std::string_view text) {
    while (!text.empty()) {
        const size_t last = previous_character(text, text.size());
        if (!is_space(decode_utf8(text.substr(last)).code)) break;
        text = text.substr(0, last);
    }
    return text;
}

}  // namespace taruca::jinja
