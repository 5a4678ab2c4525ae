#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace taruca::hub {

struct ModelName {
    std::string repository;  // "owner/repo", safe in a path and in a URL
    std::string quant;       // empty for the default
};

// From owner/repo[:quant], which may follow "hf.co/" or "https://huggingface.co/". So may the path of a
// repository's page or file; that throws for a file other than weights, or a branch other than main.
std::optional<ModelName> parse_model_name(std::string_view text);

}  // namespace taruca::hub
