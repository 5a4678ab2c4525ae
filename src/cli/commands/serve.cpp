#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/serve_translation.h"
#include "cli/served_models.h"
#include "os/file.h"
#include "os/sockets.h"
#include "os/system.h"
#include "server/server.h"

namespace taruca {
namespace {

constexpr int default_idle_seconds = 600;
constexpr int max_wait = 1'000'000;  // seconds

// Without the space around them, and without empty ones.
void append_split(std::vector<std::string>& items, std::string_view text, char separator) {
    while (!text.empty()) {
        const std::string_view item = text.substr(0, text.find(separator));
        text.remove_prefix(std::min(item.size() + 1, text.size()));
        const size_t first = item.find_first_not_of(" \t");
        if (first != std::string_view::npos)
            items.emplace_back(item.substr(first, item.find_last_not_of(" \t") + 1 - first));
    }
}

// An empty key, as from a shell variable that is not set, must not leave the server open.
void add_keys(std::vector<std::string>& keys, std::string_view list, std::string_view origin) {
    const size_t before = keys.size();
    append_split(keys, list, ',');
    if (keys.size() == before) fail_usage("{} is empty; give a key, or drop it", origin);
}

// Where the server listens, whom it admits and how long it waits.
void add_server_options(CommandLine& line, ServerOptions& to) {
    using enum Arity;
    using Value = const FlagValue&;
    line.add("--host", to.http.host,
             "The address to listen on, or a Unix socket, PATH.sock (default: 127.0.0.1)");
    line.add("--port", one, "The port, or 0 for any (default: 8080)",
             [&](Value value) { to.http.port = value.integer(0, 65535); });
    line.add("--ssl-key-file", to.http.key_file, "Speak only TLS, with the private key in this PEM file");
    line.add("--ssl-cert-file", to.http.certificate_file, "Its certificate, and then any intermediate ones");
    line.add("--api-key", many, "A key that requests must bring; repeatable (or set TARUCA_API_KEY)",
             [&](Value value) { add_keys(to.access.keys, value.text, value.flag); });
    line.add("--api-key-file", one, "A file with a key on each line", [&](Value value) {
        std::vector<std::string> lines;
        append_split(lines, read_text_file(value.text), '\n');
        std::erase_if(lines, [](const std::string& text) { return text.starts_with('#'); });
        if (lines.empty()) fail("{} holds no key; write one on each line", value.text);
        to.access.keys.insert(to.access.keys.end(), lines.begin(), lines.end());
    });
    line.add("--allow-host", many, "Another name for this server, or *; repeatable",
             [&](Value value) { append_split(to.access.hosts, value.text, ','); });
    line.add("--allow-origin", many, "A site whose pages may call this server, or *; repeatable",
             [&](Value value) { append_split(to.access.origins, value.text, ','); });
    line.add("--no-webui,--no-ui", none, "Do not serve the chat page", [&](Value) { to.web_page = false; });
    line.add("--path", one, "Serve this folder's files in place of the chat page",
             [&](Value value) { to.web_folder = value.text; });
    line.add("--api-prefix", one, "Put this before every path, such as /llm", [&](Value value) {
        if (!value.text.empty() && !value.text.starts_with('/')) value.wrong("a path, such as /llm");
        to.http.prefix = value.text.substr(0, value.text.find_last_not_of('/') + 1);
    });
    line.add("--body-limit", one, "The largest request (default: 64M)",
             [&](Value value) { to.http.body_limit = std::min(value.size(), uint64_t{1} << 40); });
    line.add("--max-waiting", one, "Requests that may wait (default: 1024)",
             [&](Value value) { to.pool.service.max_waiting = value.integer(0, 1'000'000); });
    line.add("--timeout", one, "Seconds before a stalled client is dropped (default: 60)",
             [&](Value value) { to.http.timeout_seconds = value.integer(1, max_wait); });
    line.add("--sse-ping-interval", one, "Seconds of silence before a keep-alive event (default: 10)",
             [&](Value value) { to.http.keep_alive_seconds = value.count(max_wait, -1).value_or(max_wait); });
    line.add("--drain-timeout", one, "Seconds that SIGTERM waits for requests (default: 60)",
             [&](Value value) { to.drain_seconds = value.integer(0, max_wait); });
    line.add("--models-max", one, "The most models loaded at once (default: what fits)",
             [&](Value value) { to.pool.max_loaded = value.count(1024, 0); });
    line.add("--no-models-autoload", none, "Load a model only when /models/load asks",
             [&](Value) { to.loads_on_demand = false; });
}

struct ModelChoice {
    std::vector<std::string> models;
    std::vector<std::string> aliases;
    std::optional<std::string> folder;
    std::optional<std::string> presets_file;

    bool discovers() const { return models.empty() || folder || presets_file; }
    bool has_several() const { return discovers() || models.size() > 1; }
};

void add_model_choice(CommandLine& line, ModelChoice& to) {
    line.add("MODEL", to.models,
             "Files, folders or names; all but the first load on demand (default: all that are downloaded)");
    line.add("-a,--alias", to.aliases, "A model's name in requests; one for each model");
    line.add("--models-dir", to.folder, "Serve the models in this folder, and all that are downloaded");
    line.add("--models-preset", to.presets_file, "An INI file with options for each model");
}

void choose_from_environment(ModelChoice& choice) {
    const auto variable = [](const char* name) { return std::string(environment_variable(name)); };
    std::string model = variable("LLAMA_ARG_HF_REPO");
    if (!model.empty() && !variable("LLAMA_ARG_HF_FILE").empty())
        model += ":" + variable("LLAMA_ARG_HF_FILE");
    if (model.empty()) model = variable("LLAMA_ARG_MODEL");
    if (choice.models.empty() && !model.empty()) choice.models = {model};
    if (choice.models.size() == 1 && choice.aliases.empty()) choice.aliases = {variable("LLAMA_ARG_ALIAS")};
}

// What a preset may set for one model.
struct ModelSettings {
    LlmOptions options;
    std::optional<int> idle_seconds;  // -1 for never
};

void add_model_settings(CommandLine& line, ModelSettings& to) {
    line.add("--idle-unload", Arity::one,
             "Seconds before an idle model unloads; -1 never (default: 600, if there are several)",
             [&](const FlagValue& value) { to.idle_seconds = value.count(max_wait, -1).value_or(-1); });
    line.add("--system", Arity::one, "The system message for chats that have none",
             [&](const FlagValue& value) {
                 require_utf8(value.text, value.flag);
                 to.options.preamble.system = value.text;
             });
    line.add("--spm-infill", to.options.suffix_first,
             "To fill a gap, give the model the suffix before the prefix");
    add_all_options(line, to.options);
}

// As in llama-server, a preset outranks the environment's flags, and the command line's outrank both.
ModelSettings settings_of(const Preset& preset, const std::vector<std::string>& inherited,
                          const std::vector<std::string>& given) {
    CommandLine line("serve", "", preset.flags);
    ModelChoice choice;
    ServerOptions server;
    add_model_choice(line, choice);
    add_server_options(line, server);
    line.mute();
    ModelSettings settings;
    add_model_settings(line, settings);
    try {
        translate_llama_server_flags(line);  // only to log what is dropped of the preset's own
        std::vector<std::string>& all = line.arguments() = inherited;
        all.insert(all.end(), preset.flags.begin(), preset.flags.end());
        all.insert(all.end(), given.begin(), given.end());
        translate_llama_server_flags(line, false);
        line.parse();
    } catch (const Error& error) {
        throw error.within(fmt::format("the preset [{}]", preset.name));
    }
    return settings;
}

ServedPreset served_preset(Preset preset, ModelSettings settings, const ModelChoice& choice,
                           const PoolOptions& pool, const std::shared_ptr<Cluster>& ranks) {
    ModelOptions& model = settings.options.model;
    model.shared = true;
    model.cluster = ranks;
    if (choice.has_several()) {
        settings.options.max_context = std::exchange(model.context, std::nullopt);
        // They divide the prompt cache that one would have, so that it is seldom what makes another unload.
        const int64_t at_once = std::min<int64_t>(std::max<int64_t>(std::ssize(choice.models), 2),
                                                  pool.max_loaded.value_or(1024));
        if (!model.cache_memory && at_once > 1)
            model.cache_memory = std::min(uint64_t{8} << 30, pool.memory / 4) / at_once;
    }
    const int idle = settings.idle_seconds.value_or(choice.has_several() ? default_idle_seconds : -1);
    return {std::move(preset), std::make_shared<const LlmOptions>(std::move(settings.options)),
            idle < 0 ? std::nullopt : std::optional<double>(idle)};
}

void warn_of_idle_presets(const std::vector<ServedPreset>& presets, const PoolOptions& pool) {
    std::vector<ModelEntry> entries = pool.discover();
    entries.insert(entries.end(), pool.named.begin(), pool.named.end());
    for (const ServedPreset& served : std::span(presets).subspan(1)) {
        if (std::ranges::count(entries, served.options, &ModelEntry::options) > 0) continue;
        log_warning("the preset [{}] has no model on this machine; check its 'model', or use 'taruca pull'",
                    served.preset.name);
    }
}

}  // namespace

void serve_command(CommandLine& line) {
    survive_broken_pipes();  // the log's reader may go away
    ModelChoice choice;
    ServerOptions server;
    ModelSettings settings;
    add_model_choice(line, choice);
    add_server_options(line, server);
    add_model_settings(line, settings);
    const std::vector<std::string> given = line.arguments();
    const std::vector<std::string> inherited = flags_from_environment(line);
    line.arguments().insert(line.arguments().begin(), inherited.begin(), inherited.end());
    translate_llama_server_flags(line);
    line.parse();

    // All that can be wrong with the command line shows before a model is fetched.
    choose_from_environment(choice);
    if (server.http.key_file.empty() != server.http.certificate_file.empty())
        fail_usage("TLS needs both --ssl-key-file and --ssl-cert-file");
    server.access.hosts.push_back(server.http.host);
    for (const char* name : {"TARUCA_API_KEY", "LLAMA_API_KEY"}) {
        const char* list = std::getenv(name);
        if (server.access.keys.empty() && list != nullptr) add_keys(server.access.keys, list, name);
    }
    const auto ranks = join_ranks(line, settings.options);
    // The other ranks know only the command line.
    if (ranks && choice.presets_file) fail_usage("--models-preset cannot be used under mpirun");

    PoolOptions& pool = server.pool;
    pool.memory = settings.options.model.memory.value_or(default_budget());
    std::vector<ServedPreset> presets;
    for (const Preset& preset :
         choice.presets_file ? read_presets(*choice.presets_file, line) : std::vector<Preset>{{"*"}}) {
        presets.push_back(
            served_preset(preset, preset.flags.empty() ? settings : settings_of(preset, inherited, given),
                          choice, pool, ranks));
    }
    pool.named = named_models(choice.models, choice.aliases, presets);
    if (choice.discovers()) pool.discover = [&] { return discover_models(choice.folder, presets); };
    if (choice.presets_file) warn_of_idle_presets(presets, pool);
    serve(server);
}

}  // namespace taruca
