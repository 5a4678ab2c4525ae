#include "cli/calibrating.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "cli/own_text.h"
#include "models/registry.h"
#include "os/progress.h"
#include "tools/calibrate.h"
#include "tools/sensitivity.h"

namespace taruca {
namespace {

using Placer = std::function<Placement(const Checkpoint&, const ModelOptions&)>;

constexpr int own_text_tokens = 16384;

// In 8 bits, which is twice as fast as 16 and as good a guide, or else in whatever fits. Only weights that
// are as stored can stay on disk.
Placement place_smaller(const Checkpoint& checkpoint, CalibrationOptions options,
                        const Placer& place_it = place) {
    if (options.quantize || !options.may_quantize) return place_it(checkpoint, options);
    for (const char* mix : {"q8_0", "q4_0", "q3_k_s"}) {
        options.quantize = {mix};
        if (Placement placement = place_it(checkpoint, options); placement.fits()) return placement;
    }
    Placement smallest = place_it(checkpoint, options);
    options.quantize.reset();
    Placement stored = place_it(checkpoint, options);
    return std::move(stored.fits() ? stored : smallest);
}

// With as many texts at once as the precision of one alone leaves room for.
Placement place_for_writing(const Checkpoint& checkpoint, CalibrationOptions options) {
    options.context = std::min(256, trained_context(checkpoint));
    options.speculation = Speculation::off;
    Placement one = place_smaller(checkpoint, options);
    options.quantize = one.options.quantize;
    for (options.sequences = options.output_rows = 64; options.sequences > 1; options.sequences /= 2) {
        options.concurrent = options.sequences;
        if (Placement many = place(checkpoint, options); many.fits()) return many;
    }
    return one;
}

// With its MTP head, if it has one. A head of another kind is no part of the model.
Placement place_for_reading(const Checkpoint& checkpoint, CalibrationOptions options, bool full) {
    const auto place_it = [&] {
        return full ? place_smaller(checkpoint, options) : place(checkpoint, options);
    };
    options.speculation = Speculation::automatic;
    Placement placement = place_it();
    if (placement.speculation == Speculation::mtp) return placement;
    options.speculation = Speculation::off;
    return place_it();
}

struct Weighing {
    Placement placement;
    std::vector<std::string> names;  // of the matrices that have noise, by AdapterId
};

// The noise takes memory too, so it has a say in the precision.
Weighing place_for_weighing(const Checkpoint& checkpoint, const CalibrationOptions& options) {
    std::vector<std::string> names;
    const auto with_noise = [&](const Checkpoint& model, const ModelOptions& own) {
        Placement placement = place(model, own);
        names = add_noise_adapters(placement, model);
        return placement;
    };
    Placement placement =
        place_smaller(checkpoint, {for_sensitivities(options), options.may_quantize}, with_noise);
    require_fit(placement);
    return {std::move(placement), std::move(names)};
}

void warn_if_coarse(const Placement& placement, std::string_view stage) {
    const std::optional<Quantization>& quantize = placement.options.quantize;
    if (!quantize || quantize->mix == "q8_0") return;
    log_warning("{} in {}, since q8_0 does not fit; with more memory, the calibration would be better", stage,
                quantize->mix);
}

// Runs work(progress) under a bar, and says how long it took.
auto in_steps(const std::string& label, int64_t steps, const auto& work) {
    const Stopwatch stopwatch;
    std::optional<ProgressBar> bar(std::in_place, label, steps, 0, ProgressBar::Unit::steps);
    auto result = work([&](int64_t done) { bar->update(done); });
    bar.reset();
    log_info("{} took {:.0f} s", label, stopwatch.seconds());
    return result;
}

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

Calibration run_calibration(const Checkpoint& checkpoint, CalibrationOptions options, TextWindows& text,
                            bool full) {
    if (options.device == Device::automatic) options.device = Device::cpu;  // only it shows its inputs
    if ((full || !text.path()) && options.device != Device::cpu)
        fail_usage("a calibration runs on the CPU; drop --device");
    if (!options.cluster.expired())
        fail("a calibration cannot run on several ranks; start it without mpirun");
    const uint64_t budget = options.memory ? *options.memory : default_budget();
    options.memory = budget;
    const Tokenizer tokenizer(checkpoint.settings);

    CalibrationOptions reading = options;
    if (full) {
        reading.memory = budget / 8 * 7;     // the rest is for correlations, with whatever the model leaves
        reading.output_rows = reading.rows;  // which are read and written once for each step
    }
    Placement reader = place_for_reading(checkpoint, reading, full);
    require_fit(reader);
    if (reader.plan.encoder_pass()) fail("a model with an encoder cannot be calibrated on a plain text");
    if (reader.embedding && (full || !text.path()))
        fail("a model for embeddings can only be calibrated by 'taruca imatrix -f TEXT', without --full");
    std::optional<Weighing> weighing;  // placed now, so that a refusal does not wait for the text
    if (full) weighing = place_for_weighing(checkpoint, options);
    if (weighing && !options.quantize) {
        warn_if_coarse(weighing->placement, "weighing the matrices");
        warn_if_coarse(reader, "reading the text");
    }

    if (!text.path()) {
        Model model(place_for_writing(checkpoint, options));
        const int64_t count = text.max_windows() ? int64_t{*text.max_windows()} * reader.context
                                                 : round_up(own_text_tokens, reader.context);
        text.use(in_steps("writing a text", count, [&](const auto& progress) {
            return write_own_text(model, checkpoint.settings, tokenizer, count, progress);
        }));
    }
    const Windows windows = text.read(tokenizer, reader);

    Sensitivities sensitivities;
    if (weighing) {
        const std::vector<std::string>& names = weighing->names;
        Model model(std::move(weighing->placement));
        sensitivities = in_steps("weighing the matrices", std::ssize(names), [&](const auto& progress) {
            return measure_sensitivities(model, checkpoint, names, windows, progress);
        });
    }

    const auto spare_bytes = full ? std::optional(budget - reader.total_bytes()) : std::nullopt;
    Model model(std::move(reader));
    Calibration calibration = in_steps(
        "reading the text", std::ssize(windows.tokens),
        [&](const auto& progress) { return calibrate(model, checkpoint, windows, spare_bytes, progress); });
    calibration.sensitivities = std::move(sensitivities);
    calibration.datasets = {text.path() ? std::filesystem::path(*text.path()).filename().string()
                                        : "the model's own text"};
    warn_of_unseen_experts(calibration);
    return calibration;
}

}  // namespace taruca
