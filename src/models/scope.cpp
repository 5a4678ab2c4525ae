#include "models/scope.h"

#include "base/error.h"
#include "formats/tensor_transforms.h"

namespace taruca {

std::vector<Scope> Scope::layers() const {
    const int count = size("block_count", {.most = most_layers});
    std::vector<Scope> layers;
    layers.reserve(count);
    for (int index = 0; index < count; ++index) layers.emplace_back(network_, index);
    return layers;
}

std::string Scope::full_key(std::string_view key) const {
    return key.starts_with("taruca.") ? std::string(key) : fmt::format("{}.{}", network_.architecture, key);
}

bool Scope::has_setting(std::string_view key) const {
    return network_.settings.contains(full_key(key));
}

bool Scope::differs_by_layer(std::string_view key) const {
    return has_setting(key) &&
           std::holds_alternative<Settings::Integers>(network_.settings.all().at(full_key(key)));
}

int Scope::size(std::string_view key, const Allowed<int>& allowed) const {
    return read_size(network_.settings, full_key(key), allowed, layer_);
}

double Scope::number(std::string_view key, const Allowed<double>& allowed) const {
    return read_number(network_.settings, full_key(key), allowed);
}

bool Scope::flag(std::string_view key, bool fallback) const {
    return network_.settings.flag(full_key(key), fallback);
}

std::string_view Scope::text(std::string_view key, std::string_view fallback) const {
    return network_.settings.text(full_key(key), fallback);
}

bool Scope::has_tensor(std::string_view name) const {
    return holds_tensor(network_.weights, full_name(name));
}

const Tensor& Scope::tensor(std::string_view name) const {
    return use(full_name(name));
}

void Scope::split(std::string_view fused, const std::vector<Part>& parts) const {
    for (const std::string_view kind : {"weight", "bias"}) {
        if (!holds_tensor(network_.weights, full_name(fused, kind))) return;
        const Tensor& whole = use(full_name(fused, kind));
        int64_t first = 0;
        for (const auto& [name, rows] : parts) {
            Tensor part = slice_rows(whole, first, rows);
            part.name = full_name(name, kind);
            network_.weights.tensors.insert_or_assign(full_name(name, kind), std::move(part));
            first += rows;
        }
        if (first == whole.shape[row_axis(whole)]) continue;
        fail("the tensor {} has the shape {}, but the model's settings call for {} rows", whole.name,
             format_shape(whole.shape), first);
    }
}

MatrixId Scope::matrix(std::string_view name, std::vector<int64_t> shape) const {
    Tensor weights = use(full_name(name), std::move(shape));
    const auto [entry, is_new] = network_.matrix_ids.try_emplace(full_name(name));
    if (is_new) entry->second = plan().matrices.add(std::move(weights));
    return entry->second;
}

Linear Scope::linear(std::string_view name, int64_t inputs, int64_t outputs) const {
    Linear linear{matrix(name, {inputs, outputs})};
    const std::string bias = full_name(name, "bias");
    if (holds_tensor(network_.weights, bias)) linear.bias = plan().vectors.add(use(bias, {outputs}));
    return linear;
}

Norm Scope::norm(std::string_view name, int64_t width) const {
    const double epsilon = number("attention.layer_norm_rms_epsilon", {.least = 0, .most = 1});
    return {static_cast<int>(width), static_cast<float>(epsilon),
            plan().vectors.add(use(full_name(name), {width}))};
}

std::string Scope::full_name(std::string_view name, std::string_view kind) const {
    return layer_ ? fmt::format("blk.{}.{}.{}", *layer_, name, kind) : fmt::format("{}.{}", name, kind);
}

const Tensor& Scope::use(const std::string& name) const {
    network_.used_tensors.insert(name);
    return find_tensor(network_.weights, name);
}

Tensor Scope::use(const std::string& name, std::vector<int64_t> shape) const {
    Tensor found = use(name);
    check_shape(found, shape);
    found.shape = std::move(shape);
    return found;
}

}  // namespace taruca
