#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/gguf_writer.h"
#include "formats/tokenizer_rules.h"

namespace taruca {
namespace {

// SentencePiece makes the token with the best score first, and tokenizer.json lists merges in that order.
Settings::Numbers scores_from_merges(const Settings::Texts& tokens, const Settings::Texts& merges) {
    std::unordered_map<std::string, double> ranks;
    for (std::string merge : merges) {
        if (const size_t space = merge.find(' ', 1); space != std::string::npos) merge.erase(space, 1);
        ranks.try_emplace(std::move(merge), ranks.size());
    }
    Settings::Numbers scores;
    for (const std::string& token : tokens) {
        const auto rank = ranks.find(token);
        scores.push_back(rank == ranks.end() ? -1e9 : -rank->second);
    }
    return scores;
}

// llama.cpp puts only BOS and EOS around a text, and between a pair's texts EOS and perhaps a separator.
void name_affixes(Settings& settings) {
    for (const auto& [name, key] :
         {std::pair{"bos", "taruca.tokenizer.prefix_ids"}, std::pair{"eos", "taruca.tokenizer.suffix_ids"}}) {
        if (!settings.contains(key) || settings.integers(key).size() != 1) continue;
        settings.set(fmt::format("tokenizer.ggml.{}_token_id", name), settings.integers(key).front());
        settings.set(fmt::format("tokenizer.ggml.add_{}_token", name), true);
    }
    if (!settings.flag("tokenizer.ggml.add_eos_token", false)) return;
    const int64_t end = settings.integer("tokenizer.ggml.eos_token_id");
    constexpr const char* pair_key = "taruca.tokenizer.pair_ids";
    settings.set("tokenizer.ggml.seperator_token_id", end);
    settings.set("tokenizer.ggml.add_sep_token",
                 settings.contains(pair_key) && std::ranges::count(settings.integers(pair_key), end) > 2);
}

}  // namespace

void complete_vocabulary(Settings& settings, int64_t size) {
    if (settings.contains(tokenizer_error_key)) fail("{}", settings.text(tokenizer_error_key));
    // Inkling 2's counts the rows of its tables, which are more than its tokens.
    if (const std::string key = settings.own_key("vocab_size"); !settings.contains(key))
        settings.set(key, size);
    if (!settings.contains("tokenizer.ggml.tokens")) {
        log_warning("the folder has no tokenizer, so the file will take only token ids");
        return settings.set("tokenizer.ggml.model", "none");
    }
    Settings::Texts tokens = settings.texts("tokenizer.ggml.tokens");
    Settings::Integers types = settings.integers("tokenizer.ggml.token_type");
    while (std::ssize(tokens) < size) tokens.push_back(fmt::format("[PAD{}]", tokens.size()));
    tokens.resize(size);  // a multimodal model may have tokens that only stand for images
    types.resize(size, static_cast<int64_t>(TokenType::unused));
    for (const auto& [key, value] : Settings::Map(settings.all().lower_bound("taruca.tokenizer."),
                                                  settings.all().lower_bound("taruca.tokenizer/"))) {
        if (!key.ends_with("_ids")) continue;
        Settings::Integers ids = settings.integers(key);
        std::erase_if(ids, [&](int64_t id) { return id >= size; });
        settings.set(key, std::move(ids));
    }

    const std::string model(settings.text("tokenizer.ggml.model"));
    const bool embeds = settings.contains(settings.own_key("pooling_type"));
    if (embeds || model == "bert") name_affixes(settings);
    if (model == "bert" || model == "t5") {
        if (settings.contains("taruca.tokenizer.fallback_id"))
            settings.set("tokenizer.ggml.unknown_token_id", settings.integer("taruca.tokenizer.fallback_id"));
        if (model == "t5") {
            Settings::Numbers scores = settings.numbers("tokenizer.ggml.scores");
            scores.resize(size);
            settings.set("tokenizer.ggml.scores", std::move(scores));
        }
    } else if (model == "llama") {
        settings.set("tokenizer.ggml.scores",
                     scores_from_merges(tokens, settings.texts("tokenizer.ggml.merges")));
    } else if (!settings.contains("tokenizer.ggml.pre")) {
        log_warning(
            "llama.cpp has no name for this tokenizer's rules, and may split text otherwise than Taruca");
    }
    settings.set("tokenizer.ggml.tokens", std::move(tokens));
    settings.set("tokenizer.ggml.token_type", std::move(types));
}

}  // namespace taruca
