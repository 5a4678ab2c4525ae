#pragma once

#include <string>

#include "formats/settings.h"
#include "llm/options.h"

// What Ollama keeps beside a model's weights. These do nothing unless `name` means a model in its store.
namespace taruca {

// The usual sampling parameters that are not whole numbers, by Ollama's names.
inline constexpr std::pair<const char*, float SamplingOptions::*> ollama_numbers[] = {
    {"temperature", &SamplingOptions::temperature},
    {"top_p", &SamplingOptions::top_p},
    {"min_p", &SamplingOptions::min_p},
    {"typical_p", &SamplingOptions::typical_p},
    {"repeat_penalty", &SamplingOptions::repeat_penalty},
    {"presence_penalty", &SamplingOptions::presence_penalty},
    {"frequency_penalty", &SamplingOptions::frequency_penalty}};

// Gives the model the chat template that Ollama would use. Where there is none to give, a chat is refused.
void adopt_ollama_template(const std::string& name, Settings& settings);

// Its system prompt, messages, parameters and adapters, which yield to any options that are given.
void adopt_ollama_options(const std::string& name, LlmOptions& options);

}  // namespace taruca
