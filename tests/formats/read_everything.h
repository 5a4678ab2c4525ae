#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <vector>

#include "base/error.h"
#include "formats/checkpoint.h"

namespace taruca::testing {

// Gives `bytes`, as a file, to `reader`. False if it refuses them. If it accepts them, every tensor must be
// readable and all must fit in the file: otherwise this throws or aborts.
inline bool read_everything(Checkpoint (*reader)(const std::filesystem::path&), std::span<const char> bytes) {
    static const int descriptor = memfd_create("model", MFD_CLOEXEC);
    if (ftruncate(descriptor, 0) != 0) std::abort();
    if (pwrite(descriptor, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) std::abort();

    Checkpoint checkpoint;
    try {
        checkpoint = reader(fmt::format("/proc/self/fd/{}", descriptor));
    } catch (const Error&) {
        return false;
    }
    int64_t total = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        total += tensor.bytes();
        if (tensor.bytes() <= 0 || total > std::ssize(bytes)) std::abort();
        std::vector<std::byte> data(tensor.bytes());
        tensor.read(0, data);
    }
    return true;
}

}  // namespace taruca::testing
