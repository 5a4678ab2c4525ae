#pragma once

#include "engine/request.h"
#include "protocols/field.h"

namespace taruca {

class Llm;

// Sampling, limits, stop strings and adapters, over the model's defaults. Every route takes the fields of
// every API, since clients mix them.
Request read_request_options(const Field& body, const Llm& model);

// A list of {id, scale}, as scales by AdapterId. A LoRA that it leaves out is off.
std::vector<float> read_lora_scales(const Field& list, const Llm& model);

Token read_token(const Field& token, const Llm& model);

struct FloatOption {
    const char* name;
    float SamplingOptions::* member;
    double min;
    double max;
};

struct IntegerOption {
    const char* name;
    int SamplingOptions::* member;
    int min;
    int max = std::numeric_limits<int>::max();
};

inline constexpr FloatOption float_options[] = {
    {"temperature", &SamplingOptions::temperature, -1000, 1000},
    {"top_p", &SamplingOptions::top_p, 0, 1},
    {"min_p", &SamplingOptions::min_p, 0, 1},
    {"typical_p", &SamplingOptions::typical_p, 0, 1},
    {"repeat_penalty", &SamplingOptions::repeat_penalty, 0.001, 1000},
    {"presence_penalty", &SamplingOptions::presence_penalty, -1000, 1000},
    {"frequency_penalty", &SamplingOptions::frequency_penalty, -1000, 1000},
    {"dry_multiplier", &SamplingOptions::dry_multiplier, 0, 1000},
    {"dry_base", &SamplingOptions::dry_base, 0, 1000},
    {"xtc_probability", &SamplingOptions::xtc_probability, 0, 1},
    {"xtc_threshold", &SamplingOptions::xtc_threshold, 0, 1},
    {"top_n_sigma", &SamplingOptions::top_n_sigma, -1000, 1000},
    {"dynatemp_range", &SamplingOptions::dynatemp_range, -1000, 1000},
    {"dynatemp_exponent", &SamplingOptions::dynatemp_exponent, 0, 1000},
    {"adaptive_target", &SamplingOptions::adaptive_target, -1000, 1},
    {"adaptive_decay", &SamplingOptions::adaptive_decay, 0, 0.99},
    {"mirostat_tau", &SamplingOptions::mirostat_tau, 0, 1000},
    {"mirostat_eta", &SamplingOptions::mirostat_eta, 0, 1000}};

inline constexpr IntegerOption integer_options[] = {
    {"top_k", &SamplingOptions::top_k, -1},
    {"min_keep", &SamplingOptions::min_keep, 0},
    {"mirostat", &SamplingOptions::mirostat, 0, 2},
    {"dry_allowed_length", &SamplingOptions::dry_allowed_length, 0},
    {"dry_penalty_last_n", &SamplingOptions::dry_window, -1}};

}  // namespace taruca
