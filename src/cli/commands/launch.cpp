#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/json.h"
#include "base/log.h"
#include "cli/agents.h"
#include "cli/commands.h"
#include "hub/http.h"
#include "llm/reply.h"
#include "os/file.h"
#include "os/private_files.h"
#include "os/program.h"
#include "os/scratch_folder.h"
#include "os/system.h"

namespace taruca {
namespace {

constexpr std::string_view usual_url = "http://127.0.0.1:8080";
constexpr int min_agent_context = 32'768;

struct Launch {
    std::string agent;
    std::string model;
    std::string url;
    std::vector<std::string> server_options;
    std::vector<std::string> agent_arguments;
};

Launch read_launch(CommandLine& line) {
    Launch launch;
    const std::vector<std::string> words = std::exchange(line.arguments(), {});
    const auto end = std::ranges::find(words, "--");
    if (end != words.end()) launch.agent_arguments.assign(end + 1, words.end());
    for (auto word = words.begin(); word != end; ++word) {
        const bool is_ours = *word == "--help" || *word == "-h" || *word == "--url" ||
                             word->starts_with("--url=") ||
                             (!word->starts_with('-') && launch.server_options.empty());
        (is_ours ? line.arguments() : launch.server_options).push_back(*word);
        if (*word == "--url" && word + 1 != end) line.arguments().push_back(*++word);
    }
    line.add_required("AGENT", launch.agent,
                      "claude, codex, aider or opencode; its own arguments go after --");
    line.add("MODEL", launch.model,
             "The model (default: the running server's); options of 'serve' may follow it");
    line.add("--url", launch.url,
             fmt::format("A running server (default: {}, if it has the model)", usual_url));
    line.parse();
    if (!launch.server_options.empty() && (launch.model.empty() || !launch.url.empty())) {
        fail_usage(
            "{} would go to a new server, which needs MODEL before it and no --url; the agent's own "
            "arguments go after --",
            launch.server_options.front());
    }
    return launch;
}

// With no name, the first that can chat.
ServedModel find_served(std::string url, const std::string& name) {
    while (url.ends_with('/') || url.ends_with("/v1")) url.resize(url.rfind('/'));
    const std::string key(environment_variable("TARUCA_API_KEY"));
    const std::string certificates(environment_variable("SSL_CERT_FILE"));
    hub::HttpClient client(
        {.endpoint = url, .token = key, .certificate_file = certificates, .stall_seconds = 30}, 1);
    const std::string query = name.empty() ? "" : "?model=" + hub::escape_path(name);
    const auto get = [&](const std::string& path) {
        return parse_ordered_json(client.get_page(url + path).body, url);
    };
    try {
        // A server with one model answers to any name, so only its list tells whether it has this one.
        const OrderedJson list = get("/v1/models");
        const auto is_named = [&](const OrderedJson& entry) {
            return entry.at("id") == name ||
                   std::ranges::count(entry.value("aliases", std::vector<std::string>()), name) > 0;
        };
        if (!name.empty() && std::ranges::none_of(list.at("data"), is_named))
            fail("the server at {} has no model '{}'", url, name);
        const OrderedJson properties = get("/props" + query);
        if (properties.value("role", "") == "router") fail("the server at {} has no model loaded", url);
        return {url, key, properties.at("model_alias").get<std::string>(),
                properties.at("default_generation_settings").at("n_ctx").get<int>(),
                properties.at("modalities").at("vision").get<bool>()};
    } catch (const OrderedJson::exception&) {
        fail("what answers at {} is not a Taruca server", url);
    }
}

// Shows the server's log until it is ready, and returns its address.
std::string wait_for_server(Program& server, const std::filesystem::path& log) {
    constexpr std::string_view sign = "ready at ";
    for (size_t shown = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
        const bool has_ended = server.exit_status().has_value();
        std::string text = InputFile(log).part(shown, 1 << 20);
        text.resize(text.rfind('\n') + 1);
        shown += text.size();
        for (const std::string_view entry : split(text, "\n")) {
            if (contains(entry, sign)) return std::string(entry.substr(entry.find(sign) + sign.size()));
            log_info("{}", entry);
        }
        if (has_ended) fail("the server did not start");
    }
}

// A proxy's loopback address is not ours. Programs differ in which spelling they read.
void bypass_proxies() {
    std::string hosts(environment_variable("no_proxy"));
    if (hosts.empty()) hosts = environment_variable("NO_PROXY");
    if (hosts != "*") hosts += hosts.empty() ? "127.0.0.1,localhost" : ",127.0.0.1,localhost";
    for (const char* name : {"no_proxy", "NO_PROXY"}) set_environment_variable(name, hosts);
}

int run_agent(const Launch& launch, const Agent& agent, const std::filesystem::path& program) {
    bypass_proxies();
    if (environment_variable("TARUCA_API_KEY").empty())
        set_environment_variable("TARUCA_API_KEY", random_id(""));
    const ScratchFolder folder(std::filesystem::temp_directory_path());
    make_private_folder(folder.path());

    std::optional<ServedModel> model;
    try {
        if (launch.server_options.empty())
            model = find_served(launch.url.empty() ? std::string(usual_url) : launch.url, launch.model);
    } catch (const Error& error) {
        if (!launch.url.empty()) throw;
        if (launch.model.empty()) fail("{}; name a MODEL", error.what());
    }
    std::optional<Program> server;
    if (!model) {
        // A certificate that is meant for the user's usual server would not pass on loopback.
        for (const char* name : {"LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE"})
            set_environment_variable(name, "");
        std::vector<std::string> arguments = {"serve", launch.model, "--port", "0"};
        arguments.insert(arguments.end(), launch.server_options.begin(), launch.server_options.end());
        const std::filesystem::path log = folder.path() / "server.log";
        model = find_served(wait_for_server(server.emplace(this_program(), arguments, log), log), "");
        log_info("the server's log goes on in {}", log.string());
    }
    log_info("running {} with {} at {}", agent.name, model->id, model->url);
    if (model->context < min_agent_context)
        log_warning("the context is {} tokens, and an agent's own prompt may fill that; see -c",
                    model->context);

    AgentSetup setup = agent.set_up(*model, folder.path());
    for (const auto& [name, value] : setup.variables) set_environment_variable(name, value);
    setup.arguments.insert(setup.arguments.end(), launch.agent_arguments.begin(),
                           launch.agent_arguments.end());
    const int status = Program(program, setup.arguments).wait();
    if (server && server->exit_status())
        log_warning("the server ended early, with status {}", *server->exit_status());
    return status;
}

}  // namespace

void launch_command(CommandLine& line) {
    const Launch launch = read_launch(line);
    const auto agent = std::ranges::find(agents(), launch.agent, &Agent::name);
    if (agent == agents().end())
        fail_usage("AGENT is '{}', but must be claude, codex, aider or opencode", launch.agent);
    const std::optional<std::filesystem::path> program = find_program(agent->name);
    if (!program) fail("there is no '{}' on the PATH; install {}", agent->name, agent->package);
    if (const int status = run_agent(launch, *agent, *program); status != 0) std::exit(status);
}

}  // namespace taruca
