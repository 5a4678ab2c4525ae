#include "runtime/drafting.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace taruca {
namespace {

constexpr int most_padding = 1024;

}  // namespace

Drafting choose_drafting(const Checkpoint& /*model*/, const ModelOptions& options) {
    if (options.speculation == Speculation::off) return {Speculation::off};
    if (options.speculation == Speculation::head)
        fail("--spec mtp needs a multi-token head, and this model has none");
    return {options.draft_model ? Speculation::draft_model : Speculation::lookup};
}

void require_same_vocabulary(const Checkpoint& model, int size, const Checkpoint& draft, int draft_size) {
    constexpr std::string_view remedy = "use a smaller model of the same family";
    if (std::abs(size - draft_size) > most_padding) {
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
