#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "llm/open_model.h"
#include "os/file.h"
#include "os/system.h"
#include "text/chat/chat_template.h"

namespace taruca {
namespace {

ChatTemplate open_template(const std::string& name) {
    const std::string extension = lower_case(std::filesystem::path(name).extension().string());
    if (extension != ".jinja" && extension != ".jinja2" && extension != ".j2") {
        return ChatTemplate(open_vocabulary(name));
    }
    const std::string source = read_text_file(name);
    if (source.empty()) fail("{} is empty; expected a Jinja template", name);
    return {source, "", ""};
}

}  // namespace

void template_command(CommandLine& line) {
    std::string name;
    std::optional<std::string> bos_text;
    std::optional<std::string> eos_text;
    line.add_required("MODEL", name, "A model, or a template in a file named *.jinja");
    line.add("--bos", bos_text, "The text of bos_token (default: the model's)");
    line.add("--eos", eos_text, "The text of eos_token (default: the model's)");
    parse_with_foreign_flags(line);

    ChatTemplate chat_template = open_template(name);
    if (bos_text) chat_template.set_bos_text(*bos_text);
    if (eos_text) chat_template.set_eos_text(*eos_text);

    if (is_terminal(stdin)) {
        log_info(
            "{}",
            R"(Type a JSON object such as {"messages": [{"role": "user", "content": "Hi"}]}, then Ctrl-D.)");
    }
    for (const PromptSpan& span : chat_template.render_json(read_input_text())) {
        std::fwrite(span.text.data(), 1, span.text.size(), stdout);
    }
}

}  // namespace taruca
