#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/machine.h"
#include "base/system.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "cli/model_options.h"
#include "cli/sampling_flags.h"
#include "cli/serve_overrides.h"
#include "cli/serve_translation.h"
#include "server/server.h"

namespace taruca {
namespace {

constexpr int default_idle_seconds = 600;
constexpr int longest_wait = 1'000'000;  // seconds

int within(std::string_view flag, int value, int least, int most) {
    if (value >= least && value <= most) return value;
    throw UsageError(fmt::format("{} is {}, but must be from {} to {}", flag, value, least, most));
}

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

std::vector<std::string> split_commas(const std::vector<std::string>& lists) {
    std::vector<std::string> items;
    for (const std::string& list : lists) append_split(items, list, ',');
    return items;
}

// Where the server listens, whom it admits and how long it waits.
class ServerFlags {
public:
    explicit ServerFlags(CommandLine& line) {
        line.add("--host", options_.http.host, "The address to listen on (default: 127.0.0.1)");
        line.add("--port", options_.http.port, "The port, or 0 for any (default: 8080)");
        line.add("--api-key", keys_, "A key that requests must bring; repeatable (or set TARUCA_API_KEY)");
        line.add("--api-key-file", key_file_, "A file with a key on each line");
        line.add("--allow-host", hosts_, "Another name for this server, or *; repeatable");
        line.add("--allow-origin", origins_, "A site whose pages may call this server, or *; repeatable");
        line.add("--no-webui,--no-ui", no_page_, "Do not serve the chat page");
        line.add("--body-limit", body_limit_, "The largest request (default: 64M)");
        line.add("--max-waiting", options_.pool.service.most_waiting,
                 "Requests that may wait (default: 1024)");
        line.add("--timeout", timeout_, "Seconds before a stalled client is dropped (default: 60)");
        line.add("--sse-ping-interval", ping_, "Seconds of silence before a keep-alive event (default: 10)");
        line.add("--drain-timeout", drain_, "Seconds that SIGTERM waits for requests (default: 60)");
        line.add("--models-max", most_loaded_, "The most models loaded at once (default: what fits)");
        line.add("--idle-unload", idle_,
                 "Seconds before an idle model unloads; -1 never (default: 600, if there are several)");
    }

    ServerOptions options(size_t models) const {
        ServerOptions options = options_;
        within("--port", options.http.port, 0, 65535);
        within("--max-waiting", options.pool.service.most_waiting, 0, 1'000'000);
        options.http.body_limit = body_limit();
        options.http.timeout_seconds = within("--timeout", timeout_, 1, longest_wait);
        options.http.keep_alive_seconds =
            ping_ == -1 ? longest_wait : within("--sse-ping-interval", ping_, 1, longest_wait);
        options.drain_seconds = within("--drain-timeout", drain_, 0, longest_wait);
        options.web_page = !no_page_;
        options.access = {keys(), split_commas(hosts_), split_commas(origins_)};
        options.access.hosts.push_back(options.http.host);
        if (most_loaded_ != 0) options.pool.most_loaded = within("--models-max", most_loaded_, 1, 1024);
        const int idle = idle_.value_or(models > 1 ? default_idle_seconds : -1);
        if (idle != -1) options.pool.idle_seconds = within("--idle-unload", idle, 1, longest_wait);
        return options;
    }

private:
    uint64_t body_limit() const {
        try {
            return std::min<uint64_t>(parse_size(body_limit_), uint64_t{1} << 40);
        } catch (const Error& error) {
            throw UsageError(fmt::format("--body-limit: {}", error.what()));
        }
    }

    // An empty key, as from a variable that is not set, must not leave the server open.
    std::vector<std::string> keys() const {
        std::vector<std::string> keys = split_commas(keys_);
        if (keys.empty() && !keys_.empty())
            throw UsageError("--api-key is empty; give a key, or drop the flag");
        if (key_file_) {
            std::vector<std::string> lines;
            append_split(lines, read_text_file(*key_file_), '\n');
            std::erase_if(lines, [](const std::string& line) { return line.starts_with('#'); });
            if (lines.empty()) fail("{} holds no key; write one on each line", *key_file_);
            keys.insert(keys.end(), lines.begin(), lines.end());
        }
        for (const char* name : {"TARUCA_API_KEY", "LLAMA_API_KEY"}) {
            if (keys.empty()) append_split(keys, environment_variable(name), ',');
        }
        return keys;
    }

    ServerOptions options_;
    std::vector<std::string> keys_;
    std::optional<std::string> key_file_;
    std::vector<std::string> hosts_;
    std::vector<std::string> origins_;
    bool no_page_ = false;
    std::string body_limit_ = "64M";
    int timeout_ = 60;
    int ping_ = 10;
    int drain_ = 60;
    int most_loaded_ = 0;
    std::optional<int> idle_;
};

// The defaults for requests, but for sampling.
class ReplyFlags {
public:
    explicit ReplyFlags(CommandLine& line) {
        line.add("-n,--n-predict", max_tokens_,
                 "The most tokens in a reply (default: -1, up to the context)");
        line.add("--stop", source_.defaults.stop_strings, "End a reply before this text; repeatable");
        line.add("--ignore-eos", source_.defaults.ignore_eos, "Never let the model end a reply");
        line.add("--no-cache-prompt", no_cache_, "Keep nothing of one request for the next");
        line.add("--chat-template-kwargs", source_.template_variables,
                 "A JSON object of variables for the template");
        line.add("--reasoning", reasoning_, "on, off or auto (default: auto, as the template likes)");
        line.add("--reasoning-budget", budget_,
                 "Tokens of reasoning; 0 turns it off (default: -1, no limit)");
        line.add("--reasoning-format", format_, "none leaves reasoning in the content (default: auto)");
    }

    ModelSource source() const {
        constexpr int most = std::numeric_limits<int>::max();
        ModelSource source = source_;
        if (within("-n", max_tokens_, -2, most) >= 0) source.defaults.max_tokens = max_tokens_;
        for (const std::string& stop : source.defaults.stop_strings) {
            if (stop.empty() || !is_valid_utf8(stop)) throw UsageError("--stop needs some text, in UTF-8");
        }
        source.defaults.use_cache = !no_cache_;
        if (!source.template_variables.empty() &&
            !parse_json(source.template_variables, "--chat-template-kwargs").is_object()) {
            throw UsageError(
                R"(--chat-template-kwargs must be a JSON object, such as {"enable_thinking": false})");
        }
        if (!std::set<std::string>{"on", "off", "auto"}.contains(reasoning_)) {
            throw UsageError(fmt::format("--reasoning is '{}', but must be on, off or auto", reasoning_));
        }
        if (!std::set<std::string>{"auto", "none", "deepseek", "deepseek-legacy"}.contains(format_)) {
            throw UsageError(
                fmt::format("--reasoning-format is '{}', but must be auto, deepseek or none", format_));
        }
        if (reasoning_ != "auto") source.reasoning.enabled = reasoning_ == "on";
        if (within("--reasoning-budget", budget_, -1, most) >= 0) source.reasoning.budget = budget_;
        source.reasoning.separate = format_ != "none";
        return source;
    }

private:
    ModelSource source_;
    int max_tokens_ = -1;
    bool no_cache_ = false;
    std::string reasoning_ = "auto";
    int budget_ = -1;
    std::string format_ = "auto";
};

// Its aliases come first. A file's id is its name, as in llama-server, and it also answers without ".gguf".
std::vector<std::string> names_for(const std::string& model, std::vector<std::string> names) {
    if (present(model)) {
        std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
        if (!path.has_filename()) path = path.parent_path();
        names.push_back(repair_utf8(path.filename().string()));
        if (path.extension() == ".gguf") names.push_back(repair_utf8(path.stem().string()));
    }
    if (std::ranges::count(names, model) == 0) names.push_back(model);
    return names;
}

std::vector<std::vector<std::string>> name_models(const std::vector<std::string>& models,
                                                  const std::vector<std::string>& aliases) {
    if (models.empty()) throw UsageError("MODEL is required; see 'taruca serve --help'");
    if (models.size() > 1 && !aliases.empty() && aliases.size() != models.size()) {
        throw UsageError(fmt::format("there are {} models and {} of --alias; give one for each",
                                     models.size(), aliases.size()));
    }
    std::vector<std::vector<std::string>> names;
    std::set<std::string> ids;
    for (size_t index = 0; index < models.size(); ++index) {
        const bool one_each = aliases.size() == models.size();
        names.push_back(
            names_for(models[index], split_commas(one_each ? std::vector{aliases[index]} : aliases)));
        if (!ids.insert(names.back().front()).second) {
            throw UsageError(fmt::format("two models are called '{}'; tell them apart with --alias",
                                         names.back().front()));
        }
    }
    return names;
}

// Each model counts against the budget with its whole cache, so several divide what one would take by
// default.
void share_cache_memory(ModelOptions& options, size_t loaded_at_once) {
    if (options.cache_memory || loaded_at_once == 1) return;
    const uint64_t budget = options.memory ? *options.memory : available_memory();
    options.cache_memory = std::min(uint64_t{8} << 30, budget / 4) / loaded_at_once;
}

}  // namespace

void serve_command(CommandLine& line) {
    std::vector<std::string> models;
    std::vector<std::string> aliases;
    int parallel = -1;
    bool adapters_off = false;
    line.add("MODEL", models,
             "GGUF files, Hugging Face folders or hub names; all but the first load on demand");
    line.add("-a,--alias", aliases, "A model's name in requests; one for each model");
    line.add("--parallel", parallel, "Make room for this many replies in one step (default, and least: 64)");
    const ServerFlags server_flags(line);
    const ReplyFlags reply_flags(line);
    const SamplingFlags sampling_flags(line);
    const ModelFlags model_flags(line);
    const EngineFlags engine_flags(line);
    line.add("--lora-init-without-apply", adapters_off,
             "Load the LoRAs, but apply them only where a request asks");
    OverrideFlags override_flags(line);
    translate_llama_server_flags(line);
    line.parse();

    // All that can be wrong with the command line shows before a model is fetched.
    const std::vector<std::vector<std::string>> names = name_models(models, aliases);
    const ServerOptions options = server_flags.options(models.size());
    ModelSource common = reply_flags.source();
    const uint64_t seed = sampling_flags.options({}).seed;
    if (sampling_flags.fixes_seed()) common.seed = seed;
    common.options = model_flags.options();
    common.options.output_rows =
        std::max(common.options.output_rows, within("--parallel", parallel, -1, common.options.rows));
    for (AdapterChoice& adapter : common.options.adapters) {
        if (adapters_off && adapter.kind == AdapterChoice::Kind::lora) adapter.strength = 0;
    }
    override_flags.check();
    common.options.shared = true;
    engine_flags.apply(common.options);
    share_cache_memory(common.options,
                       std::min<size_t>(models.size(), options.pool.most_loaded.value_or(models.size())));

    serve(options, [&] {
        std::vector<ModelSource> sources(models.size(), common);
        for (size_t index = 0; index < models.size(); ++index) {
            ModelSource& source = sources[index];
            source.source = models[index];
            source.names = names[index];
            source.checkpoint = open_model(models[index], Needs::network_and_tokenizer);
            override_flags.apply(source.checkpoint.settings);
            source.defaults.sampling =
                sampling_flags.options(recommended_sampling(source.checkpoint.settings));
        }
        return sources;
    });
}

}  // namespace taruca
