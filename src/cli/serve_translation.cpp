#include "cli/serve_translation.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/llama_server_flags.h"
#include "os/system.h"

namespace taruca {
namespace {

// The least of ours that is as precise as each of theirs, in order of precision.
constexpr std::pair<std::string_view, std::string_view> cache_types[] = {
    {"q4_0", "q4_0"}, {"q8_0 q4_1 iq4_nl q5_0 q5_1 q6_0", "q8_0"}, {"f16 bf16", "f16"}, {"f32", "f32"}};

constexpr std::string_view variable_prefix = "LLAMA_ARG_";

const llama_server::Group* group_of(std::span<const llama_server::Group> groups, std::string_view flag) {
    const auto found = std::ranges::find_if(groups, [&](const llama_server::Group& group) {
        return has_word(group.switches, flag) || has_word(group.valued, flag);
    });
    return found != groups.end() ? &*found : nullptr;
}

// Nothing if neither program has the flag.
std::optional<int> values_taken_by_either(const CommandLine& line, const std::string& flag) {
    if (const std::optional<int> values = line.values_taken(flag)) return values;
    if (flag == "--offline") return 0;
    const auto lists_it = [&](const auto& row) { return has_word(row.first, flag); };
    if (std::ranges::any_of(llama_server::shortcuts, lists_it)) return 0;
    if (std::ranges::any_of(llama_server::synonyms, lists_it) ||
        has_word("-ctk --cache-type-k -ctv --cache-type-v --spec-type -hft --hf-token -ncffn --n-cpu-ffn",
                 flag))
        return 1;
    const llama_server::Group* group = group_of(llama_server::dropped, flag);
    if (group == nullptr) group = group_of(llama_server::refused, flag);
    if (group == nullptr) return std::nullopt;
    return has_word(group->valued, flag) ? 1 : 0;
}

// For -ot: the dense feed-forward matrices of the first layers.
std::string dense_layers_on_cpu(int count) {
    std::string layers;
    for (int layer = 0; layer < count; ++layer) layers += fmt::format("{}{}", layer > 0 ? "|" : "", layer);
    return fmt::format(R"(blk\.({})\.ffn_(up|down|gate)\.=CPU)", layers);
}

size_t cache_rank(const std::string& flag, const std::string& type) {
    for (size_t rank = 0; rank < std::size(cache_types); ++rank) {
        if (has_word(cache_types[rank].first, type)) return rank;
    }
    fail_usage("{} is '{}', but must be a type such as f16, q8_0 or q4_0", flag, type);
}

std::string speculation_for(const std::string& types) {
    if (types == "none") return "off";
    for (const char* head : {"mtp", "eagle3", "dflash"}) {
        if (types.find(head) != std::string::npos) return head;
    }
    if (types.find("draft-simple") != std::string::npos) return "auto";
    if (types.starts_with("ngram")) return "ngram";
    fail_usage(
        "--spec-type is '{}', but must be none, draft-simple, draft-mtp, draft-eagle3, "
        "draft-dflash, draft-dflash2 or an ngram kind",
        types);
}

class Translator {
public:
    Translator(CommandLine& line, bool logs)
        : line_(line), logs_(logs), words_(std::exchange(line.arguments(), {})) {}

    void run() {
        while (next_ < words_.size() && words_[next_] != "--") translate(words_[next_++]);
        add_cache_type();
        if (!repository_.empty()) give({repository_ + (file_.empty() ? "" : ":" + file_)});
        if (repository_.empty() && !file_.empty()) fail_usage("--hf-file needs --hf-repo");
        while (next_ < words_.size()) give({words_[next_++]});
        if (!logs_) return;
        for (const auto& [reason, flags] : dropped_) log_info("ignoring{}: {}", flags, reason);
    }

private:
    void translate(std::string flag) {
        if (flag.starts_with("--")) {
            // llama.cpp also takes underscores.
            const size_t equals = std::min(flag.find('='), flag.size());
            std::replace(flag.begin(), flag.begin() + equals, '_', '-');
            if (equals < flag.size() && !line_.values_taken(flag.substr(0, equals))) {
                words_[--next_] = flag.substr(equals + 1);
                flag.resize(equals);
            }
        }
        if (const std::optional<int> values = line_.values_taken(flag)) {
            give({flag});
            if (*values > 0 && next_ < words_.size()) give({words_[next_++]});
        } else if (!convert(flag) && !drop(flag)) {
            give({flag});  // a model's name, or else the parser will complain
        }
    }

    bool convert(const std::string& flag) {
        for (const auto& [flags, ours] : llama_server::synonyms) {
            if (!has_word(flags, flag)) continue;
            give({std::string(ours), value_of(flag)});
            return true;
        }
        for (const auto& [shortcut, meaning] : llama_server::shortcuts) {
            if (flag != shortcut) continue;
            const std::vector<std::string_view> words = split(meaning, " ");
            const std::vector<std::string> copies(words.begin(), words.end());
            words_.insert(words_.begin() + static_cast<ptrdiff_t>(next_), copies.begin(), copies.end());
            return true;
        }
        if (has_word("-m --model", flag)) {
            give({value_of(flag)});
        } else if (has_word("-hf -hfr --hf-repo", flag)) {
            repository_ = value_of(flag);
        } else if (has_word("-hff --hf-file", flag)) {
            file_ = value_of(flag);
        } else if (has_word("-ctk --cache-type-k -ctv --cache-type-v", flag)) {
            std::string& type = flag.ends_with('k') ? key_type_ : value_type_;
            type = value_of(flag);
            cache_rank(flag, type);
        } else if (flag == "--spec-type") {
            give({"--spec", speculation_for(value_of(flag))});
        } else if (has_word("-ncffn --n-cpu-ffn", flag)) {
            give({"-ot", dense_layers_on_cpu(FlagValue{flag, value_of(flag)}.integer(0, 1024))});
        } else if (has_word("-hft --hf-token", flag)) {
            set_environment_variable("HF_TOKEN", value_of(flag));
        } else if (flag == "--offline") {
            set_environment_variable("HF_HUB_OFFLINE", "1");
        } else {
            return false;
        }
        return true;
    }

    bool drop(const std::string& flag) {
        if (const llama_server::Group* group = group_of(llama_server::refused, flag))
            fail_usage("Taruca has no {}: {}", flag, group->reason);
        const llama_server::Group* group = group_of(llama_server::dropped, flag);
        if (group == nullptr) return false;
        if (has_word(group->valued, flag)) {
            value_of(flag);
        } else if (next_ < words_.size() && has_word("on off auto 0 1 true false", words_[next_])) {
            ++next_;
        }
        dropped_[group->reason] += " " + flag;
        return true;
    }

    void add_cache_type() {
        if (key_type_ == "f16" && value_type_ == "f16") return;
        const std::string type(
            cache_types[std::max(cache_rank("-ctk", key_type_), cache_rank("-ctv", value_type_))].second);
        if (logs_ && (key_type_ != type || value_type_ != type)) {
            log_info("keys and values share one format here, so {} serves for {} and {}", type, key_type_,
                     value_type_);
        }
        give({"--kv", type});
    }

    std::string value_of(const std::string& flag) {
        if (next_ == words_.size()) fail_usage("{} needs a value", flag);
        return words_[next_++];
    }

    void give(std::initializer_list<std::string> words) {
        line_.arguments().insert(line_.arguments().end(), words);
    }

    CommandLine& line_;
    bool logs_;
    std::vector<std::string> words_;
    size_t next_ = 0;
    std::string repository_;
    std::string file_;
    std::string key_type_ = "f16";
    std::string value_type_ = "f16";
    std::map<std::string_view, std::string> dropped_;  // flags, by reason
};

}  // namespace

void translate_llama_server_flags(CommandLine& line, bool logs) {
    Translator(line, logs).run();
}

std::string setting_name(const std::string& key) {
    if (!key.starts_with(variable_prefix)) return key;
    std::string name = lower_case(key.substr(variable_prefix.size()));
    std::ranges::replace(name, '_', '-');
    for (const auto& [variable, flag] : llama_server::renamed_variables) {
        if (name == variable) return std::string(flag);
    }
    return name;
}

bool is_switched_on(const FlagValue& setting) {
    if (has_word("off disabled false 0", setting.text)) return false;
    if (!has_word("on enabled true 1 auto", setting.text)) setting.wrong("true or false");
    return true;
}

std::vector<std::string> flags_for_setting(const CommandLine& line, const FlagValue& setting) {
    const std::string name = setting_name(setting.flag);
    for (const std::string& flag : {"--" + name, "-" + name}) {
        const std::optional<int> values = values_taken_by_either(line, flag);
        if (!values) continue;
        if (*values > 0) return {flag, setting.text};
        if (is_switched_on(setting)) return {flag};
        const std::string opposite = "--no-" + name;
        return values_taken_by_either(line, opposite) == 0 ? std::vector{opposite}
                                                           : std::vector<std::string>();
    }
    fail_usage("there is no option '{:.80}'", setting.flag);
}

std::vector<std::string> flags_from_environment(const CommandLine& line) {
    std::vector<std::string> flags;
    for (const std::string_view ending : split(llama_server::variables, " ")) {
        const std::string name = fmt::format("{}{}", variable_prefix, ending);
        const std::string value(environment_variable(name.c_str()));
        if (!value.empty())
            std::ranges::copy(flags_for_setting(line, {name, value}), std::back_inserter(flags));
    }
    return flags;
}

}  // namespace taruca
