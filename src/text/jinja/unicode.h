#pragma once

#include <string>
#include <string_view>

// Python's rules for single characters.
namespace taruca::jinja {

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);

enum class Case { lower, upper, title };

// One character may become several: "ß" is "SS" in upper case.
void append_in_case(std::string& text, char32_t code, Case target);

// The offsets of the characters on either side of `offset`. Bad UTF-8 passes through whole.
size_t next_character(std::string_view text, size_t offset);
size_t previous_character(std::string_view text, size_t offset);

size_t count_characters(std::string_view text);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace taruca::jinja
