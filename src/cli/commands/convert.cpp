// The commands `convert` and `quantize`, which differ only in how they are told the type.

#include "tools/convert.h"

#include "base/error.h"
#include "base/log.h"
#include "cli/calibrating.h"
#include "cli/commands.h"
#include "formats/gguf/gguf_writer.h"
#include "formats/model_path.h"
#include "hub/hub.h"
#include "llm/options.h"
#include "models/map_weights.h"
#include "models/projector_registry.h"
#include "models/registry.h"
#include "os/file.h"
#include "os/machine.h"
#include "os/progress.h"
#include "runtime/load/mixes.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/load/peft_folder.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

struct ConvertFlags {
    explicit ConvertFlags(CommandLine& line) {
        add_options(line, machine, {OptionGroup::device});
        line.add_required("SRC", source, "A GGUF file, a Hugging Face or PEFT folder, or a hub name");
        line.add_required("DST", destination, "The GGUF file to write");
        line.add("--size", size, "In place of a type: the best mix for a file of this size, such as 5G");
        line.add("--imatrix", calibration, "Calibration data, from 'taruca imatrix' or llama-imatrix");
        line.add("--calibrate", calibrate,
                 "Run the model on text that it writes, for a better file (default: with --size)");
        line.add("--no-calibrate", no_calibration, "Do not, even with --size");
        line.add("--memory", memory, "The memory budget for calibrating (default: what is available)");
        line.add("--tensor-type", overrides,
                 "PATTERN=TYPE: for matrices that match a regular expression; repeatable");
        line.add("--output-tensor-type", output_type, "The output matrix's type");
        line.add("--token-embedding-type", embedding_type, "The embedding's type");
        line.add("--pure", pure, "Give every matrix the mix's usual type");
        line.add("--split-max-size", shard_size, "Write shards of at most this size, such as 40G");
        line.add("--split-max-tensors", shard_tensors, "Write shards of at most this many tensors");
        line.add("--base", base, "An adapter's model (default: the one that it names)");
        line.add("--no-mmproj", no_projector, "Do not write a folder's projector to mmproj-DST");
        line.add("--dry-run", dry_run, "List each tensor's type and the size, and write nothing");
    }

    LlmOptions machine;
    std::string source;
    std::string destination;
    std::optional<std::string> type;
    std::optional<std::string> size;
    std::optional<std::string> calibration;
    bool calibrate = false;
    bool no_calibration = false;
    std::optional<std::string> memory;
    std::vector<std::string> overrides;
    std::optional<std::string> output_type;
    std::optional<std::string> embedding_type;
    bool pure = false;
    std::optional<std::string> shard_size;
    int shard_tensors = 0;
    std::optional<std::string> base;
    bool no_projector = false;
    bool dry_run = false;
};

ConvertOptions read_options(const ConvertFlags& flags) {
    if (flags.type && flags.size) fail_usage("--size chooses the types; drop it, or the type");
    if (flags.shard_tensors < 0) fail_usage("--split-max-tensors must be 1 or more");
    if (flags.calibrate && (flags.calibration || flags.no_calibration))
        fail_usage("--calibrate makes its own data; drop it, or {}",
                   flags.calibration ? "--imatrix" : "--no-calibrate");
    ConvertOptions options{.quantization = {.pure = flags.pure, .calibration = flags.calibration},
                           .threads = flags.machine.model.threads.value_or(default_thread_count())};
    if (flags.type && *flags.type != "auto") options.quantization.mix = find_mix(*flags.type).name;
    if (flags.size) options.size = FlagValue{"--size", *flags.size}.size();
    const std::string& mix = options.quantization.mix;
    if (flags.calibrate && !flags.size && (mix.empty() || !is_quantized(find_mix(mix).usual)))
        fail_usage("--calibrate needs a quantized type, or --size");
    auto& overrides = options.quantization.overrides;
    if (flags.output_type)
        overrides.emplace_back(R"(^output\.weight$)", find_writable_type(*flags.output_type));
    if (flags.embedding_type)
        overrides.emplace_back(R"(token_embd\.weight$)", find_writable_type(*flags.embedding_type));
    for (const std::string& text : flags.overrides) {
        const size_t sign = text.rfind('=');
        if (sign == std::string::npos) {
            fail_usage("--tensor-type is '{}', but must be like attn_v=q8_0", text);
        }
        overrides.emplace_back(text.substr(0, sign), find_writable_type(text.substr(sign + 1)));
    }
    return options;
}

ModelPath locate_source(const std::string& name) {
    const auto check = [](const fs::path& folder) {
        if (!is_peft_folder(folder)) require_supported(read_huggingface_config(folder));
    };
    return identify_model(locate_model(name, {.check = check}));
}

// As Ultravox's does, whose language model is published apart.
bool holds_only_projector(const fs::path& folder) {
    const auto tensors = read_huggingface_folder(folder).checkpoint.tensors;
    return !tensors.empty() && std::ranges::all_of(tensors, [](const auto& entry) {
        return is_outside_language_model(entry.first);
    });
}

Checkpoint open_source(const ModelPath& source, const std::optional<std::string>& base) {
    if (source.kind == ModelKind::gguf || !is_peft_folder(source.path)) {
        if (base) fail_usage("--base is only for a PEFT adapter");
        if (source.kind != ModelKind::gguf && holds_only_projector(source.path))
            return open_projector(source.path);
        return open_checkpoint(source.path);
    }
    const Checkpoint model = base ? open_checkpoint(locate_model(*base)) : Checkpoint();
    Checkpoint adapter = open_adapter({AdapterChoice::Kind::lora, source.path.string()}, model).checkpoint;
    adapter.files.insert(adapter.files.begin(), model.files.begin(), model.files.end());
    return adapter;
}

// A folder's tokenizer and templates are inputs too.
void add_small_files(const fs::path& folder, std::vector<fs::path>& files) {
    for (const char* extension : {".json", ".jinja", ".model", ".txt"}) {
        for (const std::string& name : names_with_extension(folder, extension))
            files.push_back(folder / name);
    }
}

// Null if it is not wanted. Unless it was asked for, a model that cannot be run here is quantized without.
std::shared_ptr<const Calibration> own_calibration(const Checkpoint& model, const ConvertFlags& flags,
                                                   const ConvertOptions& options) {
    if (flags.calibration || flags.no_calibration || !(flags.calibrate || flags.size)) return nullptr;
    ModelOptions machine{.threads = options.threads};
    if (flags.memory) machine.memory = FlagValue{"--memory", *flags.memory}.size();
    // Whatever would stop the file from being written should not wait for minutes.
    prepare_gguf(model, options);
    if (!flags.dry_run) {
        refuse_to_overwrite(flags.destination, model.files);
        const OutputFile can_be_written(flags.destination);
    }
    try {
        machine.context = std::min(512, trained_context(model));
        TextWindows text;
        return std::make_shared<const Calibration>(run_calibration(model, {text.fit(machine)}, text, true));
    } catch (const Error& error) {
        if (flags.calibrate) throw;
        log_warning("the file will be worse for having no calibration: {}", error.what());
        return nullptr;
    }
}

void convert(const ConvertFlags& flags) {
    ConvertOptions options = read_options(flags);
    GgufOptions gguf{
        .max_shard_bytes = flags.shard_size ? FlagValue{"--split-max-size", *flags.shard_size}.size() : 0,
        .max_shard_tensors = flags.shard_tensors,
        .threads = options.threads};
    const Stopwatch stopwatch;
    const ModelPath source = locate_source(flags.source);
    const Checkpoint stored = open_source(source, flags.base);
    const std::string& mix = options.quantization.mix;
    if (!is_projector(stored)) options.calibration = own_calibration(stored, flags, options);
    Checkpoint checkpoint =
        is_projector(stored) ? prepare_projector(stored, mix) : prepare_gguf(stored, options);
    if (source.kind == ModelKind::gguf) {
        gguf.value_types = read_gguf_value_types(checkpoint.files.front());
    } else {
        add_small_files(source.path, checkpoint.files);
    }

    const uint64_t bytes = gguf_bytes(checkpoint, gguf.value_types);
    double values = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        values += static_cast<double>(tensor.value_count());
        if (flags.dry_run)
            fmt::print("{:<46} {:<8} {}\n", printable(name), type_info(tensor.type).name,
                       format_shape(tensor.shape));
    }
    const std::string summary =
        fmt::format("{}, {:.2f} bits a weight", format_size(bytes), 8 * static_cast<double>(bytes) / values);
    if (flags.dry_run) return fmt::print("{}\n", summary);

    std::optional<ProgressBar> bar(std::in_place, flags.destination, bytes);
    gguf.progress = [&](uint64_t done) { bar->update(done); };
    const std::vector<fs::path> paths = write_gguf(checkpoint, flags.destination, gguf);
    bar.reset();
    log_info("wrote {}{} in {:.1f} s: {}", paths.front().string(),
             paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "", stopwatch.seconds(),
             summary);

    if (source.kind == ModelKind::gguf || is_peft_folder(source.path) || flags.no_projector ||
        is_projector(stored))
        return;
    if (std::optional<Checkpoint> projector = find_projector(stored)) {
        projector->files = checkpoint.files;
        const fs::path path = projector_path_for(flags.destination);
        write_gguf(prepare_projector(*projector, mix), path, {.threads = options.threads});
        log_info("wrote its projector to {}", path.string());
    }
}

}  // namespace

void convert_command(CommandLine& line) {
    ConvertFlags flags(line);
    line.add("--type,--outtype", flags.type, "f32, f16, bf16, or a mix such as q4_k_m (default: as stored)");
    line.parse();
    convert(flags);
}

void quantize_command(CommandLine& line) {
    ConvertFlags flags(line);
    line.add("TYPE", flags.type, "A mix such as q4_k_m, q8_0 or iq4_xs");
    line.parse();
    if (!flags.type && !flags.size) fail_usage("give a TYPE, such as q4_k_m, or a --size, such as 5G");
    convert(flags);
}

}  // namespace taruca
