#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flags/command_line.h"
#include "text/tokenizer/tokenizer.h"
#include "tools/perplexity.h"

namespace taruca {

// -f and --windows: a text that `perplexity` and `imatrix` read in windows of -c tokens.
class TextWindows {
public:
    enum class Source { file, file_or_model };

    TextWindows() = default;  // for a text that a model will write
    explicit TextWindows(CommandLine& line, Source source = Source::file);
    TextWindows(const TextWindows&) = delete;
    TextWindows& operator=(const TextWindows&) = delete;

    // Call after the parse. Reads the file, and returns the options with room for one window.
    ModelOptions fit(ModelOptions options);

    // In place of a file.
    void use(std::vector<Token> tokens) { tokens_ = std::move(tokens); }

    // The result is valid as long as this object.
    Windows read(const Tokenizer& tokenizer, const Placement& placement);

    const std::optional<std::string>& path() const { return path_; }
    std::optional<int> max_windows() const { return max_windows_; }
    uint64_t bytes_of(int64_t tokens) const { return text_.size() * tokens / tokens_.size(); }  // on average

private:
    std::optional<std::string> path_;
    std::optional<int> max_windows_;
    std::string text_;
    std::vector<Token> tokens_;
};

}  // namespace taruca
