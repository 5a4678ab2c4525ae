// Llama 4's images: a picture keeps its shape on the grid of tiles that scales it least, and a thumbnail
// follows. The tower has a class row, a table of positions and RoPE.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::llama4_vision {
namespace {

// Of the grids that hold the picture the smallest, or else the one that shrinks it least.
ImageSize best_grid(ImageSize size, int side, int max_tiles) {
    const auto cost = [&](ImageSize tiles) {
        const float scale =
            std::min(static_cast<float>(tiles.width * side) / static_cast<float>(size.width),
                     static_cast<float>(tiles.height * side) / static_cast<float>(size.height));
        return std::tuple(scale < 1, scale < 1 ? -scale : scale, tiles.area());
    };
    ImageSize best{1, 1};
    for (int rows = 1; rows <= max_tiles; ++rows) {
        for (int columns = 1; columns * rows <= max_tiles; ++columns) {
            if (cost({columns, rows}) < cost(best)) best = {columns, rows};
        }
    }
    return best;
}

Cuts cut(ImageSize size, int side, int max_tiles) {
    const ImageSize tiles = best_grid(size, side, max_tiles);
    const ImageSize canvas{tiles.width * side, tiles.height * side};
    // It grows only to the size of one tile.
    ImageSize scaled{std::clamp(size.width, side, canvas.width),
                     std::clamp(size.height, side, canvas.height)};
    const double across = 1.0 * scaled.width / size.width;
    const double down = 1.0 * scaled.height / size.height;
    if (across < down) {
        scaled.height = std::clamp(static_cast<int>(size.height * across), 1, scaled.height);
    } else {
        scaled.width = std::clamp(static_cast<int>(size.width * down), 1, scaled.width);
    }
    if (tiles.area() == 1) return {View{{scaled}, canvas}};
    return {View{{{side, side}}}, View{{scaled}, canvas}, tiles};
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const int side = fixed_side(tower);
    const int grid = side / patch_side(tower);
    const int merge = merge_side(tower, 2);
    const int max_tiles = most_tiles(tower.size("preproc_max_tiles", {.max = 256, .fallback = 16}),
                                     grid / merge * (grid / merge), bounds);
    const auto project = [&](ValueId rows) {
        for (const char* name : {"mm.model.mlp.1", "mm.model.mlp.2"})
            rows = dense(tower, {rows}, name, Function::gelu);
        return dense(tower, {rows}, "mm.model.fc");
    };
    return build_vision_encoder(tower,
                                {.class_row = ClassRow::last,
                                 .first_norm = "pre_ln",
                                 .activation = "gelu",
                                 .rope = AxialRope{.pairing = Rope::Pairing::adjacent, .columns_first = true},
                                 .merge = merge,
                                 .project = project},
                                {.filter = Filter::bilinear,
                                 .markers = {.start = "<|image_start|>",
                                             .between_tiles = "<|tile_x_separator|>",
                                             .after_tile_row = "<|tile_y_separator|>",
                                             .before_whole = "<|image|>",
                                             .end = "<|image_end|>"},
                                 .manner = {.filler = "<|patch|>"},
                                 .max_patches = grid * grid,
                                 .cut = [=](ImageSize size) { return cut(size, side, max_tiles); }});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("vision_config.hidden_act", {"gelu"});
    tower.allow_only("vision_config.pixel_shuffle_ratio", {0.5});
    if (processor["resize_to_max_canvas"].flag()) processor["resize_to_max_canvas"].unsupported("false");
    map_vision_config(tower, {768, 34, 16, 14, 448, "gelu", 1e-5, ""});
    tower.set("projector.scale_factor", 2);
    map_image_processor(tower, processor);
    if (processor["max_patches"]) tower.set("preproc_max_tiles", processor["max_patches"].integer());

    tower.rename("vision_model.patch_embedding.linear", "patch_embd");
    tower.move("vision_model.class_embedding", "class_embd");
    tower.move("vision_model.positional_embedding_vlm", "position_embd.weight");
    tower.rename("vision_model.layernorm_pre", "pre_ln");
    map_vision_layers(tower, "vision_model.model.layers.",
                      {{"input_layernorm", "ln1"},
                       {"self_attn.q_proj", "attn_q"},
                       {"self_attn.k_proj", "attn_k"},
                       {"self_attn.v_proj", "attn_v"},
                       {"self_attn.o_proj", "attn_out"},
                       {"post_attention_layernorm", "ln2"},
                       {"mlp.fc1", "ffn_up"},
                       {"mlp.fc2", "ffn_down"}});
    tower.rename("vision_model.layernorm_post", "post_ln");
    tower.rename("vision_model.vision_adapter.mlp.fc1", "mm.model.mlp.1");
    tower.rename("vision_model.vision_adapter.mlp.fc2", "mm.model.mlp.2");
    tower.rename("multi_modal_projector.linear_1", "mm.model.fc");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"llama4", Modality::image, {"llama4"}, build, map, {"llama4"}}};
}

}  // namespace taruca::projectors::llama4_vision
