#include "flags/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cctype>
#include <map>
#include <span>

#include "base/strings.h"
#include "base/suggestion.h"

namespace taruca {
namespace {

// What to write in place of llama.cpp's flags, where they are not translated.
constexpr std::pair<std::string_view, std::string_view> hints[] = {
    {"-fa", "drop it, as attention needs no switch"},
    {"-ctk", "--kv sets the format of both keys and values"},
    {"-ctv", "--kv sets the format of both keys and values"},
    {"-hf", "give owner/repo[:quant] as MODEL, with no flag"},
    {"-m", "give the file as MODEL, with no flag"}};

bool is_long_short(std::string_view word) {
    return word.size() > 2 && word[0] == '-' && word[1] != '-' &&
           std::isalpha(static_cast<unsigned char>(word[2])) != 0;
}

// llama.cpp has "--lora-scaled FILE 0.5" and "--control-vector-layer-range 5 9". Here a colon joins the two.
void join_value_pairs(std::vector<std::string>& words) {
    for (size_t index = 0; index + 2 < words.size() && words[index] != "--"; ++index) {
        const std::string& flag = words[index];
        const std::string& second = words[index + 2];
        const bool takes_two = flag == "--lora-scaled" || flag == "--control-vector-scaled" ||
                               flag == "--control-vector-layer-range";
        if (!takes_two || second.find_first_not_of("+-.0123456789e") != std::string::npos) continue;
        words[index + 1] += ":" + second;
        words.erase(words.begin() + static_cast<ptrdiff_t>(index) + 2);
    }
}

// CLI11 would take "[a,b]" for a list, and "++" for a mark of its own. No argument can hold a NUL.
void shield(std::string& word) {
    if (word.starts_with('[') || word == "++") word += '\0';
}

std::string unshielded(const std::string& word) {
    return word.substr(0, word.find('\0'));
}

void assign(bool& target, const FlagValue& /*value*/) {
    target = true;
}
void assign(int& target, const FlagValue& value) {
    target = value.integer();
}
void assign(int64_t& target, const FlagValue& value) {
    target = value.long_integer();
}
void assign(float& target, const FlagValue& value) {
    target = value.number();
}
void assign(std::string& target, const FlagValue& value) {
    target = value.text;
}
void assign(std::vector<std::string>& target, const FlagValue& value) {
    target.push_back(value.text);
}

template <class Type>
void assign(std::optional<Type>& target, const FlagValue& value) {
    assign(target.emplace(), value);
}

}  // namespace

struct CommandLine::Parser : CLI::App {
    using CLI::App::App;

    struct Entry {
        CLI::Option* option;
        std::string name;
        Arity arity;
        Setter set;
    };

    const std::string& long_name(const std::string& word) const {
        const auto found = long_names.find(word);
        return found != long_names.end() ? found->second : word;
    }

    [[noreturn]] void refuse(const std::string& flag) const {
        std::vector<std::string> known{"--help"};
        for (const Entry& entry : entries) {
            for (const std::string& name : entry.option->get_lnames()) known.push_back("--" + name);
        }
        for (const auto& [name, usual] : long_names) known.push_back(name);
        fail_usage("there is no option {:.80}; {}", flag,
                   suggestion(flag, known, fmt::format("see '{} --help'", get_name())));
    }

    // CLI11 would read -fa as -f with the value "a". An attached number, as in -t4, is still a value.
    void reject_foreign_flags(std::vector<std::string>& words) const {
        bool has_ended = false;
        for (size_t index = 0; index < words.size(); ++index) {
            std::string& word = words[index];
            has_ended = has_ended || word == "--";
            shield(word);
            if (has_ended || !word.starts_with('-')) continue;
            word = long_name(word);
            if (const CLI::Option* option = get_option_no_throw(word)) {
                if (option->get_items_expected_min() > 0) ++index;  // its value may look like a flag
                continue;
            }
            for (const auto& [flag, hint] : hints) {
                if (word == flag) fail_usage("there is no option {}; {}", word, hint);
            }
            const std::string flag = word.substr(0, word.find('='));
            if (is_long_short(word) || (word.starts_with("--") && get_option_no_throw(flag) == nullptr))
                refuse(flag);
        }
    }

    void call_setters() const {
        for (const auto& [option, name, arity, set] : entries) {
            const std::span<const std::string> texts = option->results();
            if (texts.empty() || (arity == Arity::none && !option->as<bool>())) continue;
            for (const std::string& text : arity == Arity::many ? texts : texts.last(1))
                set({name, unshielded(text)});
        }
    }

    std::vector<Entry> entries;
    std::map<std::string, std::string> long_names;  // CLI11 has no short options of several letters
};

CommandLine::CommandLine(const std::string& name, const std::string& summary,
                         std::vector<std::string> arguments)
    : parser_(std::make_unique<Parser>(summary, "taruca " + name)), arguments_(std::move(arguments)) {
    parser_->allow_windows_style_options(false);  // on Windows too, /models/x is a path
    parser_->get_formatter()->column_width(36);
}

CommandLine::~CommandLine() = default;

void CommandLine::add(const std::string& names, Arity arity, const std::string& help, Setter set) {
    std::string usual;
    std::string brief;
    for (const std::string_view name : split(names, ",")) {
        std::string& target = is_long_short(name) ? brief : usual;
        target.append(target.empty() ? "" : ",").append(name);
    }
    for (const std::string_view name : split(brief, ","))
        parser_->long_names[std::string(name)] = usual.substr(0, usual.find(','));

    const bool positional = !names.starts_with('-');
    CLI::Option* option = arity == Arity::none
                              ? parser_->add_flag(usual)
                              : parser_->add_option(usual)->type_name(positional ? "" : "VALUE");
    option->description(brief.empty() ? help : fmt::format("({}) {}", brief, help));
    if (arity == Arity::one) option->take_last();
    // A repeated option takes one value each time, so that it cannot swallow MODEL.
    if (arity == Arity::many) option->expected(1, -1)->take_all()->allow_extra_args(positional);
    parser_->entries.push_back({option, names.substr(0, names.find(',')), arity, std::move(set)});
}

template <class Type>
void CommandLine::add(const std::string& names, Type& target, const std::string& help) {
    const Arity arity = std::is_same_v<Type, bool>                       ? Arity::none
                        : std::is_same_v<Type, std::vector<std::string>> ? Arity::many
                                                                         : Arity::one;
    add(names, arity, help, [&target](const FlagValue& value) { assign(target, value); });
}

template void CommandLine::add(const std::string&, bool&, const std::string&);
template void CommandLine::add(const std::string&, int&, const std::string&);
template void CommandLine::add(const std::string&, std::string&, const std::string&);
template void CommandLine::add(const std::string&, std::vector<std::string>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<int>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<int64_t>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<float>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<std::string>&, const std::string&);

void CommandLine::add_required(const std::string& names, std::string& target, const std::string& help) {
    add(names, target, help);
    parser_->entries.back().option->required();
}

void CommandLine::mute() {
    for (Parser::Entry& entry : parser_->entries) entry.set = [](const FlagValue& /*value*/) {};
}

std::optional<int> CommandLine::values_taken(const std::string& flag) const {
    const CLI::Option* option =
        flag.starts_with('-') ? parser_->get_option_no_throw(parser_->long_name(flag)) : nullptr;
    return option != nullptr ? std::optional(option->get_items_expected_min()) : std::nullopt;
}

void CommandLine::parse() {
    std::vector<std::string> words = arguments_;
    join_value_pairs(words);
    parser_->reject_foreign_flags(words);
    std::ranges::reverse(words);  // CLI11 takes them from the back
    try {
        try {
            parser_->parse(words);
        } catch (const CLI::RequiredError&) {
            parser_->call_setters();  // one may answer by itself, as --help does
            throw;
        }
        parser_->call_setters();
    } catch (const CLI::CallForHelp&) {
        throw HelpWanted{parser_->help()};
    } catch (const CLI::ParseError& error) {
        fail_usage("{}; see '{} --help'", error.what(), parser_->get_name());
    }
}

}  // namespace taruca
