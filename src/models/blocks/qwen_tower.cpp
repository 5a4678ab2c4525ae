#include "models/blocks/qwen_tower.h"

#include "tensor/tensor_transforms.h"

namespace taruca {

Preprocessor qwen_preprocessor(int step, int merge, RowBounds rows) {
    return {.markers = {.start = "<|vision_start|>", .end = "<|vision_end|>"},
            .manner = {.filler = "<|image_pad|>"},
            .has_coordinates = true,
            .keeps_shape = true,
            .max_patches = rows.with_slack() * merge * merge,
            .cut = [=](ImageSize size) { return Cuts{View{{fit_area(size, step, rows)}}}; }};
}

// The folder's kernel is [x, y, frame, channel, output].
void map_two_frames(const Mapping& tower) {
    tower.copy_size("spatial_merge_size", {"vision_config.spatial_merge_size"}, {.fallback = 2});
    const int64_t side = tower.size_set("patch_size");
    const int64_t width = tower.size_set("embedding_length");
    const Tensor kernel = tower.take("visual.patch_embed.proj.weight");
    check_shape(kernel, std::array<int64_t, 5>{side, side, 2, Image::channels, width});
    const Tensor frames = reshaped(kernel, {side * side, 2, Image::channels * width});
    for (int frame = 0; const char* name : {"patch_embd.weight", "patch_embd.weight.1"})
        tower.put(name, reshaped(slice_rows(frames, frame++, 1), {side, side, Image::channels, width}));
    if (const char* bias = "visual.patch_embed.proj.bias"; tower.has(bias))
        tower.move(bias, "patch_embd.bias");
}

}  // namespace taruca
