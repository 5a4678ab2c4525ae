#include "hub/model_name.h"

#include <algorithm>

#include "base/error.h"
#include "base/model_file_name.h"
#include "base/strings.h"
#include "hub/listing.h"

namespace taruca::hub {
namespace {

bool is_word_character(char character) {
    return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
           (character >= '0' && character <= '9') || character == '_';
}

// The hub's rules. "--" stands for the slash in the cache, so no name may hold it.
bool is_valid_part(std::string_view part) {
    const auto allowed = [](char character) {
        return is_word_character(character) || character == '-' || character == '.';
    };
    return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) &&
           is_word_character(part.front()) && is_word_character(part.back()) && !contains(part, "--") &&
           !contains(part, "..");
}

std::string unescape_url(std::string_view text) {
    std::string plain;
    for (size_t index = 0; index < text.size(); ++index) {
        const std::string digits = lower_case(text.substr(index + 1, 2));
        const bool is_escape = text[index] == '%' && is_hexadecimal(digits, 2);
        plain += is_escape ? static_cast<char>(std::stoi(digits, nullptr, 16)) : text[index];
        if (is_escape) index += 2;
    }
    return plain;
}

// The variant that a file or a folder belongs to.
std::string quant_of_path(const std::string& path, bool is_folder) {
    if (is_folder) return path.substr(path.rfind('/') + 1);
    if (path.ends_with(".gguf")) {
        const std::optional<ShardName> shard = parse_shard_name(path);
        return shard ? shard->sibling(1) : path;
    }
    if (!path.ends_with(".safetensors") && !path.ends_with(".safetensors.index.json"))
        fail("the address names '{:.200}', which is not a model's weights; give owner/repo[:quant]", path);
    if (contains(path, "/"))
        fail("{:.200} is in a folder, but only a repository's top-level safetensors are read", path);
    return path.starts_with("adapter_") ? "adapter" : "safetensors";
}

// `address` follows the host: owner/repo[/resolve|blob|tree/REVISION[/PATH]][?QUERY].
std::optional<ModelName> parse_address(std::string_view address) {
    constexpr std::string_view shown_file = "show_file_info=";
    address = address.substr(0, address.find('#'));
    const size_t mark = std::min(address.find('?'), address.size());
    const std::vector<std::string_view> parts = split(address.substr(0, mark), "/");
    if (parts.size() < 2 || !is_valid_part(parts[0]) || !is_valid_part(parts[1])) return std::nullopt;
    ModelName name{fmt::format("{}/{}", parts[0], parts[1])};
    if (parts.size() > 2) {
        if (parts.size() < 4 || !has_word("resolve blob tree", parts[2])) return std::nullopt;
        if (parts[3] != "main")
            fail("the address names the revision '{:.80}', but only the branch main is downloaded", parts[3]);
        std::string path;
        for (size_t index = 4; index < parts.size(); ++index)
            path += (path.empty() ? "" : "/") + unescape_url(parts[index]);
        name.quant = quant_of_path(path, parts[2] == "tree");
    }
    for (const std::string_view field : split(address.substr(mark), "?&")) {
        if (field.starts_with(shown_file))
            name.quant = quant_of_path(unescape_url(field.substr(shown_file.size())), false);
    }
    return name;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
    if (text.starts_with("https://")) text.remove_prefix(8);
    for (const std::string_view host : {"huggingface.co/", "hf.co/"}) {
        if (!text.starts_with(host)) continue;
        text.remove_prefix(host.size());
        if (std::optional<ModelName> name = parse_address(text)) return name;
    }
    const size_t colon = text.find(':');
    const std::string_view repository = text.substr(0, colon);
    const size_t slash = repository.find('/');
    if (slash == std::string_view::npos || text.ends_with(':') ||
        !is_valid_part(repository.substr(0, slash)) || !is_valid_part(repository.substr(slash + 1))) {
        return std::nullopt;
    }
    return ModelName{std::string(repository),
                     std::string(colon == std::string_view::npos ? "" : text.substr(colon + 1))};
}

}  // namespace taruca::hub
