#pragma once

#include <string>
#include <string_view>

// A cached model may be named in any case, and without its owner or a final "-GGUF".
namespace taruca {

// owner/repo[:quant] as the cache spells it, or else `name` as it is. Throws if several repositories fit.
// It looks at neither paths nor Ollama's store, which callers try first.
std::string cached_name(const std::string& name);

// "did you mean NAME?", with the downloaded models whose names are like this one, or else `advice`.
std::string suggest_models(const std::string& name, std::string_view advice);

}  // namespace taruca
