#pragma once

#include "formats/checkpoint.h"

// mlx-lm saves a model as its own code holds it, which is not always as transformers does.
namespace taruca {

inline bool is_mlx_folder(const Settings& config) {
    return config.contains("quantization.bits") && config.contains("quantization.group_size");
}

// Throws unless the mode is affine, and the model is of a type whose changes are known.
void require_supported_mlx(const Settings& config);

// Undoes those changes.
void restore_mlx_tensors(const Settings& config, Checkpoint& checkpoint);

}  // namespace taruca
