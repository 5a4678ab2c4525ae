// InternVL 2.5 and later: tiles and a thumbnail, through a tower with a class row and learned scales on its
// blocks. The tower of the large models has RMS norms, of queries and keys too.

#include <fmt/format.h>

#include <algorithm>

#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::internvl {
namespace {

Sampled sample(const Video& video, int side, int count) {
    const auto label = [](int index) {
        return fmt::format("{}Frame{}: <img>", index == 0 ? "" : "</img>\n", index + 1);
    };
    return {frames_of_parts(video, count, 0.5), {{{side, side}}}, label, "</img>\n"};
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const int side = fixed_side(tower);
    const int grid = side / patch_side(tower);
    const int merge = merge_side(tower, 2);
    const int max_tiles = most_tiles(tower.size("preproc_max_tiles", {.max = 256, .fallback = 12}),
                                     grid / merge * (grid / merge), bounds);
    const int min_tiles = std::min(tower.size("preproc_min_tiles", {.fallback = 1}), max_tiles);
    const int frames = video_count(tower, "num_frames", 8);
    const auto cut = [=](ImageSize size) -> Cuts {
        const ImageSize tiles = nearest_grid(size, side, min_tiles, max_tiles);
        const View whole{{{side, side}}};
        if (tiles.area() == 1) return {whole};
        return {whole, View{{{tiles.width * side, tiles.height * side}}}, tiles};
    };
    const auto project = [&](ValueId rows) {
        return two_layers(tower, default_layer_norm(tower, "mm.model.mlp.0", rows), "mm.model.mlp.1",
                          "mm.model.mlp.3");
    };
    return build_vision_encoder(tower,
                                {.class_row = ClassRow::first,
                                 .activation = "gelu",
                                 .rms = !tower.layer(0).has_exact_tensor("ln1.bias"),
                                 .last_norm = "",
                                 .merge = merge,
                                 .project = project},
                                {.markers = {.start = "<img>", .end = "</img>\n"},
                                 .manner = {.filler = "<IMG_CONTEXT>"},
                                 .max_patches = grid * grid,
                                 .cut = cut,
                                 .sample = [=](const Video& video) { return sample(video, side, frames); }});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("projector_hidden_act", {"gelu"});
    tower.allow_only("vision_feature_layer", {-1});
    tower.allow_only("vision_feature_select_strategy", {"default"});
    tower.allow_only("vision_config.use_mean_pooling", {true});
    tower.allow_only("downsample_ratio", {0.5});
    map_vision_config(tower, {1024, 24, 16, 14, 448, "gelu"});
    tower.set("projector.scale_factor", 2);
    map_image_processor(tower, processor, Colours::clip);
    if (processor["min_patches"]) tower.set("preproc_min_tiles", processor["min_patches"].integer());
    if (processor["max_patches"]) tower.set("preproc_max_tiles", processor["max_patches"].integer());

    tower.rename("vision_tower.embeddings.patch_embeddings.projection", "patch_embd");
    tower.move("vision_tower.embeddings.cls_token", "class_embd");
    tower.move("vision_tower.embeddings.position_embeddings", "position_embd.weight");
    std::vector<Rename> names{{"layernorm_before", "ln1"},
                              {"attention.q_proj", "attn_q"},
                              {"attention.k_proj", "attn_k"},
                              {"attention.v_proj", "attn_v"},
                              {"attention.projection_layer", "attn_out"},
                              {"layernorm_after", "ln2"},
                              {"mlp.fc1", "ffn_up"},
                              {"mlp.fc2", "ffn_down"}};
    if (tower.config().flag("vision_config.use_qk_norm", false)) {
        tower.allow_only("vision_config.layer_norm_eps", {1e-6});  // which those norms have in any case
        names.insert(names.end(), {{"attention.q_norm", "attn_q_norm"}, {"attention.k_norm", "attn_k_norm"}});
    }
    map_vision_layers(tower, "vision_tower.encoder.layer.", names);
    for (const Mapping& layer : tower.layers()) {
        layer.move("lambda_1", "ls1.weight");
        layer.move("lambda_2", "ls2.weight");
    }
    tower.rename("multi_modal_projector.layer_norm", "mm.model.mlp.0");
    tower.rename("multi_modal_projector.linear_1", "mm.model.mlp.1");
    tower.rename("multi_modal_projector.linear_2", "mm.model.mlp.3");
}

// The authors' own folders. Their code fixes the scaling and the colours, whatever the folder says of those.
void map_original(const Mapping& tower, const JsonField& /*processor*/) {
    tower.allow_only("select_layer", {-1});
    tower.allow_only("ps_version", {"v2"});
    tower.allow_only("downsample_ratio", {0.5});
    tower.allow_only("use_thumbnail", {true});
    map_vision_config(tower, {3200, 48, 25, 14, 224, "gelu"});
    tower.allow_only("force_image_size", {tower.size_set("image_size")});
    tower.set("projector.scale_factor", 2);
    tower.set("image_mean", Settings::Numbers{0.485, 0.456, 0.406});
    tower.set("image_std", Settings::Numbers{0.229, 0.224, 0.225});
    tower.copy_size("preproc_min_tiles", {"min_dynamic_patch"}, {.fallback = 1});
    tower.copy_size("preproc_max_tiles", {"max_dynamic_patch"}, {.fallback = 12});

    tower.rename("vision_model.embeddings.patch_embedding", "patch_embd");
    tower.move("vision_model.embeddings.class_embedding", "class_embd");
    tower.move("vision_model.embeddings.position_embedding", "position_embd.weight");
    std::vector<Rename> names{{"norm1", "ln1"},
                              {"attn.proj", "attn_out"},
                              {"norm2", "ln2"},
                              {"mlp.fc1", "ffn_up"},
                              {"mlp.fc2", "ffn_down"}};
    if (tower.config().flag("vision_config.qk_normalization", true))
        names.insert(names.end(), {{"attn.q_norm", "attn_q_norm"}, {"attn.k_norm", "attn_k_norm"}});
    map_vision_layers(tower, "vision_model.encoder.layers.", names);
    for (const Mapping& layer : tower.layers()) {
        map_split_attention(layer, "attn.qkv");
        for (const std::string name : {"ls1", "ls2"}) layer.move(name, name + ".weight");
    }
    for (const std::string number : {"0", "1", "3"}) tower.rename("mlp1." + number, "mm.model.mlp." + number);
}

}  // namespace

std::vector<Projector> describe() {
    return {{"internvl", Modality::image, {"internvl"}, build, map},
            {"internvl", Modality::image, {"internvl_chat"}, build, map_original}};
}

}  // namespace taruca::projectors::internvl
