#include "engine/speech/transcribe.h"

#include <cstdio>

#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "engine/speech/speech_model.h"
#include "llm/loaded_llm.h"
#include "media/audio.h"

namespace taruca {

void transcribe_command(CommandLine& line) {
    std::string name;
    std::string file;
    std::string format_name = "text";
    TranscriptionOptions options;
    std::optional<float> temperature;
    std::optional<int64_t> seed;
    bool no_timestamps = false;
    bool no_context = false;
    bool no_fallback = false;
    line.add_required("MODEL", name, "A Whisper model: a GGUF file, a Hugging Face folder or a hub name");
    line.add_required("FILE", file, "The recording, or - for standard input");
    line.add("--format", format_name, fmt::format("One of {} (default: text)", transcript_format_names));
    line.add("-l,--language", options.language, "The language spoken, such as de (default: detected)");
    line.add("--translate", options.translate, "Write English, whatever is spoken");
    line.add("-p,--prompt", options.prompt, "Text that sets the spelling of names, and the style");
    line.add("--temp", temperature, "The temperature of the first try at each window (default: 0)");
    line.add("--seed", seed, "For temperatures above 0 (default: 0)");
    line.add("--no-fallback", no_fallback, "Keep the first try, even if it is unlikely or repeats itself");
    line.add("--no-context", no_context, "Do not show a window the text before it");
    line.add("--no-timestamps", no_timestamps, "Have the model write no times, and cut every 30 s");
    LlmOptions model_options;
    add_options(line, model_options, {OptionGroup::device, OptionGroup::loading});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, model_options);
    model_options.model.output_rows = 1;
    model_options.text_only = true;
    require_utf8(options.prompt, "-p");
    const std::optional<TranscriptFormat> format = find_transcript_format(format_name);
    if (!format) {
        fail_usage("--format is '{}', but must be one of {}", format_name, transcript_format_names);
    }
    options.temperature = temperature.value_or(0);
    options.seed = seed.value_or(0);
    options.timestamps = !no_timestamps;
    options.carry_text = !no_context;
    options.fall_back = !no_fallback;

    const std::vector<float> samples = read_audio(file);
    Llm llm(name, model_options, Needs::network_and_tokenizer);
    const SpeechModel speech(llm.checkpoint.settings, llm.tokenizer, llm.context);
    validate(options, speech);
    LoadedLlm loaded(llm);

    const bool streams = format != TranscriptFormat::json && format != TranscriptFormat::verbose_json;
    const auto show = [&](const Transcript& so_far) {
        if (streams) fmt::print("{}", format_last_segment(so_far, *format));
        std::fflush(stdout);
    };
    const Stopwatch stopwatch;
    const Transcript transcript = transcribe(
        speech, samples, options, [&](Request request) { return loaded.run_to_end(std::move(request)); },
        show);
    if (!streams || (transcript.segments.empty() && format == TranscriptFormat::vtt))
        fmt::print("{}", format_transcript(transcript, *format));
    log_info("{:.1f} s of {} in {:.3f} s", transcript.seconds,
             transcript.segments.empty() ? "no speech" : language_name(transcript.language),
             stopwatch.seconds());
}

}  // namespace taruca
