#pragma once

#include <string>
#include <string_view>

// A cached model may be named in any case, and without its owner or a final "-GGUF".
namespace taruca {

// Of several repositories that fit, `likeliest` prefers one that holds the quant, and then an exact name.
enum class NameMatch { likeliest, only };

// owner/repo[:quant] as the cache spells it, or else `name` as it is. Throws if several remain.
// It looks at neither paths nor Ollama's store, which callers try first.
std::string cached_name(const std::string& name, NameMatch match = NameMatch::likeliest);

// "did you mean NAME?", with the downloaded models whose names are like this one, or else `advice`.
std::string suggest_models(const std::string& name, std::string_view advice);

}  // namespace taruca
