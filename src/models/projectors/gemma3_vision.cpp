// Gemma 3's images: SigLIP on a square of a fixed size, then the mean of each block of patches.

#include <cmath>

#include "models/blocks/vision_mapping.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::gemma3_vision {
namespace {

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const int grid = fixed_side(tower) / patch_side(tower);
    const int side = grid * patch_side(tower);
    tower.put("mm.input_projection", transposed(tower.tensor("mm.input_projection")));
    const auto project = [&](ValueId rows) {
        return dense(tower, rms_norm(tower, "mm.soft_emb_norm", {rows}), "mm.input_projection");
    };
    return build_vision_encoder(tower,
                                {.merge = merge_side(tower, 4), .merging = Merging::mean, .project = project},
                                {.filter = Filter::bilinear,
                                 .markers = {.start = "\n\n<start_of_image>", .end = "<end_of_image>\n\n"},
                                 .manner = {.filler = "<pad>", .bidirectional = true, .trims_text = true},
                                 .max_patches = grid * grid,
                                 .cut = [=](ImageSize) { return Cuts{View{{{side, side}}}}; }});
}

void map(const Mapping& tower, const JsonField& processor) {
    if (processor["do_pan_and_scan"].flag()) processor["do_pan_and_scan"].unsupported("false");
    map_vision_config(tower, {.width = 768, .layers = 12, .heads = 12, .patch_side = 16, .image_side = 224});
    const int blocks = static_cast<int>(std::sqrt(tower.size("mm_tokens_per_image", {.fallback = 256})));
    tower.set("projector.scale_factor", tower.size_set("image_size") / tower.size_set("patch_size") / blocks);
    map_image_processor(tower, processor);
    map_siglip(tower, {"vision_tower.", "vision_tower.vision_model."});
    tower.rename("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", plus_one);
    tower.move("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"gemma3", Modality::image, {"gemma3"}, build, map, {"gemma3"}}};
}

}  // namespace taruca::projectors::gemma3_vision
