#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace taruca {

// Of the GGUF files in a folder or a repository, the projectors whose names suit `model`, the best first.
// A projector that is named after something else counts only if there is no other model for it to serve.
std::vector<std::string> projectors_for(std::string_view model, const std::vector<std::string>& names);

}  // namespace taruca
