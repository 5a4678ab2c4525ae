#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/terminal/line_editor.h"

// The syntax of what is typed in a chat.
namespace taruca {

// The first word, and what follows the spaces after it.
std::pair<std::string, std::string> split_first_word(std::string_view text);

// Words, of which any may be a JSON string.
std::vector<std::string> split_values(std::string_view text);

// "/word", but not "/usr/bin" or "// a comment".
bool is_command(std::string_view word);

// Whether the message, or a command's text, has begun with """ that is not yet closed.
bool has_open_quotes(std::string_view input);
std::string without_quotes(std::string_view text);

// A terminal puts a dragged file's path in quotes, or escapes its spaces.
std::string typed_path(std::string text);

// The words that may follow `before`, which is empty or such as "/set parameter".
std::vector<std::string> words_after(const std::string& before);

// Of commands, their words and paths. In a message, Tab is a tab.
LineEditor::Completion complete_input(std::string_view before_cursor);

}  // namespace taruca
