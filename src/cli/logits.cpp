#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "runtime/model.h"
#include "tools/text_feeder.h"

namespace taruca {
namespace {

// Takes "1,2,3", and the JSON array that `tokenize` prints.
std::vector<Token> parse_tokens(std::string_view text) {
    constexpr std::string_view separators = "[], \t\r\n";
    std::vector<Token> tokens;
    for (size_t start = 0; (start = text.find_first_not_of(separators, start)) != std::string_view::npos;) {
        const std::string_view word = text.substr(start, text.find_first_of(separators, start) - start);
        const auto [end, error] = std::from_chars(word.begin(), word.end(), tokens.emplace_back());
        if (error != std::errc() || end != word.end()) {
            throw UsageError(
                fmt::format("--tokens holds '{}', but takes ids such as 1,2,3", word.substr(0, 40)));
        }
        start += word.size();
    }
    if (tokens.empty()) throw UsageError("--tokens is empty, but takes ids such as 1,2,3");
    return tokens;
}

void check_tokens(std::span<const Token> tokens, const Placement& placement) {
    for (const Token token : tokens) {
        if (token >= 0 && token < placement.vocabulary_size()) continue;
        fail("--tokens holds {}, but the model's ids are 0 to {}", token, placement.vocabulary_size() - 1);
    }
    if (std::ssize(tokens) > placement.context) {
        fail("--tokens holds {} ids, but the context is {}; raise it with -c", tokens.size(),
             describe_context(placement));
    }
}

// Version 1.0 of NumPy's format: a magic string, the length of a dictionary, and the dictionary, padded so
// that the data starts at a multiple of 64 bytes.
std::string npy_header(size_t rows, int columns) {
    constexpr std::string_view magic("\x93NUMPY\x01\x00", 8);
    constexpr size_t length = 128 - magic.size() - 2;
    const std::string dictionary =
        fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, columns);
    return fmt::format("{}{}{}{:<{}}\n", magic, char{length}, '\0', dictionary, length - 1);
}

void write_logits(Model& model, std::span<const Token> tokens, OutputFile& file) {
    file.write(npy_header(tokens.size(), model.vocabulary_size()));
    for (TextFeeder feeder(model, tokens); !feeder.done();) file.write(std::as_bytes(feeder.step()));
}

}  // namespace

void logits_command(CommandLine& line) {
    std::string name;
    std::string token_text;
    std::string path;
    int chunk = 64;
    line.add_required("MODEL", name, "The model");
    line.add_required("--tokens", token_text, "Token ids, such as 1,2,3; '-' reads them from standard input");
    line.add_required("-o,--output", path, "The .npy file to write: float32 [tokens, vocabulary]");
    line.add("--chunk", chunk, "How many tokens to feed in each step (default: 64)");
    ModelFlags flags(line);
    line.parse();
    ModelOptions options = flags.options();
    if (chunk < 1) throw UsageError(fmt::format("--chunk is {}, but must be at least 1", chunk));
    const std::vector<Token> tokens =
        parse_tokens(token_text == "-" ? normalize_text(read_standard_input()) : token_text);
    options.rows = options.output_rows = static_cast<int>(std::min<size_t>(chunk, tokens.size()));

    Placement placement = place(open_model(name), options);
    require_fit(placement);
    check_tokens(tokens, placement);
    OutputFile file(path);
    Model model(std::move(placement));
    write_logits(model, tokens, file);
    file.commit();
}

}  // namespace taruca
