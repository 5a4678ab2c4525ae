#include "llm/options.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/json.h"
#include "llm/device_list.h"
#include "llm/option_values.h"
#include "os/file.h"
#include "os/system.h"
#include "runtime/load/mixes.h"
#include "text/chat/chat_template.h"

namespace taruca {
namespace option_table {
namespace {

using enum Arity;
using enum OptionGroup;
using Target = LlmOptions&;
using Value = const FlagValue&;

constexpr int max_threads = 1024;
constexpr int max_image_tokens = 65536;
constexpr int max_draft = 63;

// Rows apply in their order here, so one may check or override those above it.
struct Option {
    const char* names;
    Arity arity;
    const char* help;
    void (*set)(Target to, Value value);
};

constexpr Option device_options[] = {
    {"-t,--threads", one, "Threads (default: from the cores, affinity and container quota)",
     [](Target to, Value value) { to.model.threads = value.count(max_threads, -1); }},
    {"--device,-dev", one, "Where to run: auto, cpu, cuda, vulkan or reference (default: auto)",
     [](Target to, Value value) {
         using enum Device;
         // llama.cpp has "none", and such names as CUDA0.
         std::string name = value.text == "none" ? "cpu" : lower_case(value.text);
         const std::string kind = name.substr(0, name.find_first_of("0123456789"));
         if (const auto index = parse_number<int>(name.substr(kind.size()));
             index && has_word("cuda vulkan", kind)) {
             to.model.device_index = *index;
             to.model.one_gpu = true;
             name = kind;
         }
         to.model.device = FlagValue{value.flag, name}.choice<Device>({{"auto", automatic},
                                                                       {"cpu", cpu},
                                                                       {"cuda", cuda},
                                                                       {"vulkan", vulkan},
                                                                       {"reference", reference}});
     }},
    {"--list-devices", none, "Show the devices that can be used, and exit",
     [](Target, Value) { throw HelpWanted{describe_devices()}; }},
    {"--main-gpu,-mg", one, "Which GPU, counted from 0 with the best first",
     [](Target to, Value value) { to.model.device_index = value.integer(0); }},
    {"--upload-experts", none, "Lend the CPU's experts to the GPU for long prompts, which changes last bits",
     [](Target to, Value) { to.model.upload_experts = true; }},
    {"--exact", none, "Give the same bits however requests are batched, even with --upload-experts",
     [](Target to, Value) { to.model.exact = true; }}};

constexpr Option setting_options[] = {{"--override-kv", many,
                                       "KEY=TYPE:VALUE: replace one of the model's settings; repeatable",
                                       [](Target to, Value value) { to.settings.assign(value.text); }}};

constexpr Option loading_options[] = {
    {"-c,--context,--ctx-size", one, "The longest sequence (default: the model's, or what fits)",
     [](Target to, Value value) { to.model.context = value.count(max_size, 0); }},
    {"--memory", one, "The memory budget, such as 6G (default: what is available)",
     [](Target to, Value value) {
         to.model.memory = value.size();
         to.has_fixed_memory = true;
     }},
    {"--kv", one, "The KV cache's format: f32, f16, q8_0 or q4_0 (default: f16)",
     [](Target to, Value value) {
         using enum TensorType;
         const TensorType type = find_tensor_type(value.text).value_or(bf16);
         if (type != f32 && type != f16 && type != q8_0 && type != q4_0)
             value.wrong("one of f32, f16, q8_0, q4_0");
         to.model.cache_type = type;
     }},
    {"--quant", one, "Quantize the weights while loading, to a mix such as q4_k_m; none never does",
     [](Target to, Value value) {
         to.may_quantize = false;
         if (lower_case(value.text) == "none") return to.model.quantize.reset();
         try {
             to.model.quantize.emplace().mix = find_mix(value.text).name;
         } catch (const Error& error) {
             value.refuse(error);
         }
     }},
    {"--imatrix", one, "Calibration data for --quant",
     [](Target to, Value value) {
         if (!to.model.quantize) fail_usage("--imatrix serves only --quant; add that, or drop it");
         to.model.quantize->calibration = value.text;
     }},
    {"--quant-cache", one, "Disk space for keeping quantized weights; 0 for none (default: 64G)",
     [](Target to, Value value) { to.quant_cache = parse_cache_size(value); }},

    {"--lora,--lora-scaled", many,
     "FILE[:SCALE]: a LoRA as a GGUF file, a PEFT folder or a hub name; repeatable",
     [](Target to, Value value) { add_adapters(value, AdapterChoice::Kind::lora, to.model.adapters); }},
    {"--control-vector,--control-vector-scaled", many, "FILE[:SCALE]: a control vector; repeatable",
     [](Target to, Value value) {
         add_adapters(value, AdapterChoice::Kind::control_vector, to.model.adapters);
     }},
    {"--control-vector-layer-range", one, "FIRST:LAST: the only layers to steer",
     [](Target to, Value value) {
         if (to.model.adapters.empty() || to.model.adapters.back().kind == AdapterChoice::Kind::lora)
             fail_usage("{} needs a --control-vector", value.flag);
         for (AdapterChoice& adapter : to.model.adapters) {
             if (adapter.kind != AdapterChoice::Kind::lora) adapter.layers = parse_layer_range(value);
         }
     }},

    // To llama.cpp, 0 means the model's own.
    {"--rope-scaling", one, "none, linear or yarn (default: the model's)",
     [](Target to, Value value) {
         if (value.text != "none" && value.text != "linear" && value.text != "yarn")
             value.wrong("none, linear or yarn");
         to.settings.rope_scaling = value.text;
     }},
    {"--rope-scale", one, "Stretch the context by this factor",
     [](Target to, Value value) { to.settings.set_rope_scale(value.number()); }},
    {"--rope-freq-scale", one, "The same, as 1 / factor",
     [](Target to, Value value) {
         if (value.number() != 0) to.settings.set_rope_scale(1 / value.number());
     }},
    {"--rope-freq-base", one, "RoPE's base (default: the model's)",
     [](Target to, Value value) {
         if (value.number() != 0) to.settings.rope_base = value.number();
     }},
    {"--yarn-orig-ctx", one, "The context before stretching (default: the model's)",
     [](Target to, Value value) { to.settings.original_context = value.count(max_size, 0); }},
    {"--yarn-beta-fast", one, "YaRN leaves alone what turns this often in that context (default: 32)",
     [](Target to, Value value) {
         if (value.number() > 0) to.settings.yarn_beta_fast = value.number();
     }},
    {"--yarn-beta-slow", one, "It stretches in full what turns this seldom (default: 1)",
     [](Target to, Value value) {
         if (value.number() > 0) to.settings.yarn_beta_slow = value.number();
     }},

    {"--device-memory", one, "The GPU's memory budget, such as 8G (default: what is free)",
     [](Target to, Value value) { to.model.overrides.device_memory = value.size(); }},
    {"-ngl,--gpu-layers,--n-gpu-layers", one, "Put the last N layers on the GPU (default: auto)",
     [](Target to, Value value) { to.model.overrides.gpu_layers = parse_gpu_layers(value); }},
    {"--n-cpu-moe,-ncmoe", one, "Keep the first N layers' experts on the CPU",
     [](Target to, Value value) { to.model.overrides.cpu_expert_layers = value.integer(0); }},
    {"--cpu-moe,-cmoe", none, "Keep all experts on the CPU",
     [](Target to, Value) { to.model.overrides.cpu_expert_layers = all_layers; }},
    {"-ot,--override-tensor", many, "PATTERN=CPU or PATTERN=GPU, for tensors' names; repeatable",
     [](Target to, Value value) { add_tensor_overrides(value, to.model.overrides.tensors); }},

    // "row" is llama.cpp's name for the split by tensor, and "graph" is ik_llama.cpp's.
    {"--split,--split-mode,-sm", one,
     "How GPUs or ranks share a model: layer, tensor or none (default: layer)",
     [](Target to, Value value) {
         using enum Split;
         to.model.split = value.choice<std::optional<Split>>(
             {{"layer", layer}, {"tensor", tensor}, {"row", tensor}, {"graph", tensor}, {"none", {}}});
         if (!to.model.split) to.model.one_gpu = true;
     }},
    {"-ts,--tensor-split", one, "Each GPU's or rank's share, such as 3,1",
     [](Target to, Value value) { to.model.rank_shares = parse_rank_shares(value); }},
    {"--rank-timeout", one, "End the job if a rank is silent for so many seconds (default: 30)",
     [](Target to, Value value) { to.rank_timeout = value.integer(1); }}};

constexpr Option projector_options[] = {
    {"--mmproj", one, "The projector for images or audio (default: the model's own, if it has one)",
     [](Target to, Value value) { to.projector = value.text; }},
    {"--no-mmproj,--no-mmproj-auto", none, "Read only text, and leave the projector's memory to the model",
     [](Target to, Value) {
         if (to.projector) fail_usage("--no-mmproj contradicts --mmproj; drop one of them");
         to.text_only = true;
     }},
    {"--no-mmproj-offload", none, "Keep the projector on the CPU",
     [](Target to, Value) { to.media.on_gpu = false; }},
    {"--image-min-tokens", one, "Enlarge an image to so many tokens, if the model allows",
     [](Target to, Value value) { to.media.image_rows.min = value.count(max_image_tokens, -1); }},
    {"--image-max-tokens", one, "Shrink an image to so many tokens, likewise (default: 4096)",
     [](Target to, Value value) {
         ImageRows& rows = to.media.image_rows;
         rows.max = value.count(max_image_tokens, -1);
         if (rows.max && rows.min > rows.max)
             fail_usage("--image-min-tokens must not exceed --image-max-tokens");
     }},
    {"--media-cache", one, "Memory for encoded images and audio (default: up to 1G)",
     [](Target to, Value value) { to.media.cache_bytes = value.size(); }}};

constexpr Option pooling_options[] = {
    {"--embeddings,--embedding", none, "Make embeddings even with a model that generates",
     [](Target to, Value) { to.embeddings = true; }},
    {"--pooling", one, "mean, first (cls), last, none or rank (default: the model's)",
     [](Target to, Value value) {
         to.pooling = find_pooling(value.text);
         if (!to.pooling) value.wrong("mean, first, cls, last, none or rank");
     }},
    {"--reranking,--rerank", none, "The same as --pooling rank", [](Target to, Value) {
         if (to.pooling && to.pooling != Pooling::rank)
             fail_usage("--reranking means --pooling rank; drop one of them");
         to.pooling = Pooling::rank;
     }}};

void change_sampling(Target to, Value value, std::function<void(SamplingOptions&)> change) {
    SamplingOptions trial;
    try {
        change(trial);
        validate(trial, std::numeric_limits<int>::max());  // an Llm checks tokens against its vocabulary
    } catch (const Error& error) {
        value.refuse(error);
    }
    to.sampling.push_back(std::move(change));
}

template <float SamplingOptions::* Member>
void set_number(Target to, Value value) {
    change_sampling(to, value, [number = value.number()](SamplingOptions& own) { own.*Member = number; });
}

template <auto Member>
void set_integer(Target to, Value value) {
    change_sampling(to, value, [number = value.integer()](SamplingOptions& own) { own.*Member = number; });
}

template <std::vector<SamplerStep> (*Read)(std::string_view)>
void set_order(Target to, Value value) {
    change_sampling(to, value, [text = value.text](SamplingOptions& own) { own.order = Read(text); });
}

using Sampling = SamplingOptions;

constexpr Option sampling_options[] = {
    {"--temp,--temperature", one, "0 takes the most likely token (default: the model's, or 0.8)",
     set_number<&Sampling::temperature>},
    {"--top-k", one, "Keep this many tokens; 0 for all (default: the model's, or 40)",
     set_integer<&Sampling::top_k>},
    {"--top-p", one, "Keep the best tokens up to this probability (default: the model's, or 0.95)",
     set_number<&Sampling::top_p>},
    {"--min-p", one, "Drop tokens below this share of the best (default: the model's, or 0.05)",
     set_number<&Sampling::min_p>},
    {"--repeat-penalty", one, "Scale down recent tokens' logits (default: the model's, or 1)",
     set_number<&Sampling::repeat_penalty>},
    {"--presence-penalty", one, "Subtract this from recent tokens' logits",
     set_number<&Sampling::presence_penalty>},
    {"--frequency-penalty", one, "Subtract this for each recent use of a token",
     set_number<&Sampling::frequency_penalty>},
    {"--repeat-last-n", one, "How many tokens are recent; -1 for all (default: 64)",
     set_integer<&Sampling::penalty_window>},
    {"--typical,--typical-p", one, "Keep the most typical tokens up to this probability",
     set_number<&Sampling::typical_p>},
    {"--xtc-probability", one, "How often to exclude the top choices (default: 0)",
     set_number<&Sampling::xtc_probability>},
    {"--xtc-threshold", one, "The probability that makes a top choice (default: 0.1)",
     set_number<&Sampling::xtc_threshold>},
    {"--dry-multiplier", one, "The penalty for continuing a repeat (default: 0)",
     set_number<&Sampling::dry_multiplier>},
    {"--dry-base", one, "Its growth for each further token (default: 1.75)", set_number<&Sampling::dry_base>},
    {"--dry-allowed-length", one, "The longest repeat that is free (default: 2)",
     set_integer<&Sampling::dry_allowed_length>},
    {"--dry-penalty-last-n", one, "How many tokens to search; -1 for all (default: 64)",
     set_integer<&Sampling::dry_window>},
    {"--dry-sequence-breaker", many,
     "Text that ends a repeat, or none; repeatable (default: a line end, :, \" and *)",
     [](Target to, Value value) {
         if (!to.dry_breakers) to.dry_breakers.emplace();
         if (value.text.empty()) value.wrong("some text, or none");
         if (value.text != "none") to.dry_breakers->push_back(value.text);
     }},
    {"--top-n-sigma,--top-nsigma", one,
     "Keep logits within so many deviations of the best (default: -1, off)",
     set_number<&Sampling::top_n_sigma>},
    {"--dynatemp-range", one, "Let the temperature follow the entropy, this far either way (default: 0)",
     set_number<&Sampling::dynatemp_range>},
    {"--dynatemp-exp,--dynatemp-exponent", one, "The power of the entropy in that (default: 1)",
     set_number<&Sampling::dynatemp_exponent>},
    {"--adaptive-target", one, "Favour tokens of about this probability (default: -1, off)",
     set_number<&Sampling::adaptive_target>},
    {"--adaptive-decay", one, "How long that remembers its draws, up to 0.99 (default: 0.9)",
     set_number<&Sampling::adaptive_decay>},
    {"--mirostat", one, "1 or 2: hold the surprise steady, in place of filters and penalties (default: 0)",
     set_integer<&Sampling::mirostat>},
    {"--mirostat-ent,--mirostat-tau", one, "The surprise to aim for, in bits (default: 5)",
     set_number<&Sampling::mirostat_tau>},
    {"--mirostat-lr,--mirostat-eta", one, "Its learning rate (default: 0.1)",
     set_number<&Sampling::mirostat_eta>},
    {"--min-keep", one, "The fewest tokens that a filter may leave (default: 0)",
     set_integer<&Sampling::min_keep>},
    {"--samplers", one, "The samplers in their order, such as 'top_k;min_p;temperature'",
     set_order<steps_from_names>},
    {"--sampler-seq,--sampling-seq", one, "The same in letters, such as kmt", set_order<steps_from_letters>},
    {"--logit-bias,-l", many, "ID+BIAS or ID-BIAS, such as 15043-inf; repeatable",
     [](Target to, Value value) {
         change_sampling(to, value,
                         [bias = parse_logit_bias(value)](Sampling& own) { own.biases.push_back(bias); });
     }},
    {"--seed,-s", one, "The same seed gives the same reply (default: -1, a random one)",
     [](Target to, Value value) {
         if (value.long_integer() != -1) to.seed = value.long_integer();
     }}};

void set_template(Target to, std::string_view name_or_text, std::string_view origin) {
    std::string source = template_source(name_or_text, origin);
    const ChatTemplate well_formed(source, "", "");
    to.settings.chat_template = std::move(source);
}

using Format = ResponseFormat::Kind;

template <Format Kind, bool IsFile = false>
void set_format(Target to, Value value) {
    if (to.format.kind != Format::text) fail_usage("give only one schema, grammar or regular expression");
    to.format = {Kind, IsFile ? read_text_file(value.text) : value.text, true};
}

constexpr Option reply_options[] = {
    {"-n,--n-predict", one, "The most tokens in a reply (default: -1, up to the context)",
     [](Target to, Value value) {
         if (value.integer(-2) >= 0) to.request.max_tokens = value.integer();
     }},
    {"--stop", many, "End a reply before this text; repeatable",
     [](Target to, Value value) {
         if (value.text.empty() || !is_valid_utf8(value.text)) fail_usage("--stop needs some text, in UTF-8");
         to.request.stop_strings.push_back(value.text);
     }},
    {"--ignore-eos", none, "Never let the model end a reply",
     [](Target to, Value) { to.request.ignore_eos = true; }},
    {"--special,-sp", none, "Show the text of control tokens in a reply",
     [](Target to, Value) { to.request.decoding.show_control = true; }},
    {"-j,--json-schema", one, "Make the answer JSON that fits this schema; {} is any JSON",
     set_format<Format::json_schema>},
    {"--json-schema-file,-jf", one, "The same, from a file", set_format<Format::json_schema, true>},
    {"--grammar", one, "Make the answer follow this GBNF grammar", set_format<Format::gbnf>},
    {"--grammar-file", one, "The same, from a file", set_format<Format::gbnf, true>},
    {"--regex", one, "Make the whole answer match this regular expression", set_format<Format::regex>},
    {"--truncate", none, "Drop the oldest turns of a chat that outgrows the context",
     [](Target to, Value) { to.truncates = true; }},
    {"--chat-template", one,
     "A Jinja template in place of the model's: its file, its text, or a name such as chatml",
     [](Target to, Value value) {
         if (present(value.text)) return set_template(to, read_text_file(value.text), value.text);
         try {
             set_template(to, value.text, "it names no file, and its text");
         } catch (const Error& error) {
             value.refuse(error);
         }
     }},
    {"--chat-template-file", one, "The same, always from a file",
     [](Target to, Value value) { set_template(to, read_text_file(value.text), value.text); }},
    {"--chat-template-kwargs", one, "More variables for the template, as a JSON object",
     [](Target to, Value value) {
         if (!value.text.empty() && !parse_json(value.text, value.flag).is_object())
             value.wrong(R"(a JSON object, such as {"enable_thinking": false})");
         to.template_variables = value.text;
     }},
    {"--reasoning", one, "on, off or auto (default: auto, as the template likes)",
     [](Target to, Value value) {
         to.reasoning.enabled =
             value.choice<std::optional<bool>>({{"on", true}, {"off", false}, {"auto", {}}});
     }},
    {"--reasoning-effort", one, "none, minimal, low, medium, high, xhigh or max",
     [](Target to, Value value) {
         const std::optional<Effort> effort = effort_named(value.text);
         if (!effort) value.wrong("none, minimal, low, medium, high, xhigh or max");
         // As a switch, a request can turn it on again.
         if (effort == Effort::none) to.reasoning.enabled = false;
         if (effort != Effort::none) to.reasoning.effort = effort;
     }},
    {"--reasoning-budget", one, "Tokens of reasoning; 0 turns it off (default: -1, no limit)",
     [](Target to, Value value) {
         if (value.integer(-1) >= 0) to.reasoning.budget = value.integer();
     }},
    {"--reasoning-format", one, "none leaves reasoning in the content, in its markers (default: auto)",
     [](Target to, Value value) {
         to.reasoning.separate = value.choice<bool>(
             {{"auto", true}, {"deepseek", true}, {"deepseek-legacy", true}, {"none", false}});
     }},
    {"--lora-init-without-apply", none, "Load the LoRAs, but apply them only where a request asks",
     [](Target to, Value) {
         for (AdapterChoice& adapter : to.model.adapters) {
             if (adapter.kind == AdapterChoice::Kind::lora) adapter.lora_scale = 0;
         }
     }}};

constexpr Option engine_options[] = {
    {"--parallel", one, "Make room for this many replies in one step (default, and least: 64)",
     [](Target to, Value value) {
         to.model.output_rows = std::max(to.model.output_rows, value.integer(-1, to.model.rows));
     }},
    {"--spec", one,
     "Speculation, which never changes a reply: auto, off, ngram, mtp, eagle3 or dflash (default: auto)",
     [](Target to, Value value) {
         using enum Speculation;
         to.model.speculation = value.choice<Speculation>({{"auto", automatic},
                                                           {"off", off},
                                                           {"ngram", lookup},
                                                           {"mtp", mtp},
                                                           {"eagle3", eagle3},
                                                           {"dflash", dflash}});
     }},
    {"-md,--model-draft,--draft-model", one,
     "A smaller model to draft with, or a head that was trained for the model",
     [](Target to, Value value) {
         if (to.model.speculation == Speculation::lookup)
             fail_usage("--spec ngram uses no draft model; drop it or -md");
         to.draft_model = value.text;
     }},
    {"--draft", one, "Always draft this many tokens (default: as many as pay)",
     [](Target to, Value value) {
         to.model.draft_length = value.integer(0, max_draft);
         if (to.model.draft_length == 0) to.model.speculation = Speculation::off;
     }},
    {"--no-cache-prompt", none, "Keep nothing of one request for the next",
     [](Target to, Value) { to.request.use_cache = false; }},
    {"--cache-ram", one,
     "Memory for the prompt cache, such as 4G (default: in a server 8G, or a quarter of the budget)",
     [](Target to, Value value) { to.model.cache_memory = parse_cache_size(value); }},
    {"--cache-dir", one, "Keep the prompt cache in this folder too, across restarts",
     [](Target to, Value value) {
         if (value.text.empty()) fail_usage("--cache-dir is empty, but must name a folder");
         to.model.cache_folder = value.text;
     }},
    {"--cache-disk", one, "The most that the folder may hold (default: 32G)", [](Target to, Value value) {
         if (!to.model.cache_folder) fail_usage("--cache-disk needs --cache-dir");
         to.model.cache_disk = parse_cache_size(value);
     }}};

constexpr std::pair<OptionGroup, std::span<const Option>> table[] = {
    {device, device_options},       {loading, loading_options},     {settings, setting_options},
    {generation, reply_options},    {generation, sampling_options}, {generation, engine_options},
    {projector, projector_options}, {pooling, pooling_options}};

}  // namespace
}  // namespace option_table

void add_options(CommandLine& line, LlmOptions& options, std::initializer_list<OptionGroup> groups) {
    for (const auto& [group, rows] : option_table::table) {
        const OptionGroup wider = group == OptionGroup::settings ? OptionGroup::loading : group;
        if (std::ranges::count(groups, group) + std::ranges::count(groups, wider) == 0) continue;
        if (group == OptionGroup::generation) {
            options.model.speculation = Speculation::automatic;
            options.may_quantize = true;
        }
        for (const option_table::Option& row : rows)
            line.add(row.names, row.arity, row.help,
                     [&options, set = row.set](const FlagValue& value) { set(options, value); });
    }
}

void add_all_options(CommandLine& line, LlmOptions& options) {
    using enum OptionGroup;
    add_options(line, options, {device, loading, projector, pooling, generation});
}

LlmOptions parse_options(std::vector<std::string> flags) {
    CommandLine line("serve", "", std::move(flags));
    LlmOptions options;
    add_all_options(line, options);
    // That turns a switch off, and must not name a folder or a stop string "false".
    for (const std::string& word : line.arguments()) {
        const std::string flag = word.substr(0, word.find('='));
        if (word == flag + "=false" && line.values_taken(flag) > 0)
            fail_usage("{} takes a value, and is not a switch; see 'taruca serve --help'", flag);
    }
    try {
        line.parse();
    } catch (const HelpWanted&) {
        fail_usage("--help and --list-devices are not flags of a model");
    }
    return options;
}

}  // namespace taruca
