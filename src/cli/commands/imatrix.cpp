#include <algorithm>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "cli/text_windows.h"
#include "formats/gguf/gguf_writer.h"
#include "llm/open_model.h"
#include "os/file.h"
#include "os/progress.h"
#include "tools/calibrate.h"

namespace taruca {
namespace {

void warn_of_unseen_experts(const Calibration& calibration) {
    int64_t unseen = 0;
    int64_t total = 0;
    for (const auto& [name, squares] : calibration.matrices) {
        unseen += std::ranges::count(squares.counts, 0.0);
        total += std::ssize(squares.counts);
    }
    if (unseen == 0) return;
    log_warning(
        "the text never reached {} of {} matrices, counting each expert's; a longer or more varied one would",
        unseen, total);
}

}  // namespace

void imatrix_command(CommandLine& line) {
    std::string name;
    std::string output;
    std::vector<std::string> earlier;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder or a hub name");
    line.add_required("-o,--output", output, "The file to write; a name in .dat gets llama.cpp's older form");
    line.add("--in-file", earlier, "Calibration data to add to; repeatable");
    TextWindows text(line);
    LlmOptions options;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, options);
    options.model = text.fit(options.model);
    if (options.model.device == Device::automatic)
        options.model.device = Device::cpu;  // only it shows its inputs

    Calibration calibration;
    for (const std::string& path : earlier) add_calibration(read_calibration(path), calibration);
    Checkpoint checkpoint = open_model(name, options, Needs::network_and_tokenizer);
    checkpoint.files.emplace_back(text.path());
    refuse_to_overwrite(output, checkpoint.files);
    {
        const OutputFile can_be_written(output);
    }
    options.model.speculation = Speculation::automatic;  // so that any MTP head is in the plan
    Placement placement = place(checkpoint, options.model);
    if (placement.speculation != Speculation::mtp) {
        options.model.speculation = Speculation::off;  // a head of another kind is no part of the model
        placement = place(checkpoint, options.model);
    }
    const Windows windows = text.read(Tokenizer(checkpoint.settings), placement);
    Model model(std::move(placement));
    {
        ProgressBar bar("reading the text", text.bytes_of(std::ssize(windows.tokens)));
        const auto progress = [&](int64_t tokens) { bar.update(text.bytes_of(tokens)); };
        add_calibration(calibrate(model, checkpoint, windows, progress), calibration);
    }
    calibration.datasets.push_back(std::filesystem::path(text.path()).filename().string());
    warn_of_unseen_experts(calibration);
    write_calibration(calibration, output);
    log_info("wrote {}: {} matrices, over {} windows of {} tokens", output, calibration.matrices.size(),
             calibration.windows, windows.length);
}

}  // namespace taruca
