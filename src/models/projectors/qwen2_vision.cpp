// The images of Qwen2-VL, whose patches know their places by RoPE alone, and of Qwen2.5-VL, which adds RMS
// norms, gates and windows, and spaces a video's rows by their time. Qwen2.5-Omni has the same tower.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/blocks/qwen_tower.h"

namespace taruca::projectors::qwen2_vision {
namespace {

constexpr const char* rate_key = "taruca.positions_per_second";

enum class Version { first, second, omni };

struct VideoRules {
    FrameRate frames;
    RowBounds for_a_pair;
    double rate;       // of the first coordinate in a second, or 0 if it only counts pairs of frames
    bool rounds_time;  // Omni's processor takes pairs to be as far apart as it asked for
};

Sampled sample(const Video& video, int step, RowBounds for_a_picture, const VideoRules& rules,
               const ImageMarkers& markers) {
    constexpr double for_all = 0.9 * 16384;
    const auto& [frames, for_a_pair, rate, rounds_time] = rules;
    const int wanted = frames.count(video);
    const int pairs = std::max(wanted / 2, 1);
    const double max = std::min({for_a_pair.max, for_all / pairs, for_a_picture.max});
    const double seconds = rounds_time && wanted < frames.max ? 2 / frames.rate : video.seconds() / pairs;
    return {frames_of_parts(video, 2 * pairs),
            {{fit_area(video.size, step, {std::min(for_a_pair.min, max), max})}},
            [start = markers.start](int pair) { return std::string(pair == 0 ? start : ""); },
            std::string(markers.end),
            rate == 0 ? 1 : static_cast<float>(rate) * static_cast<float>(seconds)};
}

template <Version version>
std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    VisionTower options{.frames = 2,
                        .table = Stretch2d::no_table,
                        .activation = "quick_gelu",
                        .rope = AxialRope(),
                        .merge = merge_side(tower, 2),
                        .project = [&](ValueId rows) { return two_layers(tower, {rows}, "mm.0", "mm.2"); }};
    const int step = patch_side(tower) * options.merge;
    double rate = 0;
    if (version != Version::first) {
        options.activation = "silu";
        options.rms = true;
        options.window = tower.size("window_size", {.min = step, .fallback = std::max(112, step)}) / step;
        options.global_period = tower.size("n_wa_pattern");
        rate =
            tower.number(rate_key, {.min = 1e-3, .max = 100, .fallback = version == Version::omni ? 25 : 2});
    }
    const RowBounds rows = row_bounds(tower, bounds, step, {4, 4096});
    Preprocessor preprocessor = qwen_preprocessor(step, options.merge, rows);
    if (version == Version::omni) {
        preprocessor.markers = {.start = "<|vision_bos|>", .end = "<|vision_eos|>"};
        preprocessor.manner.filler = "<|IMAGE|>";
    }
    const VideoRules rules{FrameRate(tower, 2, 4), video_rows(tower, 1.0 * step * step, {128, 768}), rate,
                           version == Version::omni};
    preprocessor.sample = [=, markers = preprocessor.markers](const Video& video) {
        return sample(video, step, rows, rules, markers);
    };
    return build_vision_encoder(tower, options, preprocessor);
}

void map_common(const Mapping& tower, const JsonField& processor, std::vector<Rename> feed_forward) {
    map_image_processor(tower, processor, Colours::clip);
    map_pixel_bounds(tower, processor);
    map_two_frames(tower);
    feed_forward.insert(feed_forward.end(), {{"norm1", "ln1"}, {"attn.proj", "attn_out"}, {"norm2", "ln2"}});
    map_vision_layers(tower, "visual.blocks.", feed_forward);
    for (const Mapping& layer : tower.layers()) {
        if (layer.has("attn.q.weight")) {
            for (const std::string part : {"q", "k", "v"}) layer.rename("attn." + part, "attn_" + part);
        } else {
            map_split_attention(layer, "attn.qkv");
        }
    }
    tower.rename("visual.merger.ln_q", "post_ln");
    tower.rename("visual.merger.mlp.0", "mm.0");
    tower.rename("visual.merger.mlp.2", "mm.2");
}

void map_first(const Mapping& tower, const JsonField& processor) {
    tower.assume({{"vision_config.embed_dim", 1280}});
    map_vision_config(tower, {1280, 32, 16, 14, 560, "quick_gelu", 1e-6, ""});
    map_common(tower, processor, {{"mlp.fc1", "ffn_up"}, {"mlp.fc2", "ffn_down"}});
}

void map_second(const Mapping& tower, const JsonField& processor) {
    const char* key = "vision_config.fullatt_block_indexes";
    tower.assume({{key, Settings::Integers{7, 15, 23, 31}}});
    map_vision_config(tower, {3584, 32, 16, 14, 560, "silu", 1e-6, ""});
    const int period = tower.layer(0).size(key, {.min = 0}) + 1;
    for (const Mapping& layer : tower.layers()) {
        if ((std::ranges::count(tower.config().integers(key), layer.layer_index()) > 0) !=
            ((layer.layer_index() + 1) % period == 0))
            fail(ErrorKind::unsupported,
                 "config.json's {} are not evenly spaced, which Taruca does not support", key);
    }
    tower.set("n_wa_pattern", period);
    tower.copy_size("window_size", {"vision_config.window_size"}, {.fallback = 112});
    tower.set(rate_key,
              tower.number(tower.first_key({"position_id_per_seconds", "vision_config.tokens_per_second"}),
                           {.min = 0, .fallback = 4}));
    map_common(tower, processor,
               {{"mlp.gate_proj", "ffn_gate"}, {"mlp.up_proj", "ffn_up"}, {"mlp.down_proj", "ffn_down"}});
}

void map_omni(const Mapping& tower, const JsonField& processor) {
    tower.assume({{"position_id_per_seconds", 25}});
    map_second(tower, processor);
}

}  // namespace

std::vector<Projector> describe() {
    return {{"qwen2vl_merger", Modality::image, {"qwen2_vl"}, build<Version::first>, map_first, {"qwen2vl"}},
            {"qwen2.5vl_merger",
             Modality::image,
             {"qwen2_5_vl"},
             build<Version::second>,
             map_second,
             {"qwen2vl"}},
            {"qwen2.5o",
             Modality::image,
             {"qwen2_5_omni", "qwen2_5_omni_thinker"},
             build<Version::omni>,
             map_omni,
             {"qwen2vl"}}};
}

}  // namespace taruca::projectors::qwen2_vision
