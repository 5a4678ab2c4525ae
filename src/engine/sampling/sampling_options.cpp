#include "engine/sampling/sampling_options.h"

#include <limits>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"

namespace taruca {
namespace {

// Each is searched for at every token.
constexpr size_t max_breakers = 256;
constexpr size_t max_steps = 32;

struct StepNames {
    std::string_view name;
    std::string_view synonyms;  // in lower case, with no hyphen or underscore
    char letter;
};

// By SamplerStep.
constexpr StepNames step_names[] = {{"penalties", "penalties", 'e'},
                                    {"dry", "dry", 'd'},
                                    {"top_n_sigma", "topnsigma", 's'},
                                    {"top_k", "topk", 'k'},
                                    {"typ_p", "typp typ typical typicalp", 'y'},
                                    {"top_p", "topp nucleus", 'p'},
                                    {"min_p", "minp", 'm'},
                                    {"xtc", "xtc", 'x'},
                                    {"temperature", "temperature temp", 't'},
                                    {"infill", "infill", 'i'},
                                    {"adaptive_p", "adaptivep", 'a'}};

void add_step(std::vector<SamplerStep>& steps, const StepNames* found, std::string_view given) {
    if (found == std::end(step_names)) {
        std::string known;
        for (const StepNames& step : step_names)
            known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", step.name, step.letter);
        fail("there is no sampler '{:.40}'; there are {}", given, known);
    }
    if (steps.size() == max_steps) fail("there may be at most {} samplers", max_steps);
    steps.push_back(static_cast<SamplerStep>(found - step_names));
}

template <class Number>
void recommend(SamplingOptions& options, Number SamplingOptions::* field, const Settings& settings,
               std::string_view key) {
    if (!settings.contains(key)) return;
    try {
        SamplingOptions changed = options;
        if constexpr (!std::is_same_v<Number, float>) {
            changed.*field = std::clamp<int64_t>(settings.integer(key), std::numeric_limits<int>::min(),
                                                 std::numeric_limits<int>::max());
        } else {
            changed.*field = static_cast<float>(settings.number(key));
        }
        validate(changed, 0);
        options = changed;
    } catch (const Error& error) {
        log_warning("ignoring the model's {}: {}", key, error.what());
    }
}

// Empty if it is absent or bad.
template <class List>
List recommended_list(const Settings& settings, const List& (Settings::*read)(std::string_view) const,
                      std::string_view key) {
    try {
        if (settings.contains(key)) return (settings.*read)(key);
    } catch (const Error& error) {
        log_warning("ignoring the model's {}: {}", key, error.what());
    }
    return {};
}

std::vector<Token> listed_tokens(const Settings& settings, std::string_view key) {
    std::vector<Token> tokens;
    std::ranges::copy_if(recommended_list(settings, &Settings::integers, key), std::back_inserter(tokens),
                         [](int64_t token) { return token >= 0 && std::in_range<Token>(token); });
    return tokens;
}

// Each ends with -1.
std::vector<std::vector<Token>> listed_words(const Settings& settings, std::string_view key) {
    std::vector<std::vector<Token>> words;
    std::vector<Token> word;
    for (const int64_t token : recommended_list(settings, &Settings::integers, key)) {
        if (token >= 0) {
            word.push_back(static_cast<Token>(std::min<int64_t>(token, std::numeric_limits<Token>::max())));
        } else if (!word.empty()) {
            words.push_back(std::exchange(word, {}));
        }
    }
    return words;
}

std::optional<std::vector<SamplerStep>> recommended_order(const Settings& settings) {
    constexpr std::string_view key = "general.sampling.sequence";
    try {
        if (!settings.text(key, "").empty()) return steps_from_names(settings.text(key));
    } catch (const Error& error) {
        log_warning("ignoring the model's {}: {}", key, error.what());
    }
    return std::nullopt;
}

void require(bool valid, std::string_view name, auto value, std::string_view expected) {
    if (!valid) fail("{} is {}, but must be {}", name, value, expected);
}

}  // namespace

// Older clients still list tail-free sampling, which llama.cpp has dropped.
std::vector<SamplerStep> steps_from_names(std::string_view names) {
    std::vector<SamplerStep> steps;
    for (const std::string_view name : split(names, ";, ")) {
        std::string word = lower_case(name);
        std::erase_if(word, [](char letter) { return letter == '-' || letter == '_'; });
        const auto is_it = [&](const StepNames& step) { return has_word(step.synonyms, word); };
        if (!has_word("tfs tfsz", word)) add_step(steps, std::ranges::find_if(step_names, is_it), name);
    }
    return steps;
}

std::vector<SamplerStep> steps_from_letters(std::string_view letters) {
    std::vector<SamplerStep> steps;
    for (const char letter : letters) {
        if (letter != 'f')
            add_step(steps, std::ranges::find(step_names, letter, &StepNames::letter), letters);
    }
    return steps;
}

std::string_view name_of(SamplerStep step) {
    return step_names[static_cast<size_t>(step)].name;
}

SamplingOptions recommended_sampling(const Settings& settings) {
    SamplingOptions options;
    recommend(options, &SamplingOptions::temperature, settings, "general.sampling.temp");
    recommend(options, &SamplingOptions::top_k, settings, "general.sampling.top_k");
    recommend(options, &SamplingOptions::top_p, settings, "general.sampling.top_p");
    recommend(options, &SamplingOptions::min_p, settings, "general.sampling.min_p");
    recommend(options, &SamplingOptions::repeat_penalty, settings, "general.sampling.penalty_repeat");
    options.repeat_covers_all = settings.contains("taruca.sampling.repeat_covers_all");
    recommend(options, &SamplingOptions::penalty_window, settings, "general.sampling.penalty_last_n");
    recommend(options, &SamplingOptions::xtc_probability, settings, "general.sampling.xtc_probability");
    recommend(options, &SamplingOptions::xtc_threshold, settings, "general.sampling.xtc_threshold");
    recommend(options, &SamplingOptions::mirostat, settings, "general.sampling.mirostat");
    recommend(options, &SamplingOptions::mirostat_tau, settings, "general.sampling.mirostat_tau");
    recommend(options, &SamplingOptions::mirostat_eta, settings, "general.sampling.mirostat_eta");
    options.order = recommended_order(settings);
    recommend(options, &SamplingOptions::typical_p, settings, "taruca.sampling.typical_p");
    recommend(options, &SamplingOptions::no_repeat_ngram, settings, "taruca.sampling.no_repeat_ngram_size");
    recommend(options, &SamplingOptions::min_length, settings, "taruca.sampling.min_length");
    recommend(options, &SamplingOptions::min_reply_length, settings, "taruca.sampling.min_new_tokens");
    options.bad_words = listed_words(settings, "taruca.sampling.bad_words_ids");
    options.suppressed = listed_tokens(settings, "tokenizer.ggml.suppress_tokens");
    options.suppressed_first = listed_tokens(settings, "taruca.sampling.begin_suppress_tokens");
    if (const std::string_view keys = settings.text("taruca.sampling.unsupported", ""); !keys.empty())
        log_warning("ignoring the model's {}, which Taruca does not support", keys);
    return options;
}

std::vector<std::string> recommended_stop_strings(const Settings& settings) {
    std::vector<std::string> texts =
        recommended_list(settings, &Settings::texts, "taruca.sampling.stop_strings");
    std::erase(texts, "");
    return texts;
}

void validate(const SamplingOptions& options, int vocabulary_size) {
    const auto within = [](std::string_view name, float value, float lowest, float highest) {
        if (value >= lowest && value <= highest) return;
        fail("{} is {}, but must be from {} to {}", name, value, lowest, highest);
    };
    // The wide limits only keep the arithmetic finite.
    within("the temperature", options.temperature, 0, 1000);
    within("top-p", options.top_p, 0, 1);
    within("min-p", options.min_p, 0, 1);
    within("the repeat penalty", options.repeat_penalty, 0.001F, 1000);
    within("the presence penalty", options.presence_penalty, -1000, 1000);
    within("the frequency penalty", options.frequency_penalty, -1000, 1000);
    within("typical-p", options.typical_p, 0, 1);
    within("the XTC probability", options.xtc_probability, 0, 1);
    within("the XTC threshold", options.xtc_threshold, 0, 1);
    within("the DRY multiplier", options.dry_multiplier, 0, 1000);
    within("the DRY base", options.dry_base, 0, 1000);
    within("top-n-sigma", options.top_n_sigma, -1000, 1000);
    within("the range of the temperature", options.dynatemp_range, -1000, 1000);
    within("the exponent of the temperature", options.dynatemp_exponent, 0, 1000);
    within("the adaptive target", options.adaptive_target, -1000, 1);
    within("the adaptive decay", options.adaptive_decay, 0, 0.99F);
    within("mirostat's target", options.mirostat_tau, 0, 1000);
    within("mirostat's learning rate", options.mirostat_eta, 0, 1000);
    require(options.mirostat >= 0 && options.mirostat <= 2, "mirostat", options.mirostat, "0, 1 or 2");
    require(options.min_keep >= 0, "min-keep", options.min_keep, "0 or more");
    require(options.dry_allowed_length >= 0, "the DRY allowed length", options.dry_allowed_length,
            "0 or more");
    require(options.dry_window >= -1, "the DRY window", options.dry_window,
            "0 or more, or -1 for all tokens");
    require(options.dry_breakers.size() <= max_breakers, "the number of DRY sequence breakers",
            options.dry_breakers.size(), fmt::format("at most {}", max_breakers));
    for (const std::string& breaker : options.dry_breakers) {
        require(!breaker.empty() && breaker.size() <= max_dry_breaker_bytes,
                "the length of a DRY sequence breaker", breaker.size(),
                fmt::format("from 1 to {} bytes", max_dry_breaker_bytes));
    }
    require(options.top_k >= 0, "top-k", options.top_k, "positive, or 0 for all tokens");
    require(options.repeat_window() >= -1, "the penalty window", options.repeat_window(),
            "0 or more, or -1 for all tokens");
    for (const auto& [token, bias] : options.biases) {
        if (token < 0 || token >= vocabulary_size) {
            fail("a logit bias names token {}, but the model's tokens are 0 to {}", token,
                 vocabulary_size - 1);
        }
        require(bias <= 1e6F, "a logit bias", bias, "a number up to 1000000, or -inf to ban the token");
    }
}

}  // namespace taruca
