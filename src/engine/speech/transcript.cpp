#include "engine/speech/transcript.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "base/json.h"
#include "base/strings.h"
#include "engine/speech/speech_model.h"

namespace taruca {
namespace {

// So that words can pass for no part of a subtitle file, and for no command to a terminal.
std::string as_line(std::string_view text, TranscriptFormat format) {
    std::string line;
    for (const char letter : text) {
        const bool is_markup = letter == '&' || letter == '<' || letter == '>';
        if (format == TranscriptFormat::vtt && is_markup) {
            line += letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : "&gt;";
            continue;
        }
        if (format == TranscriptFormat::srt && letter == '>' && line.ends_with("--")) line += ' ';
        line += static_cast<uint8_t>(letter) < ' ' ? ' ' : letter;
    }
    return std::string(trimmed(line, " ")) + "\n";
}

std::string clock_time(int64_t milliseconds, char point) {
    const int64_t seconds = milliseconds / 1000;
    return fmt::format("{:02}:{:02}:{:02}{}{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, point,
                       milliseconds % 1000);
}

constexpr std::string_view vtt_header = "WEBVTT\n\n";

std::string cue(const Segment& segment, size_t index, TranscriptFormat format) {
    const bool is_srt = format == TranscriptFormat::srt;
    const char point = is_srt ? ',' : '.';
    return fmt::format("{}{} --> {}\n{}\n", is_srt ? fmt::format("{}\n", index + 1) : "",
                       clock_time(segment.start, point), clock_time(segment.end, point),
                       as_line(segment.text, format));
}

OrderedJson describe_segments(const Transcript& transcript) {
    OrderedJson segments = OrderedJson::array();
    for (const Segment& segment : transcript.segments) {
        segments.push_back({{"id", segments.size()},
                            {"seek", segment.window.seek},
                            {"start", static_cast<double>(segment.start) / 1000},
                            {"end", static_cast<double>(segment.end) / 1000},
                            {"text", segment.text},
                            {"tokens", segment.tokens},
                            {"temperature", std::round(segment.window.temperature * 1000.0) / 1000},
                            {"avg_logprob", segment.window.average_log_probability},
                            {"compression_ratio", segment.window.compression_ratio},
                            {"no_speech_prob", segment.window.no_speech_probability}});
    }
    return segments;
}

std::string as_json(const Transcript& transcript, bool verbose) {
    OrderedJson object;
    if (verbose) {
        object["task"] = transcript.translated ? "translate" : "transcribe";
        object["language"] = language_name(transcript.language);
        object["duration"] = transcript.seconds;
    }
    object["text"] = transcript.text();
    if (verbose) object["segments"] = describe_segments(transcript);
    object["usage"] = {{"type", "duration"},
                       {"seconds", static_cast<int64_t>(std::ceil(transcript.seconds))}};
    return object.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace

std::string Transcript::text() const {
    std::string whole;
    for (const Segment& segment : segments) whole += segment.text;
    return std::string(trimmed(whole, " \n"));
}

std::optional<TranscriptFormat> find_transcript_format(std::string_view name) {
    for (int index = 0; const std::string_view known : {"text", "json", "verbose_json", "srt", "vtt"}) {
        if (name == known) return static_cast<TranscriptFormat>(index);
        ++index;
    }
    return std::nullopt;
}

std::string format_transcript(const Transcript& transcript, TranscriptFormat format) {
    using enum TranscriptFormat;
    if (format == text) return as_line(transcript.text(), format);
    if (format == json || format == verbose_json) return as_json(transcript, format == verbose_json);
    std::string cues(format == vtt ? vtt_header : "");
    for (size_t index = 0; index < transcript.segments.size(); ++index)
        cues += cue(transcript.segments[index], index, format);
    return cues;
}

std::string format_last_segment(const Transcript& transcript, TranscriptFormat format) {
    if (format == TranscriptFormat::text) return as_line(transcript.segments.back().text, format);
    if (transcript.segments.size() == 1) return format_transcript(transcript, format);
    return cue(transcript.segments.back(), transcript.segments.size() - 1, format);
}

}  // namespace taruca
