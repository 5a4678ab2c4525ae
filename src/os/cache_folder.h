#pragma once

#include <filesystem>

namespace taruca {

// Taruca's own, within the user's folder of caches. It may not exist yet. Empty if the user has none.
std::filesystem::path cache_folder();

}  // namespace taruca
