#include "models/checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/strings.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

template <class Found, class Number>
Number check_range(std::string_view key, Found value, const Allowed<Number>& allowed) {
    if (value >= allowed.min && value <= allowed.max) return static_cast<Number>(value);
    fail("the model's setting {} is {}, but must be from {} to {}", key, value, allowed.min, allowed.max);
}

template <class Type>
bool holds(const Settings& settings, std::string_view key) {
    return std::get_if<Type>(settings.find(key)) != nullptr;
}

template <class Number>
Number entry_for(int layer, const std::vector<Number>& list, std::string_view key) {
    if (layer < std::ssize(list)) return list[layer];
    fail("the model's setting {} has {} entries, but must have one for each layer", key, list.size());
}

std::span<const int64_t> without_final_ones(std::span<const int64_t> shape) {
    while (!shape.empty() && shape.back() == 1) shape = shape.first(shape.size() - 1);
    return shape;
}

}  // namespace

int read_size(const Settings& settings, std::string_view key, const Allowed<int>& allowed,
              std::optional<int> layer) {
    if (layer && holds<Settings::Integers>(settings, key)) {
        return check_range(key, entry_for(*layer, settings.integers(key), key), allowed);
    }
    // The first files of Gemma 3n hold a count as a float.
    if (holds<double>(settings, key) && std::trunc(settings.number(key)) == settings.number(key))
        return check_range(key, settings.number(key), allowed);
    return check_range(key, settings.integer(key, allowed.fallback), allowed);
}

double read_number(const Settings& settings, std::string_view key, const Allowed<double>& allowed,
                   std::optional<int> layer) {
    if (layer && (holds<Settings::Numbers>(settings, key) || holds<Settings::Integers>(settings, key))) {
        return check_range(key, entry_for(*layer, read_numbers(settings, key), key), allowed);
    }
    return check_range(key, settings.number(key, allowed.fallback), allowed);
}

std::vector<double> read_numbers(const Settings& settings, std::string_view key) {
    if (!holds<Settings::Integers>(settings, key)) return settings.numbers(key);
    return {settings.integers(key).begin(), settings.integers(key).end()};
}

std::string key_within(std::string_view architecture, std::string_view key) {
    if (key.starts_with("taruca.") || key.starts_with("xielu.")) return std::string(key);
    return fmt::format("{}.{}", architecture, key);
}

const Tensor& find_tensor(const Checkpoint& checkpoint, std::string_view name) {
    if (const auto entry = checkpoint.unreadable_tensors.find(name);
        entry != checkpoint.unreadable_tensors.end()) {
        fail(ErrorKind::unsupported,
             "the tensor {} has the type {}, which Taruca cannot read; use a file of another type", name,
             entry->second);
    }
    const auto entry = checkpoint.tensors.find(name);
    if (entry == checkpoint.tensors.end()) fail("the model lacks the tensor {}", name);
    const Tensor& tensor = entry->second;
    // Qwen3.8-Flash-Next's table of n-grams has 320 million rows.
    const bool is_table = name == "per_layer_token_embd.weight" || contains(name, ".ngram_embedding.");
    const int limit = is_table ? std::numeric_limits<int>::max() : max_size;
    if (std::ranges::any_of(tensor.shape, [&](int64_t size) { return size < 1 || size > limit; })) {
        fail("the tensor {} has the shape {}, but each size must be from 1 to {}", name,
             format_shape(tensor.shape), limit);
    }
    return tensor;
}

void check_shape(const Tensor& tensor, std::span<const int64_t> expected) {
    if (is_stand_in(tensor)) return;
    if (std::ranges::equal(without_final_ones(tensor.shape), without_final_ones(expected))) return;
    fail("the tensor {} has the shape {}, but the model's settings call for {}", tensor.name,
         format_shape(tensor.shape), format_shape(expected));
}

void mark_used(const Checkpoint& checkpoint, std::string_view prefix, Names& used) {
    const auto mark = [&](const auto& tensors) {
        auto entry = tensors.lower_bound(prefix);
        for (; entry != tensors.end() && entry->first.starts_with(prefix); ++entry) used.insert(entry->first);
    };
    mark(checkpoint.tensors);
    mark(checkpoint.unreadable_tensors);
}

void reject_unused_companions(const Checkpoint& checkpoint, const Names& used) {
    const auto check = [&](const std::string& name) {
        const std::string weight = name.substr(0, name.rfind('.')) + ".weight";
        if (used.contains(name) || !used.contains(weight)) return;
        fail(ErrorKind::unsupported, "the tensor {} modifies {} in a way that Taruca does not support", name,
             weight);
    };
    for (const auto& [name, tensor] : checkpoint.tensors) check(name);
    for (const auto& [name, type] : checkpoint.unreadable_tensors) check(name);
}

}  // namespace taruca
