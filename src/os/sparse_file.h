#pragma once

#include <cstdint>
#include <filesystem>

namespace taruca {

// Lengthens a file with zeros that take no room, where the file system can do that.
void extend_sparsely(const std::filesystem::path& path, uint64_t size);

}  // namespace taruca
