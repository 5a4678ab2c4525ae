#include "models/scope.h"

#include <numeric>

#include "base/error.h"
#include "models/adapting.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// The parts' shares of a fused matrix's rows, or of its bias.
std::vector<Tensor> cut(const Tensor& whole, const std::vector<Scope::Part>& parts, int64_t groups,
                        bool is_bias) {
    int64_t group_rows = 0;
    int64_t run = 0;  // the longest that every part is made of
    for (const Scope::Part& part : parts) {
        group_rows += part.rows;
        run = std::gcd(run, part.rows);
    }
    if (groups * group_rows != whole.shape[is_bias ? 0 : row_axis(whole)]) {
        fail("the tensor {} has the shape {}, but the model's settings call for {} rows", whole.name,
             format_shape(whole.shape), groups * group_rows);
    }
    std::vector<Tensor> pieces;
    for (int64_t first = 0; const Scope::Part& part : parts) {
        std::vector<int64_t> order;
        for (int64_t group = 0; group < groups; ++group) {
            for (int64_t row = 0; row < part.rows; row += run) {
                order.push_back((group * group_rows + first + row) / run);
            }
        }
        pieces.push_back((is_bias ? gather_columns : gather_rows)(whole, order, run));
        first += part.rows;
    }
    return pieces;
}

}  // namespace

std::vector<Scope> Scope::layers() const {
    const int blocks = size("block_count", {.max = max_layers});
    const int count = blocks - size("nextn_predict_layers", {.min = 0, .max = blocks - 1, .fallback = 0});
    for (int index = count; index < blocks; ++index) layer(index).ignore("");
    std::vector<Scope> layers;
    layers.reserve(count);
    for (int index = 0; index < count; ++index) layers.emplace_back(network_, index);
    return layers;
}

std::string Scope::full_key(std::string_view key) const {
    return key_within(network_.architecture, key);
}

bool Scope::has_setting(std::string_view key) const {
    return settings_for(key).contains(full_key(key));
}

bool Scope::differs_by_layer(std::string_view key) const {
    return std::get_if<Settings::Integers>(settings_for(key).find(full_key(key))) != nullptr;
}

int Scope::size(std::string_view key, const Allowed<int>& allowed) const {
    return read_size(settings_for(key), full_key(key), allowed, layer_);
}

double Scope::number(std::string_view key, const Allowed<double>& allowed) const {
    return read_number(settings_for(key), full_key(key), allowed, layer_);
}

float Scope::factor(std::string_view key, double fallback) const {
    const bool stated = number(key, {.min = 0, .fallback = 0}) != 0;
    return static_cast<float>(stated ? number(key, {.min = 1e-6, .max = 1e6}) : fallback);
}

const Settings::Integers& Scope::integers(std::string_view key) const {
    return settings_for(key).integers(full_key(key));
}

std::vector<double> Scope::numbers(std::string_view key) const {
    return read_numbers(settings_for(key), full_key(key));
}

bool Scope::flag(std::string_view key, bool fallback) const {
    return settings_for(key).flag(full_key(key), fallback);
}

std::string_view Scope::text(std::string_view key, std::string_view fallback) const {
    return settings_for(key).text(full_key(key), fallback);
}

void Scope::require_divisor(std::string_view key, int part, int whole, std::string_view things) const {
    if (whole % part == 0) return;
    fail("the model's setting {} is {}, but must divide its {} {}", full_key(key), part, whole, things);
}

void Scope::assume(const Settings::Map& settings) const {
    for (const auto& [key, value] : settings) network_.assumed.set(full_key(key), value);
}

void Scope::ignore(std::string_view prefix) const {
    mark_used(network_.weights, whole_name(prefix), network_.used_tensors);
}

bool Scope::has_tensor(std::string_view name) const {
    return network_.weights.holds(full_name(name));
}

const Tensor& Scope::tensor(std::string_view name) const {
    return use(full_name(name));
}

bool Scope::has_exact_tensor(std::string_view name) const {
    return network_.weights.holds(whole_name(name));
}

const Tensor& Scope::exact_tensor(std::string_view name) const {
    return use(whole_name(name));
}

void Scope::split(std::string_view fused, const std::vector<Part>& parts, int64_t groups) const {
    const auto split_in = [&](Checkpoint& checkpoint, Names& used, std::string_view kind, bool is_shared) {
        if (!checkpoint.holds(full_name(fused, kind))) return;
        used.insert(full_name(fused, kind));
        const Tensor& whole = find_tensor(checkpoint, full_name(fused, kind));
        std::vector<Tensor> pieces =
            is_shared ? std::vector(parts.size(), whole) : cut(whole, parts, groups, kind == "bias");
        // The pieces keep the name that they have in the file, for errors and for calibration.
        for (size_t index = 0; index < parts.size(); ++index) {
            checkpoint.tensors[full_name(parts[index].name, kind)] = std::move(pieces[index]);
        }
    };
    for (AttachedAdapter& adapter : network_.adapters) {
        try {
            split_in(adapter.checkpoint, adapter.used_tensors, "weight.lora_a", true);
            split_in(adapter.checkpoint, adapter.used_tensors, "weight.lora_b", false);
        } catch (const Error& error) {
            fail_to_adapt(adapter, error);
        }
    }
    if (!has_tensor(fused)) return;
    for (const std::string_view kind : {"weight", "bias", "scale", "input_scale"}) {
        split_in(network_.weights, network_.used_tensors, kind, kind.ends_with("scale"));
    }
    // Fused experts may keep their one scale under the name of their last part.
    auto& tensors = network_.weights.tensors;
    if (const auto scale = tensors.find(full_name(parts.back().name, "scale")); scale != tensors.end()) {
        for (const Part& part : parts) tensors.try_emplace(full_name(part.name, "scale"), scale->second);
    }
}

void Scope::put(std::string_view name, Tensor tensor) const {
    network_.weights.tensors.insert_or_assign(full_name(name), std::move(tensor));
}

MatrixId Scope::matrix(std::string_view name, std::vector<int64_t> shape) const {
    Tensor weights = use(full_name(name), std::move(shape));
    const auto [entry, is_new] = network_.matrix_ids.try_emplace(full_name(name));
    if (is_new) entry->second = plan().matrices.add(std::move(weights));
    return entry->second;
}

VectorId Scope::vector(std::string_view name, std::vector<int64_t> shape) const {
    return plan().vectors.add(use(whole_name(name), std::move(shape)));
}

Linear Scope::linear(std::string_view name, int64_t inputs, int64_t outputs, int64_t count) const {
    Linear linear{count == 1 ? matrix(name, {inputs, outputs}) : matrix(name, {inputs, outputs, count})};
    const std::string bias = full_name(name, "bias");
    if (network_.weights.holds(bias)) linear.bias = plan().vectors.add(use(bias, {outputs, count}));

    // A ".scale" of another length means something else, and is for the architecture to use.
    const std::string scale = full_name(name, "scale");
    if (network_.weights.holds(scale) && find_tensor(network_.weights, scale).row_length() == count) {
        linear.scale = plan().vectors.add(use(scale, {count}));
    }
    network_.used_tensors.insert(full_name(name, "input_scale"));  // only for rounding inputs to 4 bits

    // A tied output matrix takes the output's LoRAs, and not the embedding's.
    const std::string weight = full_name(name == "token_embd" ? "output" : name);
    linear.updates = low_rank_updates(network_, weight, std::array{inputs, outputs, count});
    return linear;
}

void Scope::append(Operation operation) const {
    const auto* embed = std::get_if<Embed>(&operation);
    const std::optional<Embed> look_up =
        embed != nullptr && embed->table ? std::optional(*embed) : std::nullopt;
    plan().operations.push_back(std::move(operation));
    if (look_up) adapt_embedding(network_, *look_up);
    if (layer_) network_.layer_ends[*layer_] = static_cast<int>(plan().operations.size());
}

void Scope::continue_with(Hidden hidden, std::function<void()> add_passes) const {
    network_.hidden = hidden;
    network_.add_passes = std::move(add_passes);
}

void Scope::add_encoder(std::function<ValueId()> encode) const {
    network_.add_passes = [&plan = plan(), encode = std::move(encode)] {
        plan.finish(encode());
        plan.passes.back().encoder = true;
    };
}

Norm Scope::norm(std::string_view name, int64_t width) const {
    Norm norm = unweighted_norm(width);
    norm.weights = plan().vectors.add(use(full_name(name), {width}));
    return norm;
}

Norm Scope::unweighted_norm(int64_t width) const {
    const double epsilon = number("attention.layer_norm_rms_epsilon", {.min = 0, .max = 1});
    return {static_cast<int>(width), static_cast<float>(epsilon)};
}

const Settings& Scope::settings_for(std::string_view key) const {
    return network_.settings.contains(full_key(key)) ? network_.settings : network_.assumed;
}

std::string Scope::whole_name(std::string_view name) const {
    return layer_ ? fmt::format("blk.{}.{}", *layer_, name) : std::string(name);
}

std::string Scope::full_name(std::string_view name, std::string_view kind) const {
    return whole_name(fmt::format("{}.{}", name, kind));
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
