#include "models/checks.h"

#include <algorithm>

#include "base/error.h"

namespace taruca {
namespace {

template <class Found, class Number>
Number check_range(std::string_view key, Found value, const Allowed<Number>& allowed) {
    if (value >= allowed.least && value <= allowed.most) return static_cast<Number>(value);
    fail("the model's setting {} is {}, but must be from {} to {}", key, value, allowed.least, allowed.most);
}

std::span<const int64_t> without_final_ones(std::span<const int64_t> shape) {
    while (!shape.empty() && shape.back() == 1) shape = shape.first(shape.size() - 1);
    return shape;
}

}  // namespace

int read_size(const Settings& settings, std::string_view key, const Allowed<int>& allowed,
              std::optional<int> layer) {
    const auto entry = settings.all().find(key);
    const auto* list =
        entry == settings.all().end() ? nullptr : std::get_if<Settings::Integers>(&entry->second);
    if (list == nullptr || !layer) return check_range(key, settings.integer(key, allowed.fallback), allowed);
    if (*layer >= std::ssize(*list)) {
        fail("the model's setting {} has {} entries, but must have one for each layer", key, list->size());
    }
    return check_range(key, (*list)[*layer], allowed);
}

double read_number(const Settings& settings, std::string_view key, const Allowed<double>& allowed) {
    return check_range(key, settings.number(key, allowed.fallback), allowed);
}

const Tensor& find_tensor(const Checkpoint& checkpoint, std::string_view name) {
    if (const auto entry = checkpoint.unreadable_tensors.find(name);
        entry != checkpoint.unreadable_tensors.end()) {
        fail("the tensor {} has the type {}, which Taruca cannot read; use a file of another type", name,
             entry->second);
    }
    const auto entry = checkpoint.tensors.find(name);
    if (entry == checkpoint.tensors.end()) fail("the model lacks the tensor {}", name);
    const Tensor& tensor = entry->second;
    if (std::ranges::any_of(tensor.shape, [](int64_t size) { return size < 1 || size > most_size; })) {
        fail("the tensor {} has the shape {}, but each size must be from 1 to {}", name,
             format_shape(tensor.shape), most_size);
    }
    return tensor;
}

bool holds_tensor(const Checkpoint& checkpoint, std::string_view name) {
    return checkpoint.tensors.contains(name) || checkpoint.unreadable_tensors.contains(name);
}

void check_shape(const Tensor& tensor, std::span<const int64_t> expected) {
    if (std::ranges::equal(without_final_ones(tensor.shape), without_final_ones(expected))) return;
    fail("the tensor {} has the shape {}, but the model's settings call for {}", tensor.name,
         format_shape(tensor.shape), format_shape(expected));
}

void reject_unused_companions(const Checkpoint& checkpoint, const Names& used) {
    const auto check = [&](const std::string& name) {
        const std::string weight = name.substr(0, name.rfind('.')) + ".weight";
        if (used.contains(name) || !used.contains(weight)) return;
        fail("the tensor {} modifies {} in a way that Taruca does not support", name, weight);
    };
    for (const auto& [name, tensor] : checkpoint.tensors) check(name);
    for (const auto& [name, type] : checkpoint.unreadable_tensors) check(name);
}

}  // namespace taruca
