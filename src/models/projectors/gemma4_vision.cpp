// Gemma 4's images. A picture keeps its shape and fills a budget of rows. The tower is like the language
// model, and its patches are then averaged. The unified models have no tower: a row is one large patch.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/blocks/clipped_linear.h"
#include "models/blocks/row_arithmetic.h"
#include "models/blocks/vision_mapping.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::gemma4_vision {
namespace {

constexpr const char* bidirectional_key = "taruca.bidirectional_images";

// The largest size of whole steps that is within the budget.
ImageSize fill(ImageSize size, int step, int rows) {
    const double scale = std::sqrt(1.0 * rows * step * step / static_cast<double>(size.area()));
    const int across = static_cast<int>(scale * size.width / step);
    const int down = static_cast<int>(scale * size.height / step);
    if (across > 0 && down > 0) return {across * step, down * step};
    const int longer =
        std::min(std::max(size.width, size.height) / std::min(size.width, size.height), rows) * step;
    return size.width > size.height ? ImageSize{longer, step} : ImageSize{step, longer};
}

Preprocessor preprocessor(const Scope& tower, const ImageRows& bounds, int step, int merge,
                          bool bidirectional) {
    const int longest = static_cast<int>(tower.tensor("position_embd").row_count() / 2 / merge);
    const int rows =
        std::clamp(static_cast<int>(row_bounds(tower, bounds, step, {1, 280}).max), 1, std::max(longest, 1));
    const int count = video_count(tower, "num_frames", 32);
    const int frame_rows =
        video_count(tower, "max_soft_tokens", 70, std::min(rows, static_cast<int>(max_video_rows) / count));
    const auto sample = [=](const Video& video) {
        const std::vector<int> frames = frames_of_parts(video, count);
        const auto label = [=](int index) {
            return fmt::format("{}{} <|image>", index == 0 ? "" : "<image|> ",
                               minutes_and_seconds(video.time_of(frames[index])));
        };
        return Sampled{frames, {{fill(video.size, step, frame_rows)}}, label, "<image|>"};
    };
    return {.markers = {.start = "<|image>", .end = "<image|>"},
            .manner = {.filler = "<|image|>",
                       .bidirectional = tower.flag(bidirectional_key, bidirectional),
                       .trims_text = true},
            .max_patches = std::min(rows, longest) * merge * merge,
            .cut = [=](ImageSize size) { return Cuts{View{{fill(size, step, rows)}}}; },
            .sample = sample};
}

ValueId project(const Scope& tower, ValueId rows) {
    return dense(tower, {rows, tower.unweighted_norm(tower.plan().width(rows))}, "mm.input_projection");
}

ValueId standardize(const Scope& tower, ValueId means) {
    const int width = tower.plan().width(means);
    const ValueId rows = copy_of(tower, {means}, std::sqrt(static_cast<float>(width)));
    if (!tower.has_exact_tensor("std_bias")) return rows;
    tower.append(Combine{.input = constant_rows(tower, means, tower.vector("std_bias", {width})),
                         .output = rows,
                         .scale = -1,
                         .accumulate = true});
    multiply_into(tower, {means, false}, constant_rows(tower, rows, tower.vector("std_scale", {width})),
                  rows);
    return means;
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    // RoPE pairs the quarters of a head as 0 with 1 and 2 with 3. In this order, it pairs the halves.
    const int head_size = tower.size("embedding_length") / tower.size("attention.head_count");
    for (const Scope& layer : tower.layers()) {
        for (const char* name : {"attn_q", "attn_k", "attn_q_norm", "attn_k_norm"})
            layer.put(name, by_quarters(layer.tensor(name), head_size, {0, 2, 1, 3}));
    }
    const int merge = merge_side(tower, 3);
    // llama.cpp's files do not say how the language model sees the rows. E2B and E4B read them as they do
    // text.
    const int64_t width = tower.tensor("mm.input_projection").row_count();
    return build_vision_encoder(
        tower,
        {.signed_levels = true,
         .table = Stretch2d::by_axis,
         .rope = AxialRope{.columns_first = true, .base = 100},
         .rms = true,
         .value_norm = true,
         .scale = 1,
         .last_norm = "",
         .merge = merge,
         .merging = Merging::mean,
         .project = [&](ValueId means) { return project(tower, standardize(tower, means)); }},
        preprocessor(tower, bounds, patch_side(tower) * merge, merge, width != 1536 && width != 2560));
}

std::unique_ptr<MediaEncoder> build_unified(const Scope& tower, const ImageRows& bounds) {
    const int side = patch_side(tower) * merge_side(tower, 3);
    const auto embed = [&](std::span<const Input> frames) -> Branch {
        const std::array patches{default_layer_norm(tower, "patch_norm.1", frames.front().value)};
        const Input rows =
            default_layer_norm(tower, "patch_norm.2", evaluate(tower, patch_embedding(tower, patches)));
        return [=](Destination to) {
            tower.append(Combine{.input = rows, .output = to.value, .accumulate = to.accumulate});
        };
    };
    return build_vision_encoder(tower,
                                {.patch_side = side,
                                 .embed = embed,
                                 .table = Stretch2d::by_axis,
                                 .has_layers = false,
                                 .last_norm = "patch_norm.3",
                                 .last_epsilon = 1e-5,
                                 .project = std::bind_front(project, tower)},
                                preprocessor(tower, bounds, side, 1, true));
}

void map_common(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("pad_token_id", {0});  // whose embeddings for each layer the rows take
    map_vision_config(tower, {768, 16, 12, 16, 224, "gelu_pytorch_tanh", 1e-6, "rms_norm_eps"});
    const int64_t step = int64_t{tower.size_set("patch_size")} *
                         tower.copy_size("projector.scale_factor", {"vision_config.pooling_kernel_size"},
                                         {.max = max_merge_side, .fallback = 3});
    map_image_processor(tower, processor, Colours::unchanged);
    if (const JsonField rows = processor["max_soft_tokens"])
        tower.set("image_max_pixels", std::clamp<int64_t>(rows.integer(), 0, max_size) * step * step);
    tower.set(bidirectional_key, tower.holds("use_bidirectional_attention", {"vision"}));
    const std::string embedder = find_prefix(tower, {"embed_vision.multimodal_embedder.", "embed_vision."},
                                             "embedding_projection.weight");
    tower.rename(embedder + "embedding_projection", "mm.input_projection");
}

void map(const Mapping& tower, const JsonField& processor) {
    map_common(tower, processor);
    map_flat_kernel(tower, "vision_tower.patch_embedder.input_proj.weight");
    tower.move("vision_tower.patch_embedder.position_embedding_table", "position_embd.weight");
    map_vision_layers(tower, "vision_tower.encoder.layers.",
                      {{"input_layernorm", "ln1"},
                       {"self_attn.q_norm", "attn_q_norm"},
                       {"self_attn.k_norm", "attn_k_norm"},
                       {"post_attention_layernorm", "attn_post_norm"},
                       {"pre_feedforward_layernorm", "ln2"},
                       {"post_feedforward_layernorm", "ffn_post_norm"}});
    tower.copy_size("feed_forward_length", {"vision_config.intermediate_size"}, {.fallback = 3072});
    for (const Mapping& layer : tower.layers()) {
        for (const auto& [from, to] : {Rename{"self_attn.q_proj", "attn_q"},
                                       {"self_attn.k_proj", "attn_k"},
                                       {"self_attn.v_proj", "attn_v"},
                                       {"self_attn.o_proj", "attn_out"},
                                       {"mlp.gate_proj", "ffn_gate"},
                                       {"mlp.up_proj", "ffn_up"},
                                       {"mlp.down_proj", "ffn_down"}})
            map_clipped_linear(layer, from, to);
    }
    if (!tower.config().flag("vision_config.standardize", false)) return;
    for (const std::string name : {"std_bias", "std_scale"}) tower.move("vision_tower." + name, name);
}

void map_unified(const Mapping& tower, const JsonField& processor) {
    tower.assume({{"use_bidirectional_attention", "vision"}});
    map_common(tower, processor);
    tower.copy_size("embedding_length", {"vision_config.mm_embed_dim"}, {.fallback = 3840});
    for (const char* key : {"feed_forward_length", "block_count", "attention.head_count"}) tower.set(key, 0);
    const std::string root = find_prefix(tower, {"embed_vision.", "vision_embedder."}, "pos_embedding");
    tower.rename(root + "patch_ln1", "patch_norm.1", channels_first);
    tower.rename(root + "patch_dense", "patch_embd");
    tower.move(root + "patch_dense.weight", "patch_embd.weight", channels_first);
    tower.rename(root + "patch_ln2", "patch_norm.2");
    tower.rename(root + "pos_norm", "patch_norm.3");
    // The folder has the two axes' rows in turn.
    const Tensor table = tower.take(root + "pos_embedding");
    const int64_t count = table.row_count() / 2;
    const auto axis = [&](int index) {
        return reshaped(slice_rows(table, index, 1), {table.row_length(), count});
    };
    tower.put("position_embd.weight", stack({axis(0), axis(1)}));
}

bool sees(const JsonField& config) {
    return config["vision_config"].is_object();
}

}  // namespace

std::vector<Projector> describe() {
    return {{"gemma4v", Modality::image, {"gemma4"}, build, map, {"gemma4"}, sees},
            {"gemma4uv", Modality::image, {"gemma4_unified"}, build_unified, map_unified, {"gemma4"}, sees}};
}

}  // namespace taruca::projectors::gemma4_vision
