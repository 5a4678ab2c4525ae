#pragma once

#include <string>
#include <vector>

namespace taruca {

// Control tokens are recognised only in a template's own text, so a message cannot forge a turn.
enum class Origin { template_text, message };

struct PromptSpan {
    std::string text;
    Origin origin;

    bool operator==(const PromptSpan&) const = default;
};

using Prompt = std::vector<PromptSpan>;

inline std::string prompt_text(const Prompt& prompt) {
    std::string text;
    for (const PromptSpan& span : prompt) text += span.text;
    return text;
}

}  // namespace taruca
