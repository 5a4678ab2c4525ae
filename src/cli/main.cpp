#include <cstdio>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/ranks.h"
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
    {"list", list_command, "List the downloaded models"},
    {"rm", rm_command, "Remove a downloaded model"},
    {"ops", ops_command, "List or check the operations and formats of a device"},
};

void print_help(std::FILE* stream) {
    fmt::print(stream, "Taruca runs language models.\n\nUsage: taruca COMMAND [ARGUMENTS]\n\n");
    for (const Command& command : commands) fmt::print(stream, "  {:<12}{}\n", command.name, command.summary);
    fmt::print(stream,
               "\nMODEL is a GGUF file, a Hugging Face folder, a hub name (owner/repo[:quant]) or a model of "
               "Ollama's.\n"
               "'taruca COMMAND --help' lists a command's options.\n");
}

void dispatch(std::string_view name, std::span<char*> arguments) {
    if (name == "--help" || name == "-h" || name == "help") return print_help(stdout);
    if (name == "--version") return fmt::print("taruca {}\n", TARUCA_VERSION);
    for (const Command& command : commands) {
        if (name != command.name) continue;
        CommandLine line(command.name, command.summary, {arguments.begin(), arguments.end()});
        return command.run(line);
    }
    fail_usage("there is no command '{}'; see 'taruca --help'", name);
}

int run_program(std::span<char*> arguments) {
    try {
        if (arguments.size() < 2) {
            print_help(stderr);
            return 2;
        }
        dispatch(arguments[1], arguments.subspan(2));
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
