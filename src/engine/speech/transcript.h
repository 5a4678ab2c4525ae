#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace taruca {

// What the segments of one window share.
struct WindowReport {
    int64_t seek;  // where it starts, in hundredths of a second
    float temperature;
    double average_log_probability;
    double compression_ratio;  // high where the text repeats itself
    double no_speech_probability;
};

struct Segment {
    int64_t start;  // milliseconds
    int64_t end;
    std::string text;  // with the space that parts it from the one before
    std::vector<Token> tokens;
    WindowReport window;
};

struct Transcript {
    std::string language;  // its code
    bool translated;
    double seconds;
    std::vector<Segment> segments;

    std::string text() const;
};

enum class TranscriptFormat { text, json, verbose_json, srt, vtt };
inline constexpr std::string_view transcript_format_names = "text, json, verbose_json, srt, vtt";
std::optional<TranscriptFormat> find_transcript_format(std::string_view name);

// As OpenAI's API words it.
std::string format_transcript(const Transcript& transcript, TranscriptFormat format);

// The latest segment's part of that, for srt and vtt; for text, a line of its own.
std::string format_last_segment(const Transcript& transcript, TranscriptFormat format);

}  // namespace taruca
