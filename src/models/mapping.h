#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hf/huggingface_folder.h"
#include "models/checks.h"

namespace taruca {

// A Hugging Face folder on its way to GGUF's names and values.
struct Conversion {
    const HuggingFaceFolder& source;
    std::string architecture;
    Checkpoint result;
    Names used_tensors;                      // under their Hugging Face names
    Settings config = source.config.values;  // and what the architecture assumes where that is silent
    bool partial = false;  // the source has only what an adapter changes, and the rest are stand-ins
    std::map<int, std::string> layer_prefixes;
};

// The whole of a conversion, or one layer of it: the counterpart of a Scope. Hugging Face names leave out
// "model." and "layers.<layer>.", or their like ("transformer.h.<layer>."); GGUF's leave out
// "<architecture>." and "blk.<layer>.".
class Mapping {
public:
    using Transform = std::function<Tensor(const Tensor&)>;

    explicit Mapping(Conversion& conversion, std::optional<int> layer = {})
        : conversion_(conversion), layer_(layer) {}

    std::vector<Mapping> layers() const;  // once block_count is set
    Mapping layer(int index) const { return Mapping(conversion_, index); }
    int layer_index() const { return layer_.value(); }

    // Reading config.json.
    const Settings& config() const { return conversion_.config; }
    bool is_null(std::string_view key) const { return conversion_.source.config.nulls.contains(key); }
    std::vector<std::string_view> keys_under(std::string_view object) const;
    int size(std::string_view key, const Allowed<int>& allowed = {}) const;     // this layer's, from a list
    double number(std::string_view key, const Allowed<double>& allowed) const;  // likewise
    bool holds(std::string_view key, const std::vector<Settings::Value>& any_of) const;
    std::string first_key(const std::vector<std::string>& keys) const;  // that is present, or else the last

    std::optional<int> token(std::string_view text) const;  // in the folder's tokenizer

    // The defaults of a family's config class. They fill the keys that are absent, but not those that are
    // null.
    void assume(const Settings::Map& defaults) const;

    // Throws an Error that names the key, unless it is absent or holds one of the supported values.
    void allow_only(std::string_view key, const std::vector<Settings::Value>& supported) const;
    void forbid(std::string_view key) const { allow_only(key, {}); }

    // Writing GGUF's settings. See key_within().
    void set(std::string_view key, Settings::Value value) const;
    void set_by_layer(std::string_view key, const std::function<int64_t(const Mapping& layer)>& value) const;
    // Sets `key` from the first of `config_keys` that is present, and returns the size.
    int copy_size(std::string_view key, const std::vector<std::string>& config_keys,
                  const Allowed<int>& allowed = {}) const;
    void set_factor(std::string_view key, std::string_view config_key) const;  // if the config has it
    int size_set(std::string_view key, int min = 1) const;
    double number_set(std::string_view key, double fallback) const;

    // Moves "<from>.weight", and "<from>.bias" if there is one.
    void rename(std::string_view from, std::string_view to, const Transform& transform = {}) const;

    // Moves the embedding, and the output matrix if there is one: as in transformers, that wins over a tie.
    // Of two that are `tied`, a folder may store either.
    void rename_tables(std::string_view embedding, std::string_view output, bool tied) const;

    // For what rename() cannot do. These names keep their ".weight" or ".bias".
    bool has(std::string_view from) const;
    Tensor take(std::string_view from) const;
    Settings::Integers take_integers(std::string_view from) const;  // reads all of an I32 or I64 tensor
    void put(std::string_view to, Tensor tensor) const;
    void move(std::string_view from, std::string_view to, const Transform& transform = {}) const;

    // For a layer whose names start with `prefix`, and not with "layers.<index>.".
    void locate_layer(int index, std::string prefix) const;

    // Leaves out, with no warning, the tensors whose names start so.
    void ignore(std::string_view prefix) const;

private:
    std::vector<std::string> possible_names(std::string_view from) const;
    std::string full_key(std::string_view key) const;
    std::string source_name(std::string_view from) const;

    Conversion& conversion_;
    std::optional<int> layer_;
};

}  // namespace taruca
