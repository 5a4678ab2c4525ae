#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/request.h"
#include "engine/speech/speech_model.h"
#include "engine/speech/transcript.h"

namespace taruca {

struct TranscriptionOptions {
    std::string language;    // a code or a name; if empty or "auto", it is found from the first window
    bool translate = false;  // into English
    std::string prompt;      // taken as the words before the recording
    float temperature = 0;
    bool fall_back = true;   // try a window again, more at random, if its text is unlikely or repeats itself
    bool timestamps = true;  // without them, windows are cut every 30 s, even within a word
    bool carry_text = true;  // show each window the text before it
    uint64_t seed = 0;
};

// Throws if the model cannot do as the options ask.
void validate(const TranscriptionOptions& options, const SpeechModel& model);

// Has an engine do one request, and returns the last update.
using RequestRunner = std::function<Update(Request)>;

// A window at a time, each from where the last whole segment ended. `on_segment` sees the transcript grow.
Transcript transcribe(const SpeechModel& model, std::span<const float> samples,
                      const TranscriptionOptions& options, const RequestRunner& run,
                      const std::function<void(const Transcript&)>& on_segment);

}  // namespace taruca
