#include "tools/perplexity.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "cli/text_windows.h"
#include "llm/open_model.h"
#include "os/machine.h"
#include "os/progress.h"

namespace taruca {
namespace {

// Control tokens may differ, because fine-tunes rename the spare ones.
void check_same_tokens(const Tokenizer& tokenizer, const Tokenizer& baseline) {
    for (Token token = 0; token < std::min(tokenizer.size(), baseline.size()); ++token) {
        if (tokenizer.is_control(token) || baseline.is_control(token)) continue;
        if (tokenizer.bytes(token) == baseline.bytes(token)) continue;
        fail(
            "the vocabularies differ: token {} is '{}' in the model, but '{}' in the --against model; "
            "compare two versions of one model",
            token, tokenizer.bytes(token), baseline.bytes(token));
    }
}

Placement place_baseline(const std::string& name, ModelOptions options, const Placement& model,
                         const Tokenizer& tokenizer) {
    options.cache_type = TensorType::f32;
    options.quantize.reset();
    options.adapters.clear();
    options.memory = model.budget;
    const Checkpoint checkpoint = open_model(name, Needs::network_and_tokenizer);
    Placement baseline = place(checkpoint, options);
    if (baseline.vocabulary_size() != model.vocabulary_size()) {
        fail(
            "the vocabularies differ: the model has {} tokens, but the --against model has {}; "
            "compare two versions of one model",
            model.vocabulary_size(), baseline.vocabulary_size());
    }
    check_same_tokens(tokenizer, Tokenizer(checkpoint.settings));
    if (model.total_bytes() + baseline.total_bytes() > model.budget) {
        fail(
            "the two models do not fit in memory: the model needs {} and the --against model {}, but the "
            "budget is {}; use a shorter window (-c) or a smaller --against model, or raise the budget "
            "with --memory",
            format_size(model.total_bytes()), format_size(baseline.total_bytes()), format_size(model.budget));
    }
    return baseline;
}

void print_quality_table(const Windows& windows, const Quality& quality) {
    const auto print = [](std::string_view name, Estimate estimate, int digits) {
        fmt::print("{:<22}{:.{}f} +/- {:.{}f}\n", name, estimate.value, digits, estimate.standard_error,
                   digits);
    };
    fmt::print("{:<22}{} of {} tokens\n", "windows", windows.count(), windows.length);
    fmt::print("{:<22}{}\n", "scored tokens", windows.scored_tokens());
    print("perplexity", quality.perplexity, 4);
    if (!quality.comparison) return;
    const Comparison& comparison = *quality.comparison;
    print("baseline perplexity", comparison.baseline_perplexity, 4);
    print("mean KL divergence", comparison.divergence, 6);
    fmt::print("{:<22}{:.6f}\n", "  median", comparison.median_divergence);
    fmt::print("{:<22}{:.6f}\n", "  99th percentile", comparison.divergence_percentile_99);
    fmt::print("{:<22}{:.6f}\n", "  largest", comparison.largest_divergence);
    const auto [share, error] = comparison.top_token_agreement;
    fmt::print("{:<22}{:.2f}% +/- {:.2f}%\n", "top-token agreement", 100 * share, 100 * error);
}

void print_quality_json(const Windows& windows, const Quality& quality) {
    OrderedJson object;
    const auto add = [&](const std::string& name, Estimate estimate) {
        object[name] = estimate.value;
        object[name + "_standard_error"] = estimate.standard_error;
    };
    object["windows"] = windows.count();
    object["window_tokens"] = windows.length;
    object["scored_tokens"] = windows.scored_tokens();
    add("perplexity", quality.perplexity);
    if (quality.comparison) {
        const Comparison& comparison = *quality.comparison;
        add("baseline_perplexity", comparison.baseline_perplexity);
        add("kl_divergence", comparison.divergence);
        object["kl_divergence_median"] = comparison.median_divergence;
        object["kl_divergence_p99"] = comparison.divergence_percentile_99;
        object["kl_divergence_max"] = comparison.largest_divergence;
        add("top_token_agreement", comparison.top_token_agreement);
    }
    fmt::print("{}\n", object.dump(2));
}

}  // namespace

void perplexity_command(CommandLine& line) {
    std::string name;
    std::optional<std::string> baseline_name;
    bool json = false;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder or a hub name");
    TextWindows text(line);
    line.add("--against", baseline_name, "Compare with this model, run as stored with an f32 cache");
    line.add("--json", json, "Print a JSON object");
    LlmOptions options;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, options);
    options.model = text.fit(options.model);

    const Checkpoint checkpoint = open_model(name, options, Needs::network_and_tokenizer);
    const Tokenizer tokenizer(checkpoint.settings);
    Placement placement = place(checkpoint, options.model);
    const Windows windows = text.read(tokenizer, placement);
    require_fit(placement);

    std::optional<Model> baseline;
    if (baseline_name) baseline.emplace(place_baseline(*baseline_name, options.model, placement, tokenizer));
    Model model(std::move(placement));
    const Quality quality = [&] {
        ProgressBar bar("scoring the text", text.bytes_of(std::ssize(windows.tokens)));
        return measure_quality(model, baseline ? &*baseline : nullptr, windows,
                               options.model.threads.value_or(default_thread_count()),
                               [&](int64_t done) { bar.update(text.bytes_of(done)); });
    }();
    (json ? print_quality_json : print_quality_table)(windows, quality);
}

}  // namespace taruca
