// CogVLM's images: EVA2-CLIP on a square, and a learned row on each side of the patches'. The language model
// has matrices of its own for images, so each row ends with a 1 if it is to go through those.

#include <fmt/format.h>

#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::cogvlm_vision {
namespace {

class Encoder final : public MediaEncoder {
public:
    Encoder(const Scope& tower, std::unique_ptr<MediaEncoder> patches)
        : patches_(std::move(patches)), start_(tower.exact_tensor("boi")), end_(tower.exact_tensor("eoi")) {
        for (const Tensor& row : {start_, end_}) check_shape(row, std::array<int64_t, 1>{patches_->width()});
    }

    int width() const override { return patches_->width() + 1; }
    int max_rows() const override { return patches_->max_rows(); }
    int max_positions() const override { return patches_->max_positions(); }
    uint64_t host_bytes() const override { return patches_->host_bytes(); }

    // The patches all have one position.
    MediaLayout lay_out(const MediaFile& file) const override {
        MediaLayout layout{.rows = patches_->lay_out(file).rows + 2};
        layout.coordinates.assign(layout.rows, {1, 1, 1});
        layout.coordinates.front() = {0, 0, 0};
        layout.coordinates.back() = {2, 2, 2};
        return layout;
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        TowerRows rows{patches_->width(), patches_->encode(file, executor, progress)};
        const auto [start, end] = std::array{read_floats(start_), read_floats(end_)};
        rows.values.insert(rows.values.begin(), start.begin(), start.end());
        rows.values.insert(rows.values.end(), end.begin(), end.end());
        TowerRows kinds{1, std::vector<float>(rows.count(), 1)};
        kinds.values.back() = 0;  // it was trained as text
        return side_by_side(rows, kinds).values;
    }

private:
    std::unique_ptr<MediaEncoder> patches_;
    Tensor start_;
    Tensor end_;
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const int side = fixed_side(tower);
    const int grid = side / patch_side(tower);
    const VisionTower options{
        .class_row = ClassRow::first,
        .activation = "gelu",
        .norms_after = true,
        .last_norm = "",
        .project = [&](ValueId rows) { return gated_layers(tower, rows, "mm.post_fc_norm"); }};
    const auto cut = [=](ImageSize) { return Cuts{View{{{side, side}}}}; };
    return std::make_unique<Encoder>(
        tower, build_vision_encoder(tower, options, {.max_patches = grid * grid, .cut = cut}));
}

void map(const Mapping& tower, const JsonField& processor) {
    map_vision_config(tower, {1792, 63, 16, 14, 490, "gelu"});
    map_image_processor(tower, processor, Colours::clip);
    tower.rename("vision.patch_embedding.proj", "patch_embd");
    tower.move("vision.patch_embedding.cls_embedding", "class_embd");
    tower.rename("vision.patch_embedding.position_embedding", "position_embd");
    map_vision_layers(tower, "vision.transformer.layers.",
                      {{"attention.query_key_value", "attn_qkv"},
                       {"attention.dense", "attn_out"},
                       {"input_layernorm", "ln1"},
                       {"mlp.fc1", "ffn_up"},
                       {"mlp.fc2", "ffn_down"},
                       {"post_attention_layernorm", "ln2"}});
    for (const auto& [from, to] : {Rename{"linear_proj", "mm.model.fc"},
                                   {"norm1", "mm.post_fc_norm"},
                                   {"gate_proj", "mm.gate"},
                                   {"dense_h_to_4h", "mm.up"},
                                   {"dense_4h_to_h", "mm.down"}})
        tower.rename(fmt::format("vision.linear_proj.{}", from), to);
    for (const std::string name : {"boi", "eoi"}) tower.move("vision." + name, name);
}

}  // namespace

std::vector<Projector> describe() {
    return {{"cogvlm", Modality::image, {"cogvlm"}, build, map, {"cogvlm"}}};
}

}  // namespace taruca::projectors::cogvlm_vision
