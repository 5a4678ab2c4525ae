#include "cli/terminal/draft_log.h"

#include <fmt/ranges.h>

#include <cmath>

namespace taruca {

DraftWatcher DraftLog::watcher() {
    return [this](std::span<const Token> text, int drafted, std::span<const float> logits) {
        std::string numbers;
        for (const float logit : logits)
            numbers += std::isfinite(logit) ? fmt::format("{},", logit) : "null,";
        numbers.pop_back();
        file_.write(fmt::format("{{\"tokens\":[{}],\"drafted\":{},\"logits\":[{}]}}\n", fmt::join(text, ","),
                                drafted, numbers));
    };
}

}  // namespace taruca
