#include "cli/presets.h"

#include <algorithm>
#include <map>
#include <utility>

#include "cli/serve_translation.h"
#include "os/file.h"

namespace taruca {
namespace {

using IniKeys = std::vector<std::pair<std::string, std::string>>;

// As llama-server reads it: either mark starts a comment anywhere, and keys before any section are
// "default"'s.
std::map<std::string, IniKeys> read_sections(const std::filesystem::path& file) {
    std::map<std::string, IniKeys> sections;
    std::string section = "default";
    const std::string text = read_text_file(file);
    for (std::string_view row : split(text, "\r\n")) {
        row = trimmed(row.substr(0, row.find_first_of(";#")), " \t");
        const size_t equals = row.find('=');
        if (row.size() > 2 && row.starts_with('[') && row.ends_with(']')) {
            section = trimmed(row.substr(1, row.size() - 2), " \t");
            sections[section];
        } else if (equals != std::string_view::npos) {
            const std::string_view key = trimmed(row.substr(0, equals), " \t");
            if (key != "version") sections[section].emplace_back(key, trimmed(row.substr(equals + 1), " \t"));
        } else if (!row.empty()) {
            fail_usage("{} has the line '{:.80}', which is neither [NAME] nor KEY = VALUE", file.string(),
                       row);
        }
    }
    return sections;
}

Preset preset_of(const std::string& name, const IniKeys& keys, const CommandLine& line) {
    Preset preset{name};
    std::string hub_file;
    std::map<std::string, std::vector<std::string>> flags;  // by key, with or without "no-"; the last counts
    std::vector<std::string> order;
    for (const auto& [given, value] : keys) {
        const std::string key = setting_name(given);
        if (has_word("m model hf hfr hf-repo", key)) {
            preset.source = value;
        } else if (has_word("hff hf-file", key)) {
            hub_file = value;
        } else if (has_word("a alias", key)) {
            preset.aliases = value;
        } else if (key == "load-on-startup") {
            preset.loads_at_start = is_switched_on({given, value});
        } else if (!has_word("stop-timeout dedup-cache-models tags", key)) {
            const std::string subject = key.substr(key.starts_with("no-") ? 3 : 0);
            flags[subject] = flags_for_setting(line, {given, value});
            std::erase(order, subject);
            order.push_back(subject);
        }
    }
    if (!hub_file.empty() && preset.source.empty()) fail_usage("hf-file needs hf-repo");
    if (!hub_file.empty()) preset.source += ":" + hub_file;
    for (const std::string& key : order) std::ranges::copy(flags[key], std::back_inserter(preset.flags));
    return preset;
}

}  // namespace

std::vector<Preset> read_presets(const std::filesystem::path& file, const CommandLine& line) {
    std::map<std::string, IniKeys> sections = read_sections(file);
    const IniKeys shared = std::move(sections["*"]);
    sections.erase("*");
    std::vector<Preset> presets;
    const auto add = [&](const std::string& name, const IniKeys& own) {
        IniKeys keys = shared;
        keys.insert(keys.end(), own.begin(), own.end());
        try {
            presets.push_back(preset_of(name, keys, line));
        } catch (const Error& error) {
            throw error.within(fmt::format("[{}] in {}", name, file.string()));
        }
    };
    add("*", {});
    for (const auto& [name, keys] : sections) add(name, keys);
    return presets;
}

}  // namespace taruca
