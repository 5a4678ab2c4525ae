#pragma once

#include <cstdint>
#include <optional>

#include "formats/checkpoint.h"
#include "runtime/options.h"

namespace taruca {

struct ConvertOptions {
    Quantization quantization;     // with no mix, matrices keep their types
    std::optional<uint64_t> size;  // choose the types that lose least in a file of this many bytes
    int threads = 1;
};

// A model or an adapter as its GGUF file should hold it. Tensors are converted as they are read.
// Throws for a folder that Taruca could not run, since its names would mean nothing in a GGUF file.
Checkpoint prepare_gguf(Checkpoint checkpoint, const ConvertOptions& options);

}  // namespace taruca
