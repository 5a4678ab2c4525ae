#include "os/sparse_file.h"

namespace taruca {

void extend_sparsely(const std::filesystem::path& path, uint64_t size) {
    std::filesystem::resize_file(path, size);
}

}  // namespace taruca
