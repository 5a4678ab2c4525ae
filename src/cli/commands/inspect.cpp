#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "formats/tokenizer_rules.h"
#include "llm/open_model.h"
#include "llm/place_model.h"
#include "os/scratch_folder.h"
#include "runtime/fitting.h"
#include "tools/speed_limit.h"

namespace taruca {
namespace {

// Long enough for a value for each layer, and short enough to leave out a vocabulary.
constexpr size_t longest_list = 256;
constexpr size_t longest_line_value = 80;

// What is known of a model's run. With a placement, the problem is that it does not fit, or its tokenizer.
struct Verdict {
    std::optional<Placement> placement;
    std::optional<std::string> problem;
    std::optional<SpeedLimit> speed;
    std::string_view mix;  // that `run` would choose, if any
};

Verdict judge(const std::string& name, const Checkpoint& checkpoint, const LlmOptions& options,
              bool wants_speed) {
    Verdict verdict;
    try {
        verdict.placement = place(checkpoint, options.model);
        if (options.may_quantize) {
            const std::string last = remembered_mix(copy_options_for(name, checkpoint, options), options);
            verdict.mix = choose_mix(*verdict.placement, checkpoint, last);
        }
        require_fit_or_advise(*verdict.placement, checkpoint);
        if (wants_speed) verdict.speed = estimate_speed(*verdict.placement);
        if (checkpoint.settings.contains(tokenizer_error_key)) {
            verdict.problem = std::string(checkpoint.settings.text(tokenizer_error_key));
        }
    } catch (const Error& error) {
        verdict.problem = error.what();
    }
    return verdict;
}

std::string to_text(const Json& json, int indent = -1) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

Json to_json(const Settings::Value& value) {
    return std::visit(
        []<class Type>(const Type& held) -> Json {
            if constexpr (std::is_class_v<Type> && !std::is_same_v<Type, std::string>) {
                if (held.size() > longest_list) return {{"length", held.size()}};
            }
            return held;
        },
        value);
}

Json to_json(const Placement& placement) {
    const std::optional<uint64_t> expert_cache = placement.capacity.expert_cache;
    return {{"device", placement.backend->description()},
            {"context", placement.context},
            {"trained_context", placement.trained_context},
            {"cache_type", type_info(placement.capacity.cache_type).name},
            {"weight_bytes", placement.footprint.weights},
            {"expert_bytes", placement.footprint.experts},
            {"expert_cache_bytes", expert_cache ? Json(*expert_cache) : Json()},
            {"scratch_bytes", placement.footprint.scratch},
            {"projector_bytes", placement.options.projector_bytes},
            {"cache_bytes", placement.cache_bytes()},
            {"total_bytes", placement.total_bytes()},
            {"budget_bytes", placement.budget},
            {"device_bytes", placement.device_bytes()},
            {"fits", placement.fits()}};
}

void print_json(const Checkpoint& checkpoint, const Verdict& verdict) {
    Json report = {{"settings", Json::object()},
                   {"tensors", Json::array()},
                   {"placement", verdict.placement ? to_json(*verdict.placement) : Json()},
                   {"problem", verdict.problem ? Json(*verdict.problem) : Json()}};
    if (!verdict.mix.empty()) report["chosen_quant"] = verdict.mix;
    if (verdict.speed) {
        report["speed_limit"] = {
            {"prompt_tokens_per_second", verdict.speed->prompt},
            {"reply_tokens_per_second", verdict.speed->reply},
            {"reply_tokens_per_second_at_full_context", verdict.speed->reply_at_full_context}};
    }
    for (const auto& [key, value] : checkpoint.settings.all()) report["settings"][key] = to_json(value);
    for (const auto& [name, tensor] : checkpoint.tensors) {
        report["tensors"].push_back({{"name", name},
                                     {"type", type_info(tensor.type).name},
                                     {"shape", tensor.shape},
                                     {"bytes", tensor.bytes()}});
    }
    for (const auto& [name, type] : checkpoint.unreadable_tensors) {
        report["tensors"].push_back({{"name", name}, {"type", type}, {"shape", nullptr}, {"bytes", nullptr}});
    }
    fmt::print("{}\n", to_text(report, 2));
}

void print_settings(const Settings& settings) {
    fmt::print("Settings\n");
    for (const auto& [key, value] : settings.all()) {
        const Json json = to_json(value);
        std::string text = json.is_object() ? to_text(json["length"]) + " entries" : to_text(json);
        // GGUF's numbers are mostly float32, whose digits past the seventh are noise.
        if (json.is_number_float()) text = fmt::format("{:.7g}", json.get<double>());
        if (text.size() > longest_line_value) text = text.substr(0, longest_line_value) + "...";
        fmt::print("  {:<46} {}\n", printable(key), text);
    }
}

void print_tensors(const Checkpoint& checkpoint) {
    fmt::print("\nTensors\n");
    std::map<std::string_view, uint64_t> bytes_by_type;
    uint64_t parameters = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        const std::string_view type = type_info(tensor.type).name;
        fmt::print("  {:<46} {:<8} {}\n", printable(name), type, format_shape(tensor.shape));
        bytes_by_type[type] += tensor.bytes();
        parameters += tensor.value_count();
    }
    for (const auto& [name, type] : checkpoint.unreadable_tensors) {
        fmt::print("  {:<46} {:<8} (cannot be read)\n", printable(name), printable(type));
    }
    fmt::print("\nAs stored\n  {:<12}{}\n", "parameters", parameters);
    for (const auto& [type, bytes] : bytes_by_type) fmt::print("  {:<12}{}\n", type, format_size(bytes));
}

void print_placement(const Placement& placement) {
    const auto row = [](std::string_view name, const std::string& text) {
        fmt::print("  {:<12}{}\n", name, text);
    };
    fmt::print("\nPlacement\n");
    row("device", placement.backend->description());
    if (const std::string shares = placement.backend->explain(placement.plan, placement.capacity);
        !shares.empty())
        row("shares", shares);
    row("context", describe_context(placement));
    row("weights", format_size(placement.footprint.weights));
    if (placement.capacity.expert_cache) row("experts", describe_experts(placement));
    row("scratch", format_size(placement.footprint.scratch));
    if (placement.reserve > 0) row("program", format_size(placement.reserve));
    if (placement.options.projector_bytes > 0)
        row("projector", format_size(placement.options.projector_bytes));
    row("cache", fmt::format("{} of {}, once full", format_size(placement.cache_bytes()),
                             type_info(placement.capacity.cache_type).name));
    row("total", format_size(placement.total_bytes()));
    row("budget", format_size(placement.budget));
    row("fits", placement.fits() ? "yes" : "no");
    if (const auto& device = placement.footprint.device)
        row("on the GPU",
            fmt::format("{} of {}", format_size(placement.device_bytes()), format_size(device->budget)));
}

void print_speed(const SpeedLimit& speed) {
    fmt::print("\nSpeed here, at most\n  {:<12}{:.0f} tokens/s\n", "prompt", speed.prompt);
    fmt::print("  {:<12}{:.1f} tokens/s, falling to {:.1f} once the context is full\n", "reply", speed.reply,
               speed.reply_at_full_context);
}

}  // namespace

void inspect_command(CommandLine& line) {
    std::string name;
    bool as_json = false;
    bool speed = false;
    line.add_required("MODEL", name, "The model");
    line.add("--json", as_json, "Print one JSON object");
    line.add("--speed", speed, "Give the speed in the JSON too; measuring the device takes a second");
    LlmOptions options;
    options.may_quantize = true;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading, OptionGroup::projector});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, options);

    std::error_code unless_needed;
    const ScratchFolder scratch(std::filesystem::temp_directory_path(unless_needed));
    Checkpoint checkpoint = open_outline(name, scratch.path());
    options.settings.apply(checkpoint.settings);
    open_media(name, checkpoint, options);
    const Verdict verdict = judge(name, checkpoint, options, speed || !as_json);
    if (as_json) return print_json(checkpoint, verdict);
    print_settings(checkpoint.settings);
    print_tensors(checkpoint);
    if (verdict.placement) print_placement(*verdict.placement);
    if (verdict.speed) print_speed(*verdict.speed);
    if (verdict.speed && verdict.placement->capacity.expert_cache)
        fmt::print("  {:<12}{}\n", "disk",
                   "not counted: each expert that the cache lacks must be read first");
    if (verdict.problem)
        fmt::print("\nCannot run{}: {}\n", verdict.mix.empty() ? "" : " as stored",
                   printable(*verdict.problem));
    if (!verdict.mix.empty()) fmt::print("\n'taruca run' would quantize it to {}\n", verdict.mix);
}

}  // namespace taruca
