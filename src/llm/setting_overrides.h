#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/settings.h"

namespace taruca {

// What replaces a model's own settings: its chat template, its RoPE, or any by its key.
struct SettingOverrides {
    std::optional<std::string> chat_template;
    std::optional<std::string> rope_scaling;
    std::optional<float> rope_scale;
    std::optional<float> yarn_beta_fast;
    std::optional<float> yarn_beta_slow;
    std::optional<float> rope_base;
    std::optional<int> original_context;
    Settings by_key;

    // These throw a usage error for a bad value.
    void set_rope_scale(float scale);
    void assign(std::string_view list);  // KEY=TYPE:VALUE, or several with commas between

    void apply(Settings& settings) const;
};

}  // namespace taruca
