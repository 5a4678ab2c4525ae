#include "runtime/drafting.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "models/head.h"
#include "models/registry.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/load/quantizer.h"
#include "runtime/placement.h"

namespace taruca {
namespace {

constexpr int max_padding = 1024;

Speculation speculation_with(HeadKind kind) {
    if (kind == HeadKind::assistant) return Speculation::assistant;
    return kind == HeadKind::eagle3 ? Speculation::eagle3 : Speculation::dflash;
}

// As --spec has it.
std::string_view word_for(Speculation kind) {
    return kind == Speculation::eagle3 ? "eagle3" : kind == Speculation::dflash ? "dflash" : "mtp";
}

Drafting given_drafting(const Checkpoint& model, const Checkpoint& given, Speculation asked) {
    using enum Speculation;
    const std::optional<HeadKind> head = head_kind(given);
    const bool is_open = asked == automatic || asked == draft_model;
    if (head && (is_open || word_for(asked) == word_for(speculation_with(*head)))) {
        require_suitable_head(model, given);
        return {.kind = speculation_with(*head), .head = given};
    }
    if (asked == mtp ? has_mtp_head(given) : is_open && is_mtp_only(given))
        return {mtp, with_mtp_head(model, &given)};
    if (is_open) return {draft_model};
    if (!head && !is_mtp_only(given)) build_plan(given);  // it may be a head with a fault
    fail("--spec {} needs {}, and the draft model has none; drop --spec to draft with it", word_for(asked),
         describe_head(asked));
}

}  // namespace

std::string_view describe_head(Speculation kind) {
    using enum Speculation;
    if (kind == mtp) return "an MTP head";
    if (kind == eagle3) return "an EAGLE-3 head";
    if (kind == dflash) return "a DFlash head";
    return kind == assistant ? "an assistant" : "";
}

std::vector<std::string_view> head_prefixes(Speculation asked) {
    using enum Speculation;
    if (asked == automatic) return {"mtp-", "dflash-", "eagle3-"};
    if (asked == off || asked == lookup) return {};
    return {asked == eagle3 ? "eagle3-" : asked == dflash ? "dflash-" : "mtp-"};
}

std::vector<Drafting> drafting_choices(const Checkpoint& model, const ModelOptions& options) {
    using enum Speculation;
    const Speculation asked = options.speculation;
    if (asked == off || asked == lookup) return {{asked}};
    if (options.draft_model) return {given_drafting(model, *options.draft_model, asked)};
    std::vector<Drafting> choices;
    if (auto with_mtp = asked == automatic || asked == mtp ? with_mtp_head(model) : std::nullopt)
        choices.push_back({mtp, std::move(with_mtp)});
    for (const std::string_view prefix : head_prefixes(asked)) {
        if (std::optional<Checkpoint> head = find_head_beside(model, prefix))
            choices.push_back({.kind = speculation_with(head_kind(*head).value()), .head = std::move(head)});
    }
    if (asked == automatic) choices.insert(choices.end(), {{lookup}, {off}});
    if (!choices.empty()) return choices;
    fail(
        "--spec {0} needs {1}, and this model has none, in its files or as {0}-*.gguf beside them; name one "
        "with -md, or use --spec auto",
        word_for(asked), describe_head(asked));
}

void require_harmless(const Placement& with_head, const Checkpoint& model) {
    if (!with_head.fits()) fail("it does not fit in memory");
    if (with_head.capacity.expert_cache) fail("it would take memory from the model's experts");
    ModelOptions options = with_head.options;
    options.speculation = Speculation::lookup;
    options.draft_model.reset();
    const Placement plain = place(model, options);
    if (with_head.context < plain.context - plain.context / 8)
        fail("it would cut the context from {} to {}; -c sets one", plain.context, with_head.context);
    const Footprint& before = plain.footprint;
    const Footprint& after = with_head.footprint;
    if (before.device &&
        (!after.device || after.device->fixed + before.weights < before.device->fixed + after.weights))
        fail("the GPU has no room for it");
}

Checkpoint quantized_head(Checkpoint head, const Quantization& quantization) {
    const Checkpoint source = head;
    const Quantization plain{quantization.mix, quantization.pure};  // the rest is about the model's tensors
    const Quantizer quantizer(source, plain);
    for (const auto& [name, type] : choose_types(source, plain)) {
        Tensor& tensor = head.tensors.at(name);
        if (type != tensor.type) tensor = quantizer.convert(tensor, type);
    }
    return head;
}

void require_same_vocabulary(const Checkpoint& model, int size, const Checkpoint& draft, int draft_size) {
    constexpr std::string_view remedy = "use a smaller model of the same family";
    if (std::abs(size - draft_size) > max_padding) {
        fail("the draft model has another vocabulary: {} tokens, where the model has {}; {}", draft_size,
             size, remedy);
    }
    constexpr std::string_view key = "tokenizer.ggml.tokens";
    if (!model.settings.contains(key) || !draft.settings.contains(key)) return;
    const Settings::Texts& own = model.settings.texts(key);
    const Settings::Texts& other = draft.settings.texts(key);
    const auto [left, right] = std::ranges::mismatch(own, other);
    if (left == own.end() || right == other.end()) return;
    fail("the draft model has another vocabulary: its token {} is '{}', where the model has '{}'; {}",
         left - own.begin(), *right, *left, remedy);
}

}  // namespace taruca
