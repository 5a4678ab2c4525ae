#include <cstdio>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/log.h"
#include "base/suggestion.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "llm/device_list.h"
#include "os/startup.h"

namespace taruca {
namespace {

struct Command {
    const char* name;
    void (*run)(CommandLine&);
    const char* summary;
};

const std::initializer_list<Command> commands = {
    {"run", run_command, "Chat with a model, or answer one prompt"},
    {"serve", serve_command, "Serve models over HTTP, with a chat page"},
    {"launch", launch_command, "Run a coding agent with a model"},
    {"ps", ps_command, "Show the models that a server has loaded"},
    {"embed", embed_command, "Turn each line into a vector, or score it against a query"},
    {"transcribe", transcribe_command, "Turn speech into text or subtitles"},
    {"bench", bench_command, "Measure a model's speed"},
    {"logits", logits_command, "Write the logits of every position to a NumPy file"},
    {"perplexity", perplexity_command, "Score a text, or compare two models' predictions of it"},
    {"inspect", inspect_command, "Show a model's settings and tensors, and the memory that it needs"},
    {"convert", convert_command, "Write a Hugging Face folder or a PEFT adapter as GGUF"},
    {"quantize", quantize_command, "Write a smaller GGUF file of a model"},
    {"imatrix", imatrix_command, "Gather calibration data for quantizing"},
    {"template", template_command, "Render a chat template, given its variables as JSON"},
    {"tokenize", tokenize_command, "Turn standard input into token ids"},
    {"pull", pull_command, "Download a model from the Hugging Face hub"},
    {"list", list_command, "List the downloaded models and quantized copies; also 'ls'"},
    {"show", show_command, "Say what a model is, or give its template, parameters or licence"},
    {"rm", rm_command, "Remove a downloaded model or a quantized copy"},
    {"ops", ops_command, "List or check the operations and formats of a device"},
};

void print_help(std::FILE* stream) {
    fmt::print(stream, "Taruca runs language models.\n\nUsage: taruca COMMAND [ARGUMENTS]\n\n");
    for (const Command& command : commands) fmt::print(stream, "  {:<12}{}\n", command.name, command.summary);
    fmt::print(stream,
               "\nMODEL is a GGUF file, a Hugging Face folder, a hub name (owner/repo[:quant]) or a model of "
               "Ollama's.\nA downloaded model needs no owner, and may be named in any case.\n"
               "'taruca COMMAND --help' lists a command's options.\n");
}

void dispatch(std::string_view name, std::vector<std::string> arguments) {
    if (name == "help" && !arguments.empty()) return dispatch(arguments.front(), {"--help"});
    if (name == "--help" || name == "-h" || name == "help") return print_help(stdout);
    if (name == "--version" || name == "-v") return fmt::print("taruca {}\n", TARUCA_VERSION);
    if (name == "--list-devices") return fmt::print("{}", describe_devices());
    if (name == "ls") name = "list";
    std::vector<std::string> names;
    for (const Command& command : commands) {
        names.emplace_back(command.name);
        if (name != command.name) continue;
        CommandLine line(command.name, command.summary, std::move(arguments));
        return command.run(line);
    }
    fail_usage("there is no command '{}'; {}", name, suggestion(name, names, "see 'taruca --help'"));
}

int run_program(std::span<char*> arguments) {
    try {
        if (arguments.size() < 2) {
            print_help(stderr);
            return 2;
        }
        dispatch(arguments[1], {arguments.begin() + 2, arguments.end()});
        if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
        return 0;
    } catch (const HelpWanted& help) {
        fmt::print("{}", help.text);
        return 0;
    } catch (const FollowedRankZero&) {
        return 0;
    } catch (const std::exception&) {
        const Error error = current_error();
        log_line("error: ", error.what());
        return error.kind == ErrorKind::usage ? 2 : 1;
    }
}

}  // namespace
}  // namespace taruca

int main(int count, char** arguments) {
    return taruca::run_main(count, arguments, taruca::run_program);
}
