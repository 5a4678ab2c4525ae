#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

// Checked reading of a header that may be damaged or hostile. Each Error names the setting or tensor.
namespace taruca {

// Far beyond any real model, and small enough that the product of two sizes cannot overflow.
constexpr int max_size = 1 << 24;
constexpr int max_layers = 4096;
constexpr int max_experts = 4096;
constexpr int max_head_size = 4096;

// The values that a setting may have, and the one that it has when absent.
template <class Number>
struct Allowed {
    Number min = 1;
    Number max = max_size;
    std::optional<Number> fallback;
};

// If the setting is a list and `layer` is given, reads that layer's entry.
int read_size(const Settings& settings, std::string_view key, const Allowed<int>& allowed,
              std::optional<int> layer = {});
double read_number(const Settings& settings, std::string_view key, const Allowed<double>& allowed,
                   std::optional<int> layer = {});
std::vector<double> read_numbers(const Settings& settings, std::string_view key);  // whole ones too

// "<architecture>.<key>", but for the keys that belong to no architecture: "taruca.*" and "xielu.*".
std::string key_within(std::string_view architecture, std::string_view key);

const Tensor& find_tensor(const Checkpoint& checkpoint, std::string_view name);

// Dimensions of 1 at the end do not count, since GGUF writers drop them.
void check_shape(const Tensor& tensor, std::span<const int64_t> expected);

using Names = std::set<std::string, std::less<>>;

// Adds the name of every tensor that starts with the prefix.
void mark_used(const Checkpoint& checkpoint, std::string_view prefix, Names& used);

// Throws if a weight in `used` has a companion that is not, such as "x.scale" beside "x.weight".
// Leaving it out would give wrong results.
void reject_unused_companions(const Checkpoint& checkpoint, const Names& used);

}  // namespace taruca
