#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "llm/open_model.h"
#include "os/file.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {

void tokenize_command(CommandLine& line) {
    std::string model;
    bool no_add_special = false;
    bool no_parse_special = false;
    line.add_required("MODEL", model, "The model, or a file with only its vocabulary");
    line.add("--no-add-special", no_add_special, "Do not add the BOS and EOS tokens that the model asks for");
    line.add("--no-parse-special", no_parse_special, "Treat the text of control tokens as plain text");
    LlmOptions options;
    add_options(line, options, {OptionGroup::settings});
    parse_with_foreign_flags(line);

    Settings settings = open_vocabulary(model);
    options.settings.apply(settings);
    const Tokenizer tokenizer(settings);
    const std::vector<Token> tokens = tokenizer.encode(
        read_standard_input(), {.add_special = !no_add_special, .parse_special = !no_parse_special});
    fmt::print("[{}]\n", fmt::join(tokens, ", "));
}

}  // namespace taruca
