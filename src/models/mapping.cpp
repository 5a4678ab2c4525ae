#include "models/mapping.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// 1 and 1.0 come out the same.
std::string describe(const Settings::Value& value) {
    if (const auto* flag = std::get_if<bool>(&value)) return fmt::format("{}", *flag);
    if (const auto* integer = std::get_if<int64_t>(&value)) return fmt::format("{}", *integer);
    if (const auto* number = std::get_if<double>(&value)) return fmt::format("{}", *number);
    if (const auto* text = std::get_if<std::string>(&value)) return fmt::format("'{}'", *text);
    return "a list";
}

}  // namespace

std::vector<Mapping> Mapping::layers() const {
    const int count = size_set("block_count");
    std::vector<Mapping> layers;
    layers.reserve(count);
    for (int index = 0; index < count; ++index) layers.emplace_back(conversion_, index);
    return layers;
}

std::vector<std::string_view> Mapping::keys_under(std::string_view object) const {
    const std::string prefix = fmt::format("{}.", object);
    std::vector<std::string_view> keys;
    auto entry = config().all().lower_bound(prefix);
    for (; entry != config().all().end() && entry->first.starts_with(prefix); ++entry) {
        keys.push_back(std::string_view(entry->first).substr(prefix.size()));
    }
    return keys;
}

int Mapping::size(std::string_view key, const Allowed<int>& allowed) const {
    return read_size(config(), key, allowed, layer_);
}

double Mapping::number(std::string_view key, const Allowed<double>& allowed) const {
    // A list that holds nulls is flattened by position.
    const std::string own = layer_ ? fmt::format("{}.{}", key, *layer_) : std::string(key);
    return read_number(config(), config().contains(own) ? own : key, allowed, layer_);
}

bool Mapping::holds(std::string_view key, const std::vector<Settings::Value>& any_of) const {
    return config().contains(key) && std::ranges::count(any_of, describe(*config().find(key)), describe) > 0;
}

std::string Mapping::first_key(const std::vector<std::string>& keys) const {
    return *std::find_if(keys.begin(), keys.end() - 1,
                         [&](const std::string& key) { return config().contains(key); });
}

std::optional<int> Mapping::token(std::string_view text) const {
    const auto* tokens =
        std::get_if<Settings::Texts>(conversion_.source.checkpoint.settings.find("tokenizer.ggml.tokens"));
    if (tokens == nullptr) return std::nullopt;
    const auto found = std::ranges::find(*tokens, text);
    return found == tokens->end() ? std::nullopt : std::optional<int>(found - tokens->begin());
}

void Mapping::assume(const Settings::Map& defaults) const {
    for (const auto& [key, value] : defaults) {
        if (!config().contains(key) && !is_null(key)) conversion_.config.set(key, value);
    }
}

void Mapping::allow_only(std::string_view key, const std::vector<Settings::Value>& supported) const {
    const Settings::Value* stated = config().find(key);
    if (stated == nullptr && keys_under(key).empty()) return;
    const std::string found = stated == nullptr ? "an object" : describe(*stated);
    std::string choices;
    for (const Settings::Value& value : supported) {
        if (describe(value) == found) return;
        choices += (choices.empty() ? "; it supports " : ", ") + describe(value);
    }
    fail(ErrorKind::unsupported, "config.json sets {} to {}, which Taruca does not support{}", key, found,
         choices);
}

void Mapping::set(std::string_view key, Settings::Value value) const {
    conversion_.result.settings.set(full_key(key), std::move(value));
}

void Mapping::set_by_layer(std::string_view key,
                           const std::function<int64_t(const Mapping& layer)>& value) const {
    Settings::Integers values;
    for (const Mapping& layer : layers()) values.push_back(value(layer));
    set(key, std::move(values));
}

int Mapping::copy_size(std::string_view key, const std::vector<std::string>& config_keys,
                       const Allowed<int>& allowed) const {
    const int value = size(first_key(config_keys), allowed);
    set(key, value);
    return value;
}

void Mapping::set_factor(std::string_view key, std::string_view config_key) const {
    if (config().contains(config_key)) set(key, number(config_key, {.min = 1e-6, .max = 1e6}));
}

int Mapping::size_set(std::string_view key, int min) const {
    return read_size(conversion_.result.settings, full_key(key), {.min = min}, layer_);
}

double Mapping::number_set(std::string_view key, double fallback) const {
    return conversion_.result.settings.number(full_key(key), fallback);
}

void Mapping::rename(std::string_view from, std::string_view to, const Transform& transform) const {
    move(fmt::format("{}.weight", from), fmt::format("{}.weight", to), transform);
    const std::string bias = fmt::format("{}.bias", from);
    if (has(bias)) move(bias, fmt::format("{}.bias", to), transform);
}

void Mapping::rename_tables(std::string_view embedding, std::string_view output, bool tied) const {
    const bool has_output = has(fmt::format("{}.weight", output));
    const bool only_output =
        tied && has_output && !conversion_.partial && !has(fmt::format("{}.weight", embedding));
    rename(only_output ? output : embedding, "token_embd");
    if (has_output && !only_output) rename(output, "output");
    if (const std::string bias = fmt::format("{}.bias", output); !has_output && has(bias))
        move(bias, "token_embd.bias");
}

void Mapping::move(std::string_view from, std::string_view to, const Transform& transform) const {
    if (conversion_.partial && !has(from)) return;
    put(to, transform ? transform(take(from)) : take(from));
}

void Mapping::locate_layer(int index, std::string prefix) const {
    conversion_.layer_prefixes[index] = std::move(prefix);
}

bool Mapping::has(std::string_view from) const {
    return conversion_.source.checkpoint.holds(source_name(from));
}

Tensor Mapping::take(std::string_view from) const {
    const std::string name = source_name(from);
    conversion_.used_tensors.insert(name);
    if (conversion_.partial && !has(from)) return stand_in(name);
    return find_tensor(conversion_.source.checkpoint, name);
}

Settings::Integers Mapping::take_integers(std::string_view from) const {
    if (conversion_.partial) return {};
    const std::string name = source_name(from);
    conversion_.used_tensors.insert(name);
    const auto& stored = conversion_.source.checkpoint.byte_tensors;
    const auto found = stored.find(name);
    if (found == stored.end() || ByteTensor::value_bytes(found->second.format) == 1)
        fail("the model lacks the tensor {}, of 32-bit or 64-bit integers", name);
    const ByteTensor& tensor = found->second;
    const int64_t count =
        std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
    if (count > max_size) fail("the tensor {} has {} values, but the limit is {}", name, count, max_size);
    const auto read = [&](auto values) {
        tensor.read(0, std::as_writable_bytes(std::span(values)));
        return Settings::Integers(values.begin(), values.end());
    };
    return tensor.format == ByteTensor::Format::i64 ? read(std::vector<int64_t>(count))
                                                    : read(std::vector<int32_t>(count));
}

void Mapping::put(std::string_view to, Tensor tensor) const {
    const std::string name = layer_ ? fmt::format("blk.{}.{}", *layer_, to) : std::string(to);
    tensor.name = name;
    conversion_.result.tensors.insert_or_assign(name, std::move(tensor));
}

void Mapping::ignore(std::string_view prefix) const {
    for (const std::string& start : possible_names(prefix)) {
        mark_used(conversion_.source.checkpoint, start, conversion_.used_tensors);
    }
}

std::string Mapping::full_key(std::string_view key) const {
    return key_within(conversion_.architecture, key);
}

// The commonest comes first.
std::vector<std::string> Mapping::possible_names(std::string_view from) const {
    if (layer_ && conversion_.layer_prefixes.contains(*layer_)) {
        return Mapping(conversion_)
            .possible_names(conversion_.layer_prefixes.at(*layer_) + std::string(from));
    }
    std::vector<std::string> names;
    for (const char* prefix :
         {"model.", "", "transformer.", "backbone.", "model.language_model.", "language_model.model.",
          "language_model.", "bert.", "roberta.", "distilbert.", "mpnet.", "gpt_neox.", "model.llm.",
          "model.text_model.", "thinker.model.", "thinker.", "lfm."}) {
        for (const char* list : {"layers", "h", "blocks"}) {
            names.push_back(layer_ ? fmt::format("{}{}.{}.{}", prefix, list, *layer_, from)
                                   : fmt::format("{}{}", prefix, from));
        }
    }
    return names;
}

// A name that is absent comes out in its commonest form, for the error.
std::string Mapping::source_name(std::string_view from) const {
    const std::vector<std::string> names = possible_names(from);
    for (const std::string& name : names) {
        if (conversion_.source.checkpoint.holds(name)) return name;
    }
    return from.starts_with("lm_head.") ? std::string(from) : names.front();
}

}  // namespace taruca
