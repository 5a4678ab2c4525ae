#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "formats/checkpoint.h"
#include "runtime/load/quantizer.h"
#include "runtime/options.h"

namespace taruca {

struct ConvertOptions {
    Quantization quantization;     // with no mix, matrices keep their types
    std::optional<uint64_t> size;  // choose the types that lose least in a file of this many bytes
    int threads = 1;
    std::shared_ptr<const Calibration> calibration;  // in place of the quantization's file
};

// A model or an adapter as its GGUF file should hold it. Tensors are converted as they are read.
// Throws for a folder that Taruca could not run, since its names would mean nothing in a GGUF file.
Checkpoint prepare_gguf(Checkpoint checkpoint, const ConvertOptions& options);

// A projector as its mmproj file should hold it. Its matrices get the type of the model's `mix` if that is
// f32, f16, bf16 or q8_0, and otherwise 16 bits. With no mix they keep their types.
Checkpoint prepare_projector(const Checkpoint& projector, const std::string& mix);

// mmproj-NAME beside the model's file NAME, which is also llama.cpp's choice.
std::filesystem::path projector_path_for(const std::filesystem::path& model);

// A type for each matrix that is not in `fixed`, with the least estimated loss among those that keep the
// file within `bytes`. It quantizes a sample of each matrix to each type. Throws if nothing fits.
TypesByName types_within(uint64_t bytes, const Checkpoint& checkpoint, const Quantizer& quantizer,
                         const TypesByName& fixed, int threads);

}  // namespace taruca
