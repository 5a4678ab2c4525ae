#pragma once

#include <memory>
#include <vector>

#include "engine/speech/speech_model.h"
#include "text/constraint.h"

namespace taruca {

// One try at one window.
struct Attempt {
    std::vector<Token> tokens;   // with any end token
    double log_probability = 0;  // their sum, each among the tokens that the rules allowed
};

// Whisper's rules for a reply, which they also record. With timestamps, it is a row of segments, each of
// which has a time before and after its words.
std::unique_ptr<Constraint> make_speech_rules(const SpeechModel& model, bool timestamps,
                                              std::shared_ptr<Attempt> attempt);

}  // namespace taruca
