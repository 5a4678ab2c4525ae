// MoonViT, the tower of Kimi-VL and Kimi K2.5. A picture keeps its size unless it is large, and is padded to
// whole rows. Each head's pairs follow columns and lines in turn, but K2.5's mmproj files sort them into two
// runs. K2.5 takes a video in groups of four frames.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "models/blocks/vision_mapping.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::kimi_vision {
namespace {

Cuts cut(ImageSize size, int patch, int step, double max_patches) {
    const double max_length = 512.0 * patch;
    const double patches = 1.0 * std::max(size.width / patch, 1) * std::max(size.height / patch, 1);
    const double scale =
        std::min({1.0, std::sqrt(max_patches / patches), max_length / size.width, max_length / size.height});
    const auto length = [&](int pixels) { return std::max(static_cast<int>(pixels * scale), 1); };
    const auto padded = [&](int pixels) { return static_cast<int>(round_up(length(pixels), step)); };
    return {View{{{length(size.width), length(size.height)}},
                 ImageSize{padded(size.width), padded(size.height)}}};
}

constexpr int joined_frames = 4;

// A view of so many rows may grow by two lines along each side, since it rounds up twice.
int most_patches(double rows, int merge) {
    return (2 * RowBounds{1, rows}.with_slack() - static_cast<int>(rows)) * merge * merge;
}

Sampled sample(const Video& video, int count, int patch, int merge, double max_rows) {
    const std::vector<int> frames = frames_of_parts(video, count);
    const int groups = (count + joined_frames - 1) / joined_frames;
    const double rows = std::min(max_rows, max_video_rows / groups);
    const auto label = [=](int group) {
        const double time = video.time_of(frames[group * joined_frames]);
        return fmt::format("{}00:{}.{:03}<|media_begin|>video<|media_content|>",
                           group == 0 ? "" : "<|media_end|>", minutes_and_seconds(time),
                           static_cast<int>(std::fmod(time, 1) * 1000));
    };
    return {frames, *cut(video.size, patch, patch * merge, rows * merge * merge).whole, label,
            "<|media_end|>"};
}

template <bool is_k25>
std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const int patch = patch_side(tower);
    const int merge = merge_side(tower, 2);
    const RowBounds rows = row_bounds(tower, {.max = bounds.max}, patch * merge, {1, is_k25 ? 4096 : 1024});
    const auto project = [&](ValueId merged) {
        const int width = tower.size("embedding_length");
        const Norm of_each_patch{width, 1e-5F, tower.vector("mm.input_norm.weight", {width}),
                                 tower.vector("mm.input_norm.bias", {width}), true};
        return two_layers(tower, {merged, of_each_patch}, "mm.1", "mm.2");
    };
    Preprocessor preprocessor{
        .markers = {.start = "<|media_start|>image<|media_content|>", .end = "<|media_end|>"},
        .manner = {.filler = "<|media_pad|>"},
        .keeps_shape = true,
        .max_patches = most_patches(rows.max, merge),
        .cut = [=](ImageSize size) { return cut(size, patch, patch * merge, rows.max * merge * merge); }};
    if (is_k25) {
        const double frame_rows =
            std::min(rows.max, 1.0 * video_count(tower, "max_patches", 4096, 4096) / merge / merge);
        preprocessor.markers = {.start = "<|media_begin|>image<|media_content|>", .end = "<|media_end|>\n"};
        preprocessor.max_patches =
            std::max(preprocessor.max_patches, joined_frames * most_patches(frame_rows, merge));
        preprocessor.sample = [=, frames = FrameRate(tower, 2, 1)](const Video& video) {
            return sample(video, frames.count(video), patch, merge, frame_rows);
        };
    }
    return build_vision_encoder(
        tower,
        {.joined_frames = is_k25 ? joined_frames : 1,
         .table = Stretch2d::bicubic,
         .rope = AxialRope{.pairing = Rope::Pairing::adjacent, .columns_first = true, .alternates = !is_k25},
         .merge = merge,
         .project = project},
        preprocessor);
}

// Of the fused queries, keys and values: in each head of the first two, the even pairs and then the odd.
Tensor sort_pairs(const Tensor& fused, int width, int heads) {
    const int pairs = width / heads / 2;
    if (pairs == 0 || width % (4 * heads) != 0)
        fail("the tower's width of {} does not suit {} heads", width, heads);
    std::vector<int64_t> order(3 * int64_t{width} / 2);
    for (int64_t index = 0; index < std::ssize(order); ++index) {
        const int64_t pair = index % pairs;
        order[index] = index >= width ? index : index - pair + pair % (pairs / 2) * 2 + pair / (pairs / 2);
    }
    return gather_rows(fused, order, 2);
}

template <bool is_k25>
void map(const Mapping& tower, const JsonField& outer) {
    const JsonField processor = outer["media_proc_cfg"] ? outer["media_proc_cfg"] : outer;
    if (!processor["pad_input"].flag(is_k25)) processor["pad_input"].unsupported("true");
    for (const char* key : {"vision_config.projector_ln_eps", "projection_layer_norm_eps"})
        tower.allow_only(key, {1e-5});
    map_vision_config(tower, {1152, 27, 16, 14, 896, "gelu_pytorch_tanh", 1e-5, ""});
    tower.set("projector.scale_factor",
              tower.layer(0).size("vision_config.merge_kernel_size", {.fallback = 2}));
    map_image_processor(tower, processor);
    const int64_t patch = tower.size_set("patch_size");
    for (const char* key : {"in_token_limit", "in_patch_limit", "max_patches"}) {
        if (processor[key])
            tower.set("image_max_pixels",
                      std::clamp<int64_t>(processor[key].integer(), 0, max_size) * patch * patch);
    }

    const int width = tower.size_set("embedding_length");
    tower.rename(find_prefix(tower, {"vision_tower.encoder.", "vision_tower."}, "patch_embed.proj.weight") +
                     "patch_embed.proj",
                 "patch_embd");
    tower.rename("vision_tower.patch_embed.pos_emb", "position_embd", [&](const Tensor& table) {
        return is_k25 ? table : reshaped(table, {width, table.row_count()});
    });
    map_vision_layers(tower, "vision_tower.encoder.blocks.",
                      {{"norm0", "ln1"},
                       {"wo", "attn_out"},
                       {"norm1", "ln2"},
                       {"mlp.fc0", "ffn_up"},
                       {"mlp.fc1", "ffn_down"}});
    for (const Mapping& layer : tower.layers()) {
        if (is_k25) {
            layer.rename("wqkv", "attn_qkv", [&](const Tensor& fused) {
                return sort_pairs(fused, width, tower.size_set("attention.head_count"));
            });
        } else {
            map_split_attention(layer, "wqkv");
        }
    }
    tower.rename("vision_tower.encoder.final_layernorm", "post_ln");
    tower.rename(is_k25 ? "mm_projector.pre_norm" : "multi_modal_projector.pre_norm", "mm.input_norm");
    tower.rename(is_k25 ? "mm_projector.proj.0" : "multi_modal_projector.linear_1", "mm.1");
    tower.rename(is_k25 ? "mm_projector.proj.2" : "multi_modal_projector.linear_2", "mm.2");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"kimivl", Modality::image, {"kimi_vl"}, build<false>, map<false>, {"deepseek2"}},
            {"kimik25", Modality::image, {"kimi_k25"}, build<true>, map<true>, {"deepseek2"}}};
}

}  // namespace taruca::projectors::kimi_vision
