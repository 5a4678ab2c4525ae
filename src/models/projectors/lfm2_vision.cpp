// LFM2-VL: SigLIP 2, which takes a small picture in its own shape. A large one becomes tiles, and that as a
// thumbnail.

#include <algorithm>
#include <cmath>

#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::lfm2_vision {
namespace {

constexpr const char* thumbnail_key = "taruca.image_thumbnail";

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const int merge = merge_side(tower, 2);
    const int step = patch_side(tower) * merge;
    const int side = tower.size("preproc_tile_size", {.min = step, .max = 128 * step, .fallback = 512});
    const int tile_rows = side / step * (side / step);
    const RowBounds own = row_bounds(tower, {.min = bounds.min}, step, {64, 256});
    const double max_rows = std::min<double>(own.max, bounds.max.value_or(max_size));
    const RowBounds rows{std::min(own.min, max_rows), max_rows};
    const int max_tiles =
        most_tiles(tower.size("preproc_max_tiles", {.max = 100, .fallback = 10}), tile_rows, bounds);
    const int min_tiles = std::min(tower.size("preproc_min_tiles", {.fallback = 2}), max_tiles);
    const double large = own.max * tower.number("preproc_max_pixels_tolerance", {.min = 0, .fallback = 2});
    const bool has_thumbnail = tower.flag(thumbnail_key, true);
    const auto cut = [=](ImageSize size) -> Cuts {
        const View whole{{fit_area(size, step, rows, false)}};
        const auto steps = [&](int pixels) {
            return std::max(std::nearbyint(1.0 * pixels / step), 1.0 / merge);
        };
        if (max_tiles == 1 || steps(size.width) * steps(size.height) <= large) return {whole};
        const ImageSize tiles = nearest_grid(size, side, min_tiles, max_tiles);
        if (tiles.area() == 1) return {View{{{side, side}}}};
        return {has_thumbnail ? std::optional(whole) : std::nullopt,
                View{{{tiles.width * side, tiles.height * side}}}, tiles};
    };
    const auto project = [&](ValueId merged) {
        const bool has_norm = tower.has_tensor("mm.input_norm");
        return two_layers(tower,
                          has_norm ? default_layer_norm(tower, "mm.input_norm", merged) : Input{merged},
                          "mm.1", "mm.2");
    };
    return build_vision_encoder(tower, {.table = Stretch2d::smooth, .merge = merge, .project = project},
                                {.filter = Filter::bilinear,
                                 .markers = {.start = "<|image_start|>",
                                             .before_tile = "<|img_row_{}_col_{}|>",
                                             .before_thumbnail = "<|img_thumbnail|>",
                                             .end = "<|image_end|>"},
                                 .manner = {.filler = "<image>"},
                                 .keeps_shape = true,
                                 .max_patches = std::max(rows.with_slack(), tile_rows) * merge * merge,
                                 .cut = cut});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("projector_hidden_act", {"gelu"});
    map_vision_config(tower, {.width = 768, .layers = 12, .heads = 12, .patch_side = 16, .image_side = 256});
    const int64_t step = int64_t{tower.size_set("patch_size")} *
                         tower.copy_size("projector.scale_factor", {"downsample_factor"},
                                         {.max = max_merge_side, .fallback = 2});
    map_image_processor(tower, processor);
    const auto copy = [&](std::string_view key, const char* from, int64_t unit = 1) {
        if (processor[from])
            tower.set(key, std::clamp<int64_t>(processor[from].integer(), 0, max_size) * unit);
    };
    copy("image_min_pixels", "min_image_tokens", step * step);
    copy("image_max_pixels", "max_image_tokens", step * step);
    copy("preproc_tile_size", "tile_size");
    copy("preproc_min_tiles", "min_tiles");
    copy("preproc_max_tiles", "max_tiles");
    if (!processor["do_image_splitting"].flag(true)) {
        for (const char* key : {"preproc_min_tiles", "preproc_max_tiles"}) tower.set(key, 1);
    }
    if (const JsonField factor = processor["max_pixels_tolerance"])
        tower.set("preproc_max_pixels_tolerance", factor.number());
    tower.set(thumbnail_key, processor["use_thumbnail"].flag(true));

    map_siglip(tower, {"vision_tower.", "vision_tower.vision_model."});
    if (tower.config().flag("projector_use_layernorm", true))
        tower.rename("multi_modal_projector.layer_norm", "mm.input_norm");
    tower.rename("multi_modal_projector.linear_1", "mm.1");
    tower.rename("multi_modal_projector.linear_2", "mm.2");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"lfm2", Modality::image, {"lfm2_vl"}, build, map, {"lfm2", "lfm2moe"}}};
}

}  // namespace taruca::projectors::lfm2_vision
