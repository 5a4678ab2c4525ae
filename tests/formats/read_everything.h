#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "os/scratch_folder.h"

namespace taruca::testing {

// Gives `bytes`, as a file, to `reader`. False if it refuses them. If it accepts them, every tensor must be
// readable and all must fit in the file: otherwise this throws or aborts.
inline bool read_everything(Checkpoint (*reader)(const std::filesystem::path&), std::span<const char> bytes) {
    static const ScratchFolder scratch(std::filesystem::temp_directory_path());  // here, the name of a file
    std::filesystem::remove(scratch.path());  // to empty it would have ext4 write it to the disk
    if (!std::ofstream(scratch.path(), std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush())
        std::abort();

    Checkpoint checkpoint;
    try {
        checkpoint = reader(scratch.path());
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
