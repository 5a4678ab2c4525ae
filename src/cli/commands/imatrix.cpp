#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/calibrating.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "formats/gguf/gguf_writer.h"
#include "llm/open_model.h"
#include "os/file.h"

namespace taruca {

void imatrix_command(CommandLine& line) {
    std::string name;
    std::string output;
    std::vector<std::string> earlier;
    bool full = false;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder or a hub name");
    line.add_required("-o,--output", output, "The file to write; a name in .dat gets llama.cpp's older form");
    line.add("--in-file", earlier, "Calibration data to add to; repeatable");
    line.add("--full", full, "Measure all that 'quantize --calibrate' does, in a far larger file");
    TextWindows text(line, TextWindows::Source::file_or_model);
    LlmOptions options;
    options.may_quantize = true;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading});
    parse_with_foreign_flags(line);
    if (full && (!earlier.empty() || output.ends_with(".dat")))
        fail_usage("--full cannot add to earlier data, or write a .dat file");
    const auto ranks = join_ranks(line, options);
    options.model = text.fit(options.model);

    Calibration before;
    for (const std::string& path : earlier) add_calibration(read_calibration(path), before);
    Checkpoint checkpoint = open_model(name, options, Needs::network_and_tokenizer);
    if (text.path()) checkpoint.files.emplace_back(*text.path());
    refuse_to_overwrite(output, checkpoint.files);
    {
        const OutputFile can_be_written(output);
    }
    Calibration calibration = run_calibration(checkpoint, {options.model, options.may_quantize}, text, full);
    const int64_t window_tokens = calibration.window_tokens;
    if (!earlier.empty()) add_calibration(std::exchange(calibration, std::move(before)), calibration);
    write_calibration(calibration, output);
    log_info("wrote {}: {} matrices, over {} windows of {} tokens", output, calibration.matrices.size(),
             calibration.windows, window_tokens);
}

}  // namespace taruca
