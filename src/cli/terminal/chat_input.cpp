#include "cli/terminal/chat_input.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "cli/terminal/chat_files.h"
#include "cli/terminal/word_wrap.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"
#include "os/progress.h"
#include "os/system.h"

namespace taruca {
namespace chat_input {
namespace {

constexpr std::string_view quotes = R"(""")";
constexpr std::string_view spaces = " \t\n";
constexpr size_t max_listed = 100;

constexpr std::pair<std::string_view, std::string_view> vocabulary[] = {
    {"",
     "/audio /clear /exit /help /image /list /load /read /retry /save /set /show /system /trim /undo /video"},
    {"/help", "set show"},
    {"/set",
     "format history noformat nohistory nothink nowordwrap parameter quiet system think verbose wordwrap"},
    {"/set format", "json"},
    {"/set think", "low medium high"},
    {"/show", "info license parameters system template"}};

std::string with_home(const std::string& path) {
    return path.starts_with("~/") ? home_folder().string() + path.substr(1) : path;
}

// Those in the folder of `start`. A folder's ends with a slash.
std::vector<std::string> paths_like(const std::string& start) {
    const std::string folder = start.substr(0, start.rfind('/') + 1);
    std::vector<std::string> paths;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(with_home(folder) + ".", error)) {
        const std::string name = entry.path().filename().string();
        if (name.starts_with('.') && start.size() == folder.size()) continue;
        paths.push_back(folder + name + (entry.is_directory(error) ? "/" : ""));
    }
    return paths;
}

LineEditor::Completion choose(const std::string& typed, std::vector<std::string> choices) {
    std::erase_if(choices, [&](const std::string& choice) {
        return !choice.starts_with(typed) || printable(choice) != choice;
    });
    if (choices.empty()) return {};
    std::ranges::sort(choices);
    choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
    const std::string& first = choices.front();
    if (choices.size() == 1) return {first.substr(typed.size()) + (first.ends_with('/') ? "" : " ")};

    std::string shared(first.begin(), std::ranges::mismatch(first, choices.back()).in1);
    while (!is_valid_utf8(shared)) shared.pop_back();
    if (shared.size() > typed.size()) return {shared.substr(typed.size())};
    std::string listing;
    for (const std::string& choice : std::span(choices).first(std::min(choices.size(), max_listed)))
        listing +=
            choice.substr(typed.starts_with('/') && choice.rfind('/') == 0 ? 0 : typed.rfind('/') + 1) + "  ";
    if (choices.size() > max_listed) listing += fmt::format("and {} more", choices.size() - max_listed);
    return {"", WordWrap().add(listing + "\n", std::max(static_cast<int>(terminal_columns()), 20))};
}

LineEditor::Completion complete_command(std::string_view input) {
    const auto [command, rest] = split_first_word(input);
    const bool has_argument = input.size() > command.size();
    if (has_argument && has_word("/read /image /audio /video", command))
        return choose(rest, paths_like(rest));
    if (has_argument && has_word("/save /load", command)) {
        std::vector<std::string> choices = words_after(command);
        if (!rest.empty()) std::ranges::copy(paths_like(rest), std::back_inserter(choices));
        return choose(rest, std::move(choices));
    }
    const size_t start = input.rfind(' ') + 1;
    const std::string before = fmt::format("{}", fmt::join(split(input.substr(0, start), " "), " "));
    return choose(std::string(input.substr(start)), words_after(before));
}

// All of a message, or the part of a command that may be long.
std::string free_text(std::string_view input) {
    const auto [command, rest] = split_first_word(input);
    if (command == "/set") return split_first_word(rest).second;
    return command == "/system" ? rest : std::string(input);
}

bool has_closed_quotes(std::string_view text) {
    return text.starts_with(quotes) && trimmed(text.substr(quotes.size()), spaces).ends_with(quotes);
}

}  // namespace
}  // namespace chat_input

std::pair<std::string, std::string> split_first_word(std::string_view text) {
    const size_t end = std::min(text.find_first_of(chat_input::spaces), text.size());
    const size_t next = std::min(text.find_first_not_of(chat_input::spaces, end), text.size());
    return {std::string(text.substr(0, end)), std::string(text.substr(next))};
}

std::vector<std::string> split_values(std::string_view text) {
    std::vector<std::string> values;
    while (!(text = trimmed(text, chat_input::spaces)).empty()) {
        size_t end = text.find_first_of(chat_input::spaces);
        if (text.starts_with('"')) {
            for (end = 1; end < text.size() && text[end] != '"';) end += text[end] == '\\' ? 2 : 1;
            values.push_back(parse_json(text.substr(0, ++end), "the text in quotes").get<std::string>());
        } else {
            values.emplace_back(text.substr(0, end));
        }
        text.remove_prefix(std::min(end, text.size()));
    }
    return values;
}

bool is_command(std::string_view word) {
    return word.size() > 1 && word.front() == '/' &&
           word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

bool has_open_quotes(std::string_view input) {
    using chat_input::quotes;
    const std::string text = chat_input::free_text(input);
    bool is_open = false;  // they come in pairs, as a docstring's do within the text
    for (size_t at = text.find(quotes); at != std::string::npos; at = text.find(quotes, at + quotes.size()))
        is_open = !is_open;
    return is_open && text.starts_with(quotes);
}

std::string without_quotes(std::string_view text) {
    using chat_input::quotes;
    if (!chat_input::has_closed_quotes(text)) return std::string(text);
    return std::string(trimmed(text.substr(quotes.size(), text.rfind(quotes) - quotes.size()), "\n"));
}

std::string typed_path(std::string text) {
    text.erase(text.find_last_not_of(chat_input::spaces) + 1);
    if (present(text)) return text;
    if (text.size() > 1 && text.front() == text.back() && (text.front() == '\'' || text.front() == '"'))
        return text.substr(1, text.size() - 2);
    if (std::filesystem::path::preferred_separator == '/') std::erase(text, '\\');
    return chat_input::with_home(text);
}

std::vector<std::string> words_after(const std::string& before) {
    if (before == "/set parameter") return parameter_names();
    std::vector<std::string> words;
    if (before == "/save" || before == "/load") words = saved_chat_names();
    if (before == "/load") {
        for (const CachedModel& model : list_models()) {
            if (model.finished && model.label != "adapter") words.push_back(model.name);
        }
        for (const OllamaModel& model : list_ollama_models()) words.push_back(model.name);
    }
    for (const auto& [start, following] : chat_input::vocabulary) {
        if (start != before) continue;
        for (const std::string_view word : split(following, " ")) words.emplace_back(word);
    }
    return words;
}

LineEditor::Completion complete_input(std::string_view before_cursor) {
    const std::string first = split_first_word(before_cursor).first;
    const bool is_text =
        first == "/system" ? before_cursor != first : before_cursor.starts_with("/set system ");
    if ((first != "/" && !is_command(first)) || is_text || contains(before_cursor, "\n")) return {"\t"};
    try {
        return chat_input::complete_command(before_cursor);
    } catch (const std::exception& error) {
        return {"", printable(error.what()) + "\n"};
    }
}

}  // namespace taruca
