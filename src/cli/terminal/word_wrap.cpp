#include "cli/terminal/word_wrap.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/strings.h"
#include "base/utf8.h"

namespace taruca {
namespace {

constexpr int tab_columns = 8;
constexpr char32_t emoji_selector = 0xFE0F;  // makes the character before it wide

bool closes(utf8proc_int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_PE || category == UTF8PROC_CATEGORY_PF ||
           category == UTF8PROC_CATEGORY_PO;
}

bool opens(utf8proc_int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PI;
}

// Chinese and Japanese have no spaces, and break at any wide character. Korean has them.
bool breaks_freely(char32_t code, int width) {
    return width == 2 && (code < 0xAC00 || code > 0xD7A3);
}

bool may_part(utf8proc_int32_t before, utf8proc_int32_t after) {
    constexpr utf8proc_int32_t joiner = 0x200D;
    return before != joiner && utf8proc_grapheme_break(before, after) && !opens(before) && !closes(after);
}

}  // namespace

std::string WordWrap::add(std::string_view text, int columns) {
    columns_ = columns;
    std::string shown;
    while (!text.empty()) {
        const auto [code, length, status] = decode_utf8(text);
        const auto point = static_cast<utf8proc_int32_t>(code);
        if (code == '\n') {
            shown += finish() + '\n';
            column_ = 0;
            starts_line_ = true;
        } else if (code == ' ' || code == '\t') {
            end_word(shown);
            continues_word_ = false;
            gap_ += text.front();
        } else {
            const int width = code == emoji_selector && !after_wide_ ? 1 : utf8proc_charwidth(point);
            const bool is_wide = breaks_freely(code, width);
            if ((is_wide || after_wide_) && may_part(static_cast<utf8proc_int32_t>(last_), point)) {
                end_word(shown);
                continues_word_ = false;
            }
            word_ += text.substr(0, length);
            word_width_ += width;
            if (width > 0) after_wide_ = is_wide;
            if (word_width_ > columns_ || continues_word_) {
                end_word(shown);
                continues_word_ = true;
            }
        }
        last_ = code;
        text.remove_prefix(length);
    }
    return shown;
}

std::string WordWrap::finish() {
    std::string shown;
    end_word(shown);
    if (in_code_ || column_after_gap() <= columns_) shown += gap_;
    gap_.clear();
    continues_word_ = false;
    return shown;
}

void WordWrap::end_word(std::string& shown) {
    if (word_.empty()) return;
    const bool is_fence = starts_line_ && word_.starts_with("```") &&
                          !contains(word_.substr(std::min(word_.find_first_not_of('`'), word_.size())), "`");
    int start = column_after_gap();
    if (start + word_width_ > columns_ && !starts_line_ && !in_code_ && !continues_word_) {
        gap_ = "\n";
        start = 0;
    }
    shown += gap_ + word_;
    column_ = start + word_width_;
    if (column_ > columns_) column_ = (column_ - 1) % columns_ + 1;
    in_code_ = in_code_ != is_fence;
    starts_line_ = false;
    gap_.clear();
    word_.clear();
    word_width_ = 0;
}

int WordWrap::column_after_gap() const {
    int column = column_;
    for (const char space : gap_) column += space == '\t' ? tab_columns - column % tab_columns : 1;
    return column;
}

}  // namespace taruca
