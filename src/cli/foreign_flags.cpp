#include "cli/foreign_flags.h"

#include <utility>

#include "base/log.h"
#include "cli/serve_translation.h"

namespace taruca {
namespace foreign_flags {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view model_flags = "-m --model -hf -hfr --hf-repo -hff --hf-file";

// Switches of llama-cli and of Ollama, which llama-server lacks.
constexpr std::string_view needless =
    "-cnv --conversation -i --interactive -st --single-turn -co --color --no-display-prompt --simple-io "
    "-mli --multiline-input --show-timings --hidethinking";

Words reasoning_flags(const std::string& level) {
    if (level == "true" || level == "false") return {"--reasoning", level == "true" ? "on" : "off"};
    return {"--reasoning", "on", "--reasoning-effort", level};
}

Words translated(CommandLine& line, Words words) {
    line.arguments() = std::move(words);
    translate_llama_server_flags(line);
    return std::exchange(line.arguments(), {});
}

}  // namespace
}  // namespace foreign_flags

void parse_with_foreign_flags(CommandLine& line) {
    using namespace foreign_flags;
    const Words words = std::exchange(line.arguments(), {});
    Words model;  // MODEL must come before the other positional arguments
    Words rest;
    std::string ignored;
    auto word = words.begin();
    for (; word != words.end() && *word != "--"; ++word) {
        const bool has_next = word + 1 != words.end();
        const std::string flag = word->substr(0, word->find('='));
        if (const std::optional<int> values = line.values_taken(*word)) {
            rest.push_back(*word);
            if (*values > 0 && has_next) rest.push_back(*++word);
        } else if (has_word(model_flags, flag)) {
            model.push_back(*word);
            if (flag == *word && has_next) model.push_back(*++word);
        } else if (has_word(needless, *word)) {
            ignored += " " + *word;
            if (has_word("-co --color", *word) && has_next && has_word("on off auto", word[1])) ++word;
        } else if (flag == "--think" && line.values_taken("--reasoning")) {
            const Words own = reasoning_flags(flag == *word ? "true" : word->substr(flag.size() + 1));
            rest.insert(rest.end(), own.begin(), own.end());
        } else if (flag == "--format" && line.values_taken("--json-schema") && (has_next || flag != *word)) {
            const std::string format = flag == *word ? *++word : word->substr(flag.size() + 1);
            rest.insert(rest.end(), {"--json-schema", format == "json" ? R"({"type": "object"})" : format});
        } else {
            rest.push_back(*word);
        }
    }
    rest.insert(rest.end(), word, words.end());
    if (!ignored.empty()) log_info("ignoring{}: not needed here", ignored);

    model = translated(line, std::move(model));
    rest = translated(line, std::move(rest));
    model.insert(model.end(), rest.begin(), rest.end());
    line.arguments() = std::move(model);
    line.parse();
}

}  // namespace taruca
