// The images of Qwen3-VL and Qwen3.5: Qwen2-VL's tower with a table of positions. Qwen3-VL also merges the
// streams of some earlier layers (its "deepstack"). A video's pairs of frames each follow their time.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/blocks/qwen_tower.h"

namespace taruca::projectors::qwen3_vision {
namespace {

Sampled sample(const Video& video, int step, RowBounds for_a_picture, int count, RowBounds for_all) {
    std::vector<int> frames;
    for (const double place : spread(0, video.frames - 1, count))
        frames.push_back(static_cast<int>(std::nearbyint(place)));
    const int pairs = (count + 1) / 2;
    const double max = std::min(std::min(for_all.max, max_video_rows) / pairs, for_a_picture.max);
    const ImageSize size =
        fit_area(at_least_a_step(video.size, step), step, {std::min(for_all.min / pairs, max), max});
    const auto label = [=](int pair) {
        const double time =
            (video.time_of(frames[2 * pair]) + video.time_of(frames[std::min(2 * pair + 1, count - 1)])) / 2;
        return fmt::format("{}<{:.1f} seconds><|vision_start|>", pair == 0 ? "" : "<|vision_end|>", time);
    };
    return {frames, {{size}}, label, "<|vision_end|>"};
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    VisionTower options{
        .frames = 2, .table = Stretch2d::corners, .rope = AxialRope(), .merge = merge_side(tower, 2)};
    options.project = [&](ValueId rows) { return two_layers(tower, {rows}, "mm.0", "mm.2"); };
    options.project_tapped = [&](ValueId rows, int layer) {
        const std::string deep = fmt::format("deepstack.{}.", layer);
        return two_layers(tower, layer_norm(tower, deep + "norm", {rows}), deep + "fc1", deep + "fc2");
    };
    for (const Scope& layer : tower.layers()) {
        if (tower.has_tensor(fmt::format("deepstack.{}.fc1", layer.layer_index())))
            options.tapped_layers.push_back(layer.layer_index());
    }
    const int step = patch_side(tower) * options.merge;
    const RowBounds rows = row_bounds(tower, bounds, step, {64, 4096});
    Preprocessor preprocessor = qwen_preprocessor(step, options.merge, rows);
    const FrameRate frames(tower, 2, 4);
    const RowBounds for_all = video_rows(tower, 2.0 * step * step, {2, max_video_rows});
    preprocessor.sample = [=](const Video& video) {
        return sample(video, step, rows, frames.count(video), for_all);
    };
    return build_vision_encoder(tower, options, preprocessor);
}

void map_deepstack(const Mapping& tower) {
    const char* key = "vision_config.deepstack_visual_indexes";
    const int depth = tower.size_set("block_count");
    if (!tower.config().contains(key)) return;
    for (int merger = 0; const int64_t layer : tower.config().integers(key)) {
        if (layer < 0 || layer >= depth)
            fail("config.json has {} in {}, but the tower has {} layers", layer, key, depth);
        for (const auto& [from, to] :
             {Rename{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}}) {
            tower.rename(fmt::format("visual.deepstack_merger_list.{}.{}", merger, from),
                         fmt::format("deepstack.{}.{}", layer, to));
        }
        ++merger;
    }
}

void map(const Mapping& tower, const JsonField& processor) {
    map_vision_config(
        tower,
        {.width = 1152, .layers = 27, .heads = 16, .patch_side = 16, .image_side = 768, .epsilon_key = ""});
    const int positions = tower.size("vision_config.num_position_embeddings", {.fallback = 2304});
    tower.set("image_size", static_cast<int>(std::sqrt(positions)) * tower.size_set("patch_size"));
    map_image_processor(tower, processor);
    map_pixel_bounds(tower, processor);
    map_two_frames(tower);
    tower.rename("visual.pos_embed", "position_embd");
    map_vision_layers(tower, "visual.blocks.",
                      {{"norm1", "ln1"},
                       {"attn.qkv", "attn_qkv"},
                       {"attn.proj", "attn_out"},
                       {"norm2", "ln2"},
                       {"mlp.linear_fc1", "ffn_up"},
                       {"mlp.linear_fc2", "ffn_down"}});
    map_deepstack(tower);
    tower.rename("visual.merger.norm", "post_ln");
    tower.rename("visual.merger.linear_fc1", "mm.0");
    tower.rename("visual.merger.linear_fc2", "mm.2");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"qwen3vl_merger",
             Modality::image,
             {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4_exp", "qwen4_moe", "qwen4"},
             build,
             map,
             {"qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe", "qwen4exp"}}};
}

}  // namespace taruca::projectors::qwen3_vision
