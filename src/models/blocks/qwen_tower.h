#pragma once

#include "models/blocks/vision_mapping.h"

// What Qwen's towers and their kin share. A picture keeps its shape, a patch spans two frames, and the
// language model knows each row's time, line and column.
namespace taruca {

// With Qwen's markers, and no video.
Preprocessor qwen_preprocessor(int step, int merge, RowBounds rows);

// Splits visual.patch_embed.proj by frame, and maps spatial_merge_size.
void map_two_frames(const Mapping& tower);

}  // namespace taruca
