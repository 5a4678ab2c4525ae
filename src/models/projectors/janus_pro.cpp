// What Janus Pro sees: SigLIP on a picture that is padded to a square. Its drawing of pictures is not
// supported.

#include <algorithm>
#include <cmath>

#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::janus_pro {
namespace {

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const int side = fixed_side(tower);
    const int grid = side / patch_side(tower);
    const auto cut = [=](ImageSize size) {
        constexpr int min_length = 14;
        const double scale = 1.0 * side / std::max(size.width, size.height);
        const auto length = [&](int pixels) {
            return std::min(std::max(static_cast<int>(std::nearbyint(pixels * scale)), min_length), side);
        };
        return Cuts{View{{{length(size.width), length(size.height)}}, ImageSize{side, side}, true}};
    };
    return build_vision_encoder(
        tower,
        {.activation = "gelu",
         .project = [&](ValueId rows) { return two_layers(tower, {rows}, "mm.0", "mm.1"); }},
        {.markers = {.start = "<begin_of_image>", .end = "<end_of_image>\n"},
         .manner = {.filler = "<image_placeholder>"},
         .max_patches = grid * grid,
         .cut = cut});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("vision_config.hidden_act", {"gelu"});
    tower.allow_only("vision_config.use_qk_norm", {false});
    tower.allow_only("vision_config.depth", {2});  // the projection's
    tower.assume({{"vision_config.num_hidden_layers", 24}});
    if (const JsonField least = processor["min_size"]; least && least.integer() != 14)
        least.unsupported("14");
    map_vision_config(tower, {1024, 24, 16, 16, 384, "gelu"});
    map_image_processor(tower, processor, Colours::clip);
    map_siglip(tower, {"vision_model."}, "self_attn.projection_layer");
    tower.rename("aligner.fc1", "mm.0");
    tower.rename("aligner.hidden_layers.0", "mm.1");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"janus_pro", Modality::image, {"janus"}, build, map, {"llama"}}};
}

}  // namespace taruca::projectors::janus_pro
