// The images of GLM-4.1V and later: Qwen2.5-VL's tower with no windows but a table of positions, a
// convolution that merges, and a gated projection.

#include <fmt/format.h>

#include "models/blocks/qwen_tower.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::glm4v {
namespace {

ValueId project(const Scope& tower, ValueId rows) {
    const Tensor& kernel = tower.tensor("mm.patch_merger");
    tower.put("mm.patch_merger", reshaped(kernel, {tower.plan().width(rows), kernel.shape.back()}));
    const ValueId joined = dense(tower, {dense(tower, {rows}, "mm.patch_merger")}, "mm.model.fc");
    const ValueId normalised = copy_of(tower, default_layer_norm(tower, "mm.post_norm", joined));
    const int width = tower.plan().width(joined);
    const int64_t hidden = tower.tensor("mm.down").row_length();
    const GatedProject gated{.input = {function_of(tower, normalised, Function::gelu)},
                             .gate = tower.linear("mm.gate", width, hidden),
                             .up = tower.linear("mm.up", width, hidden),
                             .output = tower.plan().add_value(hidden)};
    tower.append(gated);
    return dense(tower, {gated.output}, "mm.down");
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
