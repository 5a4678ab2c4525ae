// The images of GLM-4.1V and later: Qwen2.5-VL's tower with no windows but a table of positions, a
// convolution that merges, and a gated projection.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/blocks/qwen_tower.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::glm4v {
namespace {

constexpr const char* later_key = "taruca.video.as_glm46v";

ValueId project(const Scope& tower, ValueId rows) {
    const Tensor& kernel = tower.tensor("mm.patch_merger");
    tower.put("mm.patch_merger", reshaped(kernel, {tower.plan().width(rows), kernel.shape.back()}));
    return gated_layers(tower, dense(tower, {rows}, "mm.patch_merger"), "mm.post_norm");
}

// Of so many moments from one frame to another, or of as many as there are frames.
std::vector<int> frames_between(int first, int last, int count) {
    std::vector<int> frames;
    for (const double place : spread(first, last, std::clamp(count, 1, last - first + 1)))
        frames.push_back(static_cast<int>(place));
    return frames;
}

// GLM-4.1V and 4.5V take the first frame of each period.
std::vector<int> early_frames(const Video& video, double rate) {
    const int count = std::max(static_cast<int>(video.seconds() * rate), 1);
    if (count > max_video_frames) return frames_between(0, video.frames - 1, max_video_frames);
    std::vector<int> frames;
    for (int period = 0; period < count; ++period) {
        const int frame = std::min(static_cast<int>(std::ceil(period * video.rate / rate)), video.frames - 1);
        if (frames.empty() || frame > frames.back()) frames.push_back(frame);
    }
    return frames;
}

// GLM-4.6V takes fewer a second from a longer video. They end with the last period of its whole seconds.
std::vector<int> later_frames(const Video& video) {
    const double rate = video.seconds() <= 30 ? 6 : 2;
    const int count = static_cast<int>(video.seconds() * rate);
    if (count > std::min(max_video_frames, video.frames))
        return frames_between(0, video.frames - 1, max_video_frames);
    std::vector<int> frames{0};
    double due = 1 / rate;
    for (int frame = 1; frame < video.frames && due < std::floor(video.seconds()); ++frame) {
        if (frame * (1 / video.rate) < due) continue;
        frames.push_back(frame);
        due += 1 / rate;
    }
    if (std::ssize(frames) == count) return frames;
    return frames_between(0, std::ssize(frames) < count ? frames.back() : video.frames - 1, count);
}

// Each pair of frames is a picture, and its time follows it.
std::function<Sampled(const Video&)> sampler(const Scope& tower, int step, RowBounds for_a_picture) {
    const bool is_later = tower.flag(later_key, false);
    const double rate = video_rate(tower, 2);
    const RowBounds for_all = video_rows(tower, 2.0 * step * step, {8, max_video_rows});
    return [=](const Video& video) -> Sampled {
        const std::vector<int> frames = is_later ? later_frames(video) : early_frames(video, rate);
        const int pairs = static_cast<int>(frames.size() + 1) / 2;
        const double max = std::min(std::min(for_all.max, max_video_rows) / pairs, for_a_picture.max);
        const auto end_of = [=](int pair) {
            const double time = video.time_of(frames[2 * pair]);
            return is_later ? fmt::format("<|end_of_image|>{:.1f} seconds", time)
                            : fmt::format("<|end_of_image|>{}", static_cast<int>(time));
        };
        const auto label = [=](int pair) {
            return (pair == 0 ? "<|begin_of_video|>" : end_of(pair - 1)) + "<|begin_of_image|>";
        };
        const ImageSize size =
            fit_area(at_least_a_step(video.size, step), step, {std::min(for_all.min / pairs, max), max});
        return {frames, {{size}}, label, end_of(pairs - 1) + "<|end_of_video|>"};
    };
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const int merge = merge_side(tower, 2);
    const int step = patch_side(tower) * merge;
    const RowBounds rows = row_bounds(tower, bounds, step, {8, 4096});
    Preprocessor preprocessor = qwen_preprocessor(step, merge, rows);
    preprocessor.markers = {.start = "<|begin_of_image|>", .end = "<|end_of_image|>"};
    preprocessor.manner.filler = "<|image|>";
    preprocessor.cut = [=](ImageSize size) {
        return Cuts{View{{fit_area(at_least_a_step(size, step), step, rows)}}};
    };
    preprocessor.sample = sampler(tower, step, rows);
    const auto embed = [&](std::span<const Input> frames) {
        return normed(tower, "norm_embd", patch_embedding(tower, frames));
    };
    return build_vision_encoder(tower,
                                {.frames = 2,
                                 .embed = embed,
                                 .table = Stretch2d::bicubic,
                                 .activation = "silu",
                                 .rope = AxialRope(),
                                 .rms = true,
                                 .merge = merge,
                                 .merging = Merging::interleaved,
                                 .project = std::bind_front(project, tower)},
                                preprocessor);
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("vision_config.hidden_act", {"silu"});
    map_vision_config(tower, {1536, 24, 12, 14, 336, "silu", 1e-5, "rms_norm_eps"});
    map_image_processor(tower, processor, Colours::clip);
    map_pixel_bounds(tower, processor, 2);
    const JsonField kind = processor["image_processor_type"];
    tower.set(later_key,
              tower.holds("outer.model_type", {"glm46v"}) || (kind && kind.text().starts_with("Glm46V")));
    map_two_frames(tower);
    map_vision_layers(tower, "visual.blocks.",
                      {{"norm1", "ln1"},
                       {"attn.qkv", "attn_qkv"},
                       {"attn.proj", "attn_out"},
                       {"norm2", "ln2"},
                       {"mlp.gate_proj", "ffn_gate"},
                       {"mlp.up_proj", "ffn_up"},
                       {"mlp.down_proj", "ffn_down"}});
    tower.rename("visual.embeddings.position_embedding", "position_embd");
    tower.rename("visual.post_conv_layernorm", "norm_embd");
    tower.rename("visual.post_layernorm", "post_ln");
    tower.rename("visual.downsample", "mm.patch_merger");
    tower.rename("visual.merger.proj", "mm.model.fc");
    tower.rename("visual.merger.post_projection_norm", "mm.post_norm");
    for (const char* name : {"gate", "up", "down"})
        tower.rename(fmt::format("visual.merger.{}_proj", name), fmt::format("mm.{}", name));
}

}  // namespace

std::vector<Projector> describe() {
    return {{"glm4v", Modality::image, {"glm4v", "glm46v", "glm4v_moe"}, build, map, {"glm4", "glm4moe"}}};
}

}  // namespace taruca::projectors::glm4v
