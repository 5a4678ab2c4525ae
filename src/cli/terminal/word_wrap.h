#pragma once

#include <string>
#include <string_view>

namespace taruca {

// Breaks a stream of text into a terminal's lines between words, holding each word back until it ends.
// Fenced code and words longer than a line are left for the terminal to break, so that they copy whole.
class WordWrap {
public:
    // `text` is whole characters, with no controls but line ends and tabs. Each gives what to show now.
    std::string add(std::string_view text, int columns);
    std::string finish();

private:
    void end_word(std::string& shown);
    int column_after_gap() const;

    int columns_ = 0;
    int column_ = 0;
    std::string gap_;  // the spaces and tabs before the word
    std::string word_;
    int word_width_ = 0;
    char32_t last_ = 0;
    bool after_wide_ = false;
    bool continues_word_ = false;  // whose start has been shown
    bool starts_line_ = true;      // of the text's own lines
    bool in_code_ = false;
};

}  // namespace taruca
