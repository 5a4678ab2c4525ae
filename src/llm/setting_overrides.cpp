#include "llm/setting_overrides.h"

#include <algorithm>

#include "flags/flag_value.h"

namespace taruca {
namespace {

std::optional<Settings::Value> parse_setting(std::string_view text) {
    if (text.starts_with("str:")) return std::string(text.substr(4));
    if (text.starts_with("int:")) return parse_number<int64_t>(text.substr(4));
    if (text.starts_with("float:")) return parse_number<double>(text.substr(6));
    if (text == "bool:true" || text == "bool:false") return text == "bool:true";
    return std::nullopt;
}

void override_rope(const SettingOverrides& given, Settings& settings) {
    const std::string prefix = fmt::format("{}.", settings.text("general.architecture"));
    const std::string original_key = prefix + "rope.scaling.original_context_length";
    if (given.rope_scaling) settings.set(prefix + "rope.scaling.type", *given.rope_scaling);
    if (given.rope_base) settings.set(prefix + "rope.freq_base", double{*given.rope_base});
    if (given.yarn_beta_fast)
        settings.set(prefix + "rope.scaling.yarn_beta_fast", double{*given.yarn_beta_fast});
    if (given.yarn_beta_slow)
        settings.set(prefix + "rope.scaling.yarn_beta_slow", double{*given.yarn_beta_slow});
    if (given.original_context) settings.set(original_key, int64_t{*given.original_context});
    if (!given.rope_scale) return;
    const double scale = *given.rope_scale;
    const int64_t trained = settings.integer(prefix + "context_length");
    const int64_t original = settings.integer(original_key, trained);
    settings.set(prefix + "rope.scaling.factor", scale);
    settings.set(original_key, original);
    settings.set(prefix + "context_length", std::max(trained, static_cast<int64_t>(original * scale)));
}

}  // namespace

void SettingOverrides::set_rope_scale(float scale) {
    if (!(scale > 0) || scale > 1024)
        fail_usage("the RoPE scale is {}, but must be above 0 and at most 1024", scale);
    rope_scale = scale;
}

void SettingOverrides::assign(std::string_view list) {
    while (!list.empty()) {
        const std::string_view item = list.substr(0, list.find(','));
        list.remove_prefix(std::min(item.size() + 1, list.size()));
        const size_t equals = item.find('=');
        const auto value =
            equals == std::string_view::npos ? std::nullopt : parse_setting(item.substr(equals + 1));
        if (!value)
            fail_usage(
                "--override-kv has '{}', but takes KEY=TYPE:VALUE, where TYPE is int, float, bool or str",
                item);
        by_key.set(std::string(item.substr(0, equals)), *value);
    }
}

void SettingOverrides::apply(Settings& settings) const {
    if (chat_template) {
        settings.set("tokenizer.chat_template", *chat_template);
        settings.set("tokenizer.chat_template.tool_use", std::string());
    }
    // A folder of an unknown kind has no architecture, and gets a better error when it is placed.
    if (settings.contains("general.architecture")) override_rope(*this, settings);
    for (const auto& [key, value] : by_key.all()) settings.set(key, value);
}

}  // namespace taruca
