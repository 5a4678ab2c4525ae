#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "formats/settings.h"

namespace taruca {

// The flags that replace a model's own settings: its chat template, its RoPE, or any by its key.
class OverrideFlags {
public:
    explicit OverrideFlags(CommandLine& line);
    OverrideFlags(const OverrideFlags&) = delete;
    OverrideFlags& operator=(const OverrideFlags&) = delete;

    // Call after the parse. Throws for a bad value or file.
    void check();

    void apply(Settings& settings) const;

private:
    void apply_rope(Settings& settings) const;

    std::optional<std::string> template_;
    std::optional<std::string> template_path_;
    std::optional<std::string> scaling_;
    std::optional<float> scale_;
    std::optional<float> frequency_scale_;
    std::optional<float> frequency_base_;
    std::optional<int> original_context_;
    std::vector<std::string> assignments_;
};

}  // namespace taruca
