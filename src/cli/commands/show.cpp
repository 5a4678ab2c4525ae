#include "base/log.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/model_facts.h"
#include "cli/parameters.h"
#include "cli/terminal/terminal.h"
#include "llm/ollama_model.h"
#include "llm/open_model.h"
#include "os/scratch_folder.h"

namespace taruca {
namespace {

std::string own_parameters(const Settings& settings, const LlmOptions& options) {
    ReplyOptions reply{options.request};
    Request& request = reply.request;
    request.sampling = recommended_sampling(settings);
    for (const auto& change : options.sampling) change(request.sampling);
    request.sampling.seed = options.seed.value_or(-1);
    if (request.stop_strings.empty()) request.stop_strings = recommended_stop_strings(settings);
    return describe_parameters(reply, options.max_context);
}

}  // namespace

void show_command(CommandLine& line) {
    std::string name;
    bool parameters = false;
    bool system = false;
    bool chat_template = false;
    bool licence = false;
    line.add_required("MODEL", name,
                      "The model; of one that is not downloaded, only the headers are fetched");
    line.add("--parameters", parameters, "Only its defaults for sampling");
    line.add("--system", system, "Only its system message, which a model of Ollama's may have");
    line.add("--template", chat_template, "Only its chat template");
    line.add("--license", licence, "Only its licence");
    parse_with_foreign_flags(line);
    if (int{parameters} + int{system} + int{chat_template} + int{licence} > 1)
        fail_usage("give only one of --parameters, --system, --template and --license");

    std::error_code unless_needed;
    const ScratchFolder scratch(std::filesystem::temp_directory_path(unless_needed));
    Checkpoint checkpoint = open_outline(name, scratch.path());
    Settings& settings = checkpoint.settings;
    adopt_ollama_template(name, settings);
    if (licence) return write_output(licence_of(name, settings));
    if (chat_template) return write_output(template_of(name, settings));
    if (!parameters && !system) return write_output(describe_model(name, checkpoint));

    LlmOptions options;
    adopt_ollama_options(name, options);
    if (parameters) return write_output(own_parameters(settings, options));
    if (!options.preamble.system) fail("{} has no system message, besides any in its template", name);
    write_output(*options.preamble.system + "\n");
}

}  // namespace taruca
