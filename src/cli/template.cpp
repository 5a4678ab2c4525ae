#include <unistd.h>

#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "text/chat/chat_template.h"

namespace taruca {
namespace {

ChatTemplate open_template(const std::string& name) {
    for (const char* extension : {".jinja", ".jinja2", ".j2"}) {
        if (name.ends_with(extension)) return {read_text_file(name), "", ""};
    }
    return ChatTemplate(open_model(name).settings);
}

}  // namespace

void template_command(CommandLine& line) {
    std::string name;
    std::optional<std::string> bos_text;
    std::optional<std::string> eos_text;
    line.add_required("MODEL", name, "A model, or a template in a file named *.jinja");
    line.add("--bos", bos_text, "The text of bos_token (default: the model's)");
    line.add("--eos", eos_text, "The text of eos_token (default: the model's)");
    line.parse();

    ChatTemplate chat_template = open_template(name);
    if (bos_text) chat_template.set_bos_text(*bos_text);
    if (eos_text) chat_template.set_eos_text(*eos_text);

    if (isatty(STDIN_FILENO) != 0) {
        log_info(
            "{}",
            R"(Type a JSON object such as {"messages": [{"role": "user", "content": "Hi"}]}, then Ctrl-D.)");
    }
    for (const PromptSpan& span : chat_template.render_json(normalize_text(read_standard_input()))) {
        std::fwrite(span.text.data(), 1, span.text.size(), stdout);
    }
}

}  // namespace taruca
