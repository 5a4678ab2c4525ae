#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace taruca {

// The name of one part of a split model: "model-00002-of-00003.gguf".
struct ShardName {
    std::string prefix;  // "model"
    int number;          // from 1
    int count;
    std::string extension;  // ".gguf"

    std::string sibling(int other_number) const;
};

std::optional<ShardName> parse_shard_name(std::string_view name);

}  // namespace taruca
