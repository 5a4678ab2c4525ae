#include "models/embedding_task.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "models/checks.h"
#include "models/registry.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr auto pooling_names = std::to_array<std::string_view>({"none", "mean", "first", "last", "rank"});
constexpr const char* chosen_key = "taruca.embedding.chosen";  // since a pooling_type of 0 may mean nothing
constexpr const char* template_key = "tokenizer.chat_template.rerank";

int rows_of(const Checkpoint& checkpoint, std::string_view name) {
    if (!checkpoint.holds(name)) return 0;
    return static_cast<int>(std::min<int64_t>(find_tensor(checkpoint, name).row_count(), max_size));
}

std::optional<Pooling> stated_pooling(const Checkpoint& checkpoint) {
    const std::string key = checkpoint.settings.own_key("pooling_type");
    const int64_t number = checkpoint.settings.integer(key, -1);
    if (number == -1 || number == UINT32_MAX) return std::nullopt;
    return static_cast<Pooling>(read_size(checkpoint.settings, key, {0, static_cast<int>(Pooling::rank)}));
}

// ModernBERT's head takes the first token or the mean, and llama.cpp's converter does not say which.
Pooling pooling_for_ranks(const Checkpoint& checkpoint, bool bidirectional) {
    const Settings& settings = checkpoint.settings;
    const std::string key = settings.own_key("classifier.pooling_type");
    Pooling usual = bidirectional ? Pooling::first : Pooling::last;
    if (bidirectional && checkpoint.holds("cls.norm.weight") && !settings.contains(key)) {
        if (!lower_case(settings.text("general.name", "")).starts_with("gte")) {
            fail(
                "the reranker's file does not say how it pools; use its Hugging Face folder, or give "
                "--override-kv {}=int:1 if the classifier_pooling in its config.json is 'mean', or int:2 "
                "if it is 'cls'",
                key);
        }
        usual = Pooling::mean;
    }
    const Allowed<int> allowed{static_cast<int>(Pooling::mean), static_cast<int>(Pooling::last),
                               static_cast<int>(usual)};
    return static_cast<Pooling>(read_size(settings, key, allowed));
}

// A file of Taruca's own, like one with --pooling, is taken at its word.
void require_dense_layers(const Checkpoint& checkpoint) {
    if (checkpoint.settings.architecture() != "gemma-embedding" || checkpoint.holds("dense_2.weight") ||
        checkpoint.settings.flag(chosen_key, false))
        return;
    fail(
        "the model lacks EmbeddingGemma's dense layers (dense_2.weight), which llama.cpp's converter leaves "
        "out by default; use its whole Hugging Face folder, with modules.json, or a file that has them. "
        "With a file, --pooling mean gives vectors that differ from the model's");
}

// As the model cards have them.
std::string qwen_template(bool with_vision) {
    const std::string start =
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
        "Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
        "<|im_start|>user\n<Instruct>: ";
    if (with_vision) {
        return start +
               "Given a search query, retrieve relevant candidates that answer the query."
               "<Query>:{query}\n<Document>:{document}<|im_end|>\n<|im_start|>assistant\n";
    }
    return start +
           "Given a web search query, retrieve relevant passages that answer the query\n"
           "<Query>: {query}\n<Document>: {document}<|im_end|>\n"
           "<|im_start|>assistant\n<think>\n\n</think>\n\n";
}

void add_yes_and_no(Checkpoint& checkpoint) {
    const Settings::Texts labels = {"yes", "no"};
    const Settings::Texts& tokens = checkpoint.settings.texts("tokenizer.ggml.tokens");
    const Tensor& output =
        find_tensor(checkpoint, checkpoint.holds("output.weight") ? "output.weight" : "token_embd.weight");
    std::vector<int64_t> rows;
    for (const std::string& label : labels) {
        rows.push_back(std::ranges::find(tokens, label) - tokens.begin());
        if (rows.back() >= std::min<int64_t>(std::ssize(tokens), output.row_count()))
            fail("the model cannot rerank: it has no head for that, and no token '{}'", label);
    }
    Tensor head = gather_rows(output, rows);
    head.name = "cls.output.weight";
    checkpoint.tensors.emplace("cls.output.weight", std::move(head));
    checkpoint.settings.set(checkpoint.settings.own_key("classifier.output_labels"), labels);
}

void make_qwen_reranker(Checkpoint& checkpoint) {
    Settings& settings = checkpoint.settings;
    if (!checkpoint.holds("cls.output.weight")) add_yes_and_no(checkpoint);
    if (settings.contains(template_key)) return;
    settings.set(template_key, rerank_template(settings));
    constexpr const char* names_key = "tokenizer.chat_templates";
    Settings::Texts names = settings.contains(names_key) ? settings.texts(names_key) : Settings::Texts();
    names.emplace_back("rerank");
    settings.set(names_key, std::move(names));
}

}  // namespace

std::optional<Pooling> find_pooling(std::string_view name) {
    const auto* const found = std::ranges::find(pooling_names, name == "cls" ? "first" : name);
    if (found == pooling_names.end()) return std::nullopt;
    return static_cast<Pooling>(found - pooling_names.begin());
}

std::optional<EmbeddingTask> embedding_task(const Checkpoint& checkpoint) {
    const Settings& settings = checkpoint.settings;
    const bool bidirectional = is_encoder(checkpoint);
    const std::optional<Pooling> stated = stated_pooling(checkpoint);
    if (!bidirectional && stated.value_or(Pooling::none) == Pooling::none &&
        !settings.flag(chosen_key, false))
        return std::nullopt;

    require_dense_layers(checkpoint);
    const int labels = rows_of(checkpoint, "cls.output.weight");
    const Pooling pooling = stated.value_or(labels > 0 ? Pooling::rank : Pooling::mean);
    const bool ranks = pooling == Pooling::rank;
    const std::string labels_key = checkpoint.settings.own_key("classifier.output_labels");
    const bool yes_first = ranks && settings.contains(labels_key) && !settings.texts(labels_key).empty() &&
                           settings.texts(labels_key).front() == "yes";
    return EmbeddingTask{
        .pooling = ranks ? pooling_for_ranks(checkpoint, bidirectional) : pooling,
        .ranks = ranks,
        .bidirectional = bidirectional,
        .normalizes = ranks ? !bidirectional
                            : pooling != Pooling::none && settings.flag("taruca.embedding.normalize", true),
        .vocabulary_size = rows_of(checkpoint, "token_embd.weight"),
        .token_types = rows_of(checkpoint, "token_types.weight"),
        .relevant_label = labels == 2 && !yes_first ? 1 : 0};
}

std::string rerank_template(const Settings& settings) {
    std::string stated(settings.text(template_key, ""));
    // llama.cpp's converter gives Qwen3-VL-Reranker the prompt of the model without vision.
    const bool is_usual = stated.empty() || stated == qwen_template(false);
    if (!is_usual || !settings.architecture().starts_with("qwen3")) return stated;
    return qwen_template(settings.architecture().starts_with("qwen3vl"));
}

void choose_pooling(Checkpoint& checkpoint, Pooling pooling) {
    checkpoint.settings.set(checkpoint.settings.own_key("pooling_type"), static_cast<int64_t>(pooling));
    checkpoint.settings.set(chosen_key, true);
    if (pooling == Pooling::rank && checkpoint.settings.architecture().starts_with("qwen3"))
        make_qwen_reranker(checkpoint);
}

}  // namespace taruca
