#include "cli/text_windows.h"

#include <algorithm>

#include "base/error.h"
#include "os/file.h"

namespace taruca {
namespace {

constexpr int default_window = 512;
constexpr int max_output_rows = 128;  // enough to multiply at full speed, and few enough logits to hold

std::optional<Token> added_bos(const Tokenizer& tokenizer) {
    const std::vector<Token> added = tokenizer.encode("");
    return !added.empty() && added[0] == tokenizer.bos() ? tokenizer.bos() : std::nullopt;
}

}  // namespace

TextWindows::TextWindows(CommandLine& line, Source source) {
    const std::string help = "The text, which is read in windows of -c tokens (default: 512)";
    if (source == Source::file) {
        line.add_required("-f,--file", path_.emplace(), help);
    } else {
        line.add("-f,--file", path_, help + ". With none, the model writes one");
    }
    line.add("--windows,--chunks", max_windows_, "Read at most this many windows (default: all)");
}

ModelOptions TextWindows::fit(ModelOptions options) {
    const int window = options.context.value_or(default_window);
    if (window < min_window) {
        fail_usage("-c is {}, but must be at least {}", window, min_window);
    }
    if (max_windows_ && *max_windows_ < 1) {
        fail_usage("--windows is {}, but must be at least 1", *max_windows_);
    }
    options.context = window;
    options.rows = std::min(options.rows, window);
    options.output_rows = std::min(max_output_rows, window / 2);
    if (path_) text_ = read_text_file(*path_);
    return options;
}

Windows TextWindows::read(const Tokenizer& tokenizer, const Placement& placement) {
    if (path_) tokens_ = tokenizer.encode(text_, {.parse_special = false});
    const int length = placement.context;
    if (std::ssize(tokens_) < length) {
        fail("{} has {} tokens, but a window takes {}; use a longer text, or a shorter window (-c)",
             path_.value_or("the text"), tokens_.size(), length);
    }
    if (const Token largest = std::ranges::max(tokens_); largest >= placement.vocabulary_size()) {
        fail("the tokenizer gave token {}, but the model's ids are 0 to {}; give the model its own tokenizer",
             largest, placement.vocabulary_size() - 1);
    }
    int64_t count = std::ssize(tokens_) / length;
    if (max_windows_) count = std::min<int64_t>(count, *max_windows_);
    return {std::span(tokens_).first(count * length), length, added_bos(tokenizer)};
}

}  // namespace taruca
