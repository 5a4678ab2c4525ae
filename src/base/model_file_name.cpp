#include "base/model_file_name.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/strings.h"

namespace taruca {

std::string ShardName::sibling(int other_number) const {
    return fmt::format("{}-{:05}-of-{:05}{}", prefix, other_number, count, extension);
}

std::optional<ShardName> parse_shard_name(std::string_view name) {
    constexpr std::string_view pattern = "-#####-of-#####";
    const size_t dot = name.rfind('.');
    if (dot == std::string_view::npos || dot < pattern.size()) return std::nullopt;
    const std::string numbers(name.substr(dot - pattern.size(), pattern.size()));
    const auto fits = [](char given, char wanted) {
        return wanted == '#' ? given >= '0' && given <= '9' : given == wanted;
    };
    if (!std::ranges::equal(numbers, pattern, fits)) return std::nullopt;

    ShardName shard{.prefix = std::string(name.substr(0, dot - pattern.size())),
                    .number = std::stoi(numbers.substr(1)),
                    .count = std::stoi(numbers.substr(10)),
                    .extension = std::string(name.substr(dot))};
    if (shard.number < 1 || shard.number > shard.count) return std::nullopt;
    return shard;
}

bool is_gguf_companion(std::string_view name) {
    name.remove_prefix(name.rfind('/') + 1);
    // A model that was quantized with calibration data may be called "name-Q4_K_M-imatrix.gguf".
    return contains(name, "mmproj") || name.starts_with("imatrix") || name.ends_with(".imatrix.gguf") ||
           name.starts_with("mtp-") || name.starts_with("eagle3-") || name.starts_with("dflash-") ||
           name.starts_with("dspark-");
}

bool is_contained_path(std::string_view name) {
    const std::string framed = fmt::format("/{}/", name);
    // On Windows a colon names a drive or a stream, and the dots and spaces at the end of a name are dropped.
    if (std::filesystem::path::preferred_separator == '\\' &&
        (name.find_first_of(R"(:*?"<>|)") != std::string_view::npos || contains(framed, "./") ||
         contains(framed, " /")))
        return false;
    return !contains(framed, "//") && !contains(framed, "/../") && !contains(framed, "/./") &&
           std::ranges::none_of(name, [](unsigned char byte) { return byte < ' ' || byte == '\\'; });
}

}  // namespace taruca
