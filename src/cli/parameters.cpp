#include "cli/parameters.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "base/log.h"
#include "base/suggestion.h"
#include "llm/ollama_model.h"
#include "models/checks.h"

namespace taruca {
namespace parameters_table {
namespace {

// Flags that set a parameter, besides the one with its name.
constexpr std::pair<std::string_view, std::string_view> spellings[] = {
    {"temperature", "--temp"},
    {"typical_p", "--typical"},
    {"seed", "-s"},
    {"mirostat_ent", "--mirostat-tau"},
    {"mirostat_lr", "--mirostat-eta"},
    {"num_predict", "-n --n-predict --max-tokens"},
    {"num_ctx", "-c --context --ctx-size"},
    {"think", "--reasoning --reasoning-effort"},
    {"format", "-j --json-schema --json-schema-file -jf --grammar --grammar-file --regex"}};

std::string flag_for(std::string name) {
    std::ranges::replace(name, '_', '-');
    return "--" + name;
}

std::string name_for(std::string flag) {
    for (const auto& [name, flags] : spellings) {
        if (has_word(flags, flag)) return std::string(name);
    }
    std::ranges::replace(flag, '-', '_');
    return flag.starts_with("__") ? flag.substr(2) : "";
}

void apply_sampling(const FlagValue& value, SamplingOptions& sampling) {
    const std::string flag = flag_for(value.flag);
    LlmOptions options;
    CommandLine line("run", "", {flag, value.text});
    add_all_options(line, options);
    const std::optional<int> values = line.values_taken(flag);
    if (!values) {
        fail("there is no parameter '{:.80}'; {}", value.flag,
             suggestion(value.flag, parameter_names(), "/show parameters lists them"));
    }
    if (*values > 0) line.parse();
    if (options.sampling.empty()) fail("{} cannot change in a chat; start one with {}", value.flag, flag);
    for (const auto& change : options.sampling) change(sampling);
}

void apply_think(const FlagValue& value, ReasoningOptions& reasoning) {
    const std::optional<Effort> effort = effort_named(value.text);
    if (!effort && value.text != "true" && value.text != "false")
        value.wrong("true, false, or an effort such as low, medium or high");
    reasoning.enabled = value.text != "false" && effort != Effort::none;
    if (effort && effort != Effort::none) reasoning.effort = effort;
    if (reasoning.budget == 0) reasoning.budget.reset();
}

ResponseFormat parse_format(const std::string& text) {
    if (text == "json") return {ResponseFormat::Kind::json_object};
    if (!text.starts_with('{')) FlagValue{"format", text}.wrong("json, or a JSON Schema");
    return {ResponseFormat::Kind::json_schema, text, true};
}

void apply_one(const FlagValue& value, ReplyOptions& options) {
    Request& request = options.request;
    if (value.flag == "num_predict") {
        request.max_tokens = value.integer(-2) < 0 ? std::nullopt : std::optional(value.integer());
    } else if (value.flag == "seed") {
        const int64_t seed = value.long_integer();
        request.sampling.seed = seed == -1 ? std::random_device()() : static_cast<uint64_t>(seed);
    } else if (value.flag == "num_ctx") {
        value.integer(1, max_size);
    } else if (value.flag == "think") {
        apply_think(value, options.reasoning);
    } else if (value.flag == "format") {
        options.format = parse_format(value.text);
    } else {
        apply_sampling(value, request.sampling);
    }
}

}  // namespace
}  // namespace parameters_table

std::vector<std::string> parameter_names() {
    std::vector<std::string> names{"num_ctx", "num_predict", "seed", "stop", "top_k", "repeat_last_n"};
    for (const auto& [name, member] : ollama_numbers) names.emplace_back(name);
    return names;
}

std::string usual_parameter_name(std::string name) {
    return parameters_table::name_for(parameters_table::flag_for(std::move(name)));
}

void apply_parameters(const Parameters& parameters, ReplyOptions& options) {
    for (const auto& [name, values] : parameters) {
        if (name == "stop") {
            if (std::ranges::count(values, "") > 0) fail("stop needs some text");
            options.request.stop_strings = values;
        } else if (values.size() == 1) {
            parameters_table::apply_one({name, values.front()}, options);
        } else {
            fail("{:.80} takes one value, and not {}", name, values.size());
        }
    }
}

std::optional<int> context_in(const Parameters& parameters) {
    const auto found = parameters.find("num_ctx");
    if (found == parameters.end()) return std::nullopt;
    return FlagValue{found->first, found->second.at(0)}.integer(1, max_size);
}

Parameters without_flags(Parameters parameters, const std::vector<std::string>& arguments) {
    for (const std::string& word : arguments)
        parameters.erase(parameters_table::name_for(word.substr(0, word.find('='))));
    return parameters;
}

std::string describe_parameters(const ReplyOptions& options, std::optional<int> context,
                                const Parameters& changed) {
    const Request& request = options.request;
    std::map<std::string, std::string> rows;
    for (const auto& [name, values] : changed) rows[name] = fmt::format("{}", fmt::join(values, " "));
    for (const auto& [name, member] : ollama_numbers)
        rows[std::string(name)] = fmt::format("{}", request.sampling.*member);
    rows["top_k"] = std::to_string(request.sampling.top_k);
    rows["repeat_last_n"] = std::to_string(request.sampling.repeat_window());
    rows["num_predict"] = std::to_string(request.max_tokens.value_or(-1));
    if (rows["seed"] != "-1") rows["seed"] = std::to_string(static_cast<int64_t>(request.sampling.seed));
    if (context) rows["num_ctx"] = std::to_string(*context);
    if (!request.stop_strings.empty())
        rows["stop"] = fmt::format("\"{}\"", fmt::join(request.stop_strings, "\" \""));

    std::string text;
    for (const auto& [name, value] : rows)
        text += fmt::format("{:<20}{}{}\n", printable(name), printable(value),
                            changed.contains(name) ? "  (set)" : "");
    return text;
}

}  // namespace taruca
