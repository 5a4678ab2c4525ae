#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace taruca {

// A normalizer or a pre-tokenizer: steps that each rewrite or split the pieces that the last one gave.
// docs/tokenizers.md lists them.
class Steps {
public:
    using Sink = std::function<void(std::string_view)>;

    explicit Steps(std::span<const std::string> descriptions);

    // Gives `sink` the pieces in order, none of them empty. `is_first` says that nothing comes before `text`.
    void run(std::string_view text, bool is_first, const Sink& sink) const {
        run_from(0, text, is_first, sink);
    }

    // The pieces, joined.
    std::string rewrite(std::string_view text) const;

private:
    // In the order of the names in steps.cpp. Those from `isolate` on take a pattern.
    enum class Verb {
        nfc,
        nfd,
        nfkc,
        nfkd,
        mark_spaces,
        spell_bytes,
        prepend,
        ensure_prefix,
        ensure_first_prefix,
        isolate,
        remove,
        keep,
        join_previous,
        join_next,
        join_runs,
    };

    struct Step {
        Verb verb;
        std::string argument;
        std::optional<Pattern> pattern;
    };

    void run_from(size_t index, std::string_view text, bool is_first, const Sink& sink) const;
    static void split(const Step& step, std::string_view text, const Sink& sink);

    std::vector<Step> steps_;
};

}  // namespace taruca
