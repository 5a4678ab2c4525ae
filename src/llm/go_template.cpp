#include "llm/go_template.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace taruca {
namespace go_template {
namespace {

constexpr std::string_view spaces = " \t\r\n";

// Ollama joins neighbours of one role, and gathers the system messages. `go` holds the template's variables.
constexpr std::string_view prologue = R"(
{%- set go = namespace() %}
{%- set chat = namespace(messages=[], systems=[], text='') %}
{%- for message in messages %}
    {%- set chat.text = chat.text + message.content %}
    {%- if not loop.last and loop.nextitem.role == message.role and message.role != 'tool' %}
        {%- set chat.text = chat.text + '\n\n' %}
    {%- else %}
        {%- set chat.messages = chat.messages +
            [{'Role': message.role, 'Content': chat.text, 'Thinking': message.thinking or ''}] %}
        {%- if message.role == 'system' %}{% set chat.systems = chat.systems + [chat.text] %}{% endif %}
        {%- set chat.text = '' %}
    {%- endif %}
{%- endfor %})";

// A template that reads .Messages runs once.
constexpr std::string_view whole_start = R"(
{%- set root = dict(thought, System=chat.systems | join('\n\n'), Messages=chat.messages, Response='') %})";

// Any other runs for each exchange, and in the last one stops at .Response.
constexpr std::string_view exchange_start = R"(
{%- set turn = namespace(system='', user='', assistant='') %}
{%- for message in chat.messages + [{}] %}
    {%- set is_last = loop.last %}
    {%- if is_last or (message.Role == 'system' and turn.user) or
           (message.Role in ['system', 'user'] and turn.assistant) %}
        {%- set root = dict(thought, System=turn.system, Prompt=turn.user, Response=turn.assistant) %})";
constexpr std::string_view exchange_end = R"(
        {%- set turn.system = '' %}{% set turn.user = '' %}{% set turn.assistant = '' %}
    {%- endif %}
    {%- if message.Role == 'system' %}{% set turn.system = message.Content %}
    {%- elif message.Role == 'user' %}{% set turn.user = message.Content %}
    {%- elif message.Role == 'assistant' %}{% set turn.assistant = message.Content %}{% endif %}
{%- endfor %})";

constexpr std::pair<std::string_view, std::string_view> operators[] = {
    {"and", " and "}, {"or", " or "}, {"ne", " != "}, {"lt", " < "},
    {"le", " <= "},   {"gt", " > "},  {"ge", " >= "}};

std::string literal(std::string_view text) {
    std::string result = "'";
    for (const char byte : text) {
        if (byte == '\\' || byte == '\'' || byte == '\n' || byte == '\r') result += '\\';
        result += byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte;
    }
    return result + "'";
}

std::string untranslated(std::string_view what) {
    return fmt::format("raise_exception({})", literal(fmt::format("Taruca cannot translate Go's {}", what)));
}

// Only with a literal format, whose verbs are %s and %d.
std::string printed(std::span<const std::string> arguments) {
    const std::string& format = arguments.front();
    size_t verbs = 0;
    std::string result;
    for (size_t index = 0; index < format.size(); ++index) {
        if (format[index] != '%') {
            result += format[index];
        } else if (contains("sd", format.substr(++index, 1)) && ++verbs < arguments.size()) {
            result += fmt::format("' ~ {} ~ '", arguments[verbs]);
        } else {
            return untranslated("printf");
        }
    }
    return format.starts_with('\'') && verbs + 1 == arguments.size() ? "(" + result + ")"
                                                                     : untranslated("printf");
}

std::string call(std::string_view name, std::span<const std::string> arguments) {
    if (name == "currentDate") return "strftime_now('%Y-%m-%d')";
    if (arguments.empty()) return untranslated(name);
    const std::string& first = arguments.front();
    const std::span<const std::string> rest = arguments.subspan(1);
    for (const auto& [word, sign] : operators) {
        if (name == word) return fmt::format("({})", fmt::join(arguments, sign));
    }
    if (name == "eq") return fmt::format("({} in [{}])", first, fmt::join(rest, ", "));
    if (name == "not") return fmt::format("(not {})", first);
    if (name == "len") return fmt::format("(({} or '') | length)", first);
    if (name == "index") return fmt::format("{}[{}]", first, fmt::join(rest, "]["));
    if (name == "slice")
        return fmt::format("{}[{}{}]", first, fmt::join(rest, ":"), rest.size() < 2 ? ":" : "");
    return name == "printf" ? printed(arguments) : untranslated(name);
}

class Translator {
public:
    explicit Translator(std::string_view source) : rest_(source), is_whole_(contains(source, ".Messages")) {}

    std::string translate() && {
        while (!rest_.empty()) {
            std::string_view text = rest_.substr(0, rest_.find("{{"));
            rest_.remove_prefix(text.size());
            const bool trims =
                rest_.starts_with("{{-") && rest_.size() > 3 && contains(spaces, rest_.substr(3, 1));
            if (trims) text = text.substr(0, text.find_last_not_of(spaces) + 1);
            if (!text.empty()) write(literal(text));
            if (rest_.empty()) break;
            rest_.remove_prefix(trims ? 3 : 2);
            action();
        }
        if (blocks_.size() > 1) fail("it lacks an {{{{ end }}}}");
        if (is_whole_) return std::string(whole_start) + jinja_;
        if (!names_response_) write("root.Response");
        return fmt::format("{}{}{}", exchange_start, jinja_, exchange_end);
    }

private:
    struct Block {
        std::string_view end;  // Jinja's
        std::string dot;
        std::map<std::string_view, std::string> variables;
        std::map<std::string_view, std::string> lasting;  // its conditions', which an `else` still sees
    };

    void write(const std::string& expression) {
        jinja_ += fmt::format("{{{{ {}{} }}}}", expression, follows_response_ ? " if not is_last" : "");
    }

    void tag(std::string_view statement) { jinja_ += fmt::format("{{% {} %}}", statement); }

    void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(spaces), rest_.size())); }

    bool accept(std::string_view sign) {
        skip_spaces();
        if (!rest_.starts_with(sign)) return false;
        rest_.remove_prefix(sign.size());
        return true;
    }

    bool at_end_of_command() {
        skip_spaces();
        return rest_.empty() || contains("|)}", rest_.substr(0, 1)) || rest_.starts_with("-}}");
    }

    std::string_view word() {
        skip_spaces();
        const std::string_view text = rest_.substr(0, rest_.find_first_of(" \t\r\n|()},:=\"`"));
        rest_.remove_prefix(text.size());
        return text;
    }

    bool accept_word(std::string_view wanted) {
        const std::string_view before = rest_;
        if (word() == wanted) return true;
        rest_ = before;
        return false;
    }

    void action() {
        if (accept("/*")) {
            rest_.remove_prefix(std::min(rest_.find("*/"), rest_.size()));
            accept("*/");
        } else if (accept_word("if")) {
            open("endif");
            tag("if " + condition());
        } else if (accept_word("with")) {
            open("endif");
            blocks_.back().dot = keep(condition());
            tag("if " + blocks_.back().dot);
        } else if (accept_word("range")) {
            range();
        } else if (accept_word("else")) {
            if (blocks_.back().end != "endif") fail("it has an {{{{ else }}}} that belongs to no 'if'");
            blocks_.back().variables.clear();
            blocks_.back().dot = blocks_[blocks_.size() - 2].dot;
            tag(accept_word("if") ? "elif " + pipeline() : "else");
        } else if (accept_word("end")) {
            if (blocks_.size() == 1) fail("it has an {{{{ end }}}} too many");
            tag(blocks_.back().end);
            blocks_.pop_back();
        } else if (accept_word("break")) {
            tag("break");
        } else if (accept_word("continue")) {
            tag("continue");
        } else if (!assignment()) {
            const std::string expression = pipeline();
            write(fmt::format("(({0} | lower) if {0} is boolean else {0})", keep(expression)));  // not "True"
            follows_response_ |= !is_whole_ && contains(expression, ".Response");
        }
        if (accept("-}}")) return skip_spaces();
        if (!accept("}}")) fail("it has '{:.40}' where an action should end", rest_);
    }

    void open(std::string_view end) {
        if (blocks_.size() > max_nesting) fail("it nests too deeply");
        blocks_.push_back({end, blocks_.back().dot});
    }

    // In a variable of its own, which Jinja's loops do not hide.
    std::string keep(const std::string& expression) {
        std::string name = fmt::format("go.v{}", ++kept_);
        tag(fmt::format("set {} = {}", name, expression));
        return name;
    }

    bool assignment() {
        const std::string_view before = rest_;
        const std::string_view name = word();
        if (accept(":=")) {
            blocks_.back().variables[name] = keep(pipeline());
        } else if (accept("=")) {
            tag(fmt::format("set {} = {}", variable(name), pipeline()));
        } else {
            rest_ = before;
        }
        return rest_.size() < before.size();
    }

    // It may declare a variable for its block.
    std::string condition() {
        const std::string_view before = rest_;
        const std::string_view name = word();
        if (accept(":=")) return blocks_.back().lasting[name] = keep(pipeline());
        rest_ = before;
        return pipeline();
    }

    void range() {
        const std::string_view before = rest_;
        std::string_view item = word();
        const std::string_view index = accept(",") ? std::exchange(item, word()) : "";
        if (!accept(":=")) std::tie(rest_, item) = std::pair(before, "");
        tag(fmt::format("for item in {} or []", pipeline()));
        open("endfor");
        Block& block = blocks_.back();
        block.dot = keep("item");
        if (!item.empty()) block.variables[item] = keep("item");
        if (!index.empty()) block.variables[index] = keep("loop.index0");
    }

    std::string variable(std::string_view name) const {
        for (const Block& block : std::views::reverse(blocks_)) {
            if (block.variables.contains(name)) return block.variables.at(name);
            if (block.lasting.contains(name)) return block.lasting.at(name);
        }
        fail("it uses {:.40}, which it has not declared", name);
    }

    std::string pipeline() {
        if (++depth_ > max_nesting) fail("it nests too deeply");
        std::optional<std::string> value;
        do {
            const bool is_call = !at_end_of_command() && rest_.front() >= 'a' && rest_.front() <= 'z' &&
                                 !rest_.starts_with("true") && !rest_.starts_with("false");
            if (!is_call) {
                value = operand();
                continue;
            }
            const std::string_view name = word();
            if (has_word("define template block", name)) fail("it uses '{}'", name);
            std::vector<std::string> arguments;
            while (!at_end_of_command()) arguments.push_back(operand());
            if (value) arguments.push_back(*value);
            value = call(name, arguments);
        } while (accept("|"));
        --depth_;
        return *value;
    }

    std::string operand() {
        if (accept("\"")) return quoted('"');
        if (accept("`")) return quoted('`');
        if (accept("(")) {
            const std::string inner = pipeline();
            if (!accept(")")) fail("it lacks a ')'");
            return inner + (rest_.starts_with('.') ? fields(word()) : "");
        }
        const std::string_view text = word();
        if (text.empty()) fail("it has '{:.40}' where a value should be", rest_);
        if (text == "true" || text == "false" || parse_number<int>(text)) return std::string(text);
        if (text == "nil") return "none";
        if (text.starts_with('.')) return blocks_.back().dot + fields(text);
        const std::string_view name = text.substr(0, text.find('.'));
        return name.starts_with('$') ? variable(name) + fields(text.substr(name.size())) : call(text, {});
    }

    std::string fields(std::string_view path) {
        std::string result;
        for (const std::string_view name : split(path, ".")) {
            if (!std::ranges::all_of(name, [](uint8_t byte) { return std::isalnum(byte) || byte == '_'; }))
                fail("it has a field '{:.40}'", name);
            names_response_ |= name == "Response";
            result.append(".").append(name);
        }
        return result;
    }

    std::string quoted(char mark) {
        constexpr std::string_view escapes = "nrt\\\"";
        std::string text;
        for (; !rest_.starts_with(mark); rest_.remove_prefix(1)) {
            if (rest_.size() < 2) fail("it has a string that does not end");
            if (mark == '`' || rest_.front() != '\\') {
                text += rest_.front();
                continue;
            }
            rest_.remove_prefix(1);
            if (!contains(escapes, rest_.substr(0, 1))) fail("it has the escape \\{}", rest_.front());
            text += "\n\r\t\\\""[escapes.find(rest_.front())];
        }
        rest_.remove_prefix(1);
        return literal(text);
    }

    std::string_view rest_;
    bool is_whole_;
    bool names_response_ = false;
    bool follows_response_ = false;
    std::vector<Block> blocks_{{"", "root", {{"$", "root"}}}};
    int kept_ = 0;
    int depth_ = 0;
    std::string jinja_;
};

// Ollama has a model think by default if its template can show the thinking. A variable is named only if the
// template has a use for it, since ChatFormat goes by that.
std::string thought_of(std::string_view source) {
    const bool thinks = contains(source, ".Thinking");
    return fmt::format(
        "{{% set think = enable_thinking | default({0}) %}}{{% set thought = dict(Think=think, "
        "IsThinkSet={0} or enable_thinking is defined, ThinkLevel=({1}'medium') if think else '') %}}",
        thinks, contains(source, ".ThinkLevel") ? "reasoning_effort or " : "");
}

}  // namespace
}  // namespace go_template

std::string jinja_from_go_template(std::string_view source) {
    return go_template::thought_of(source) + std::string(go_template::prologue) +
           go_template::Translator(source).translate();
}

}  // namespace taruca
