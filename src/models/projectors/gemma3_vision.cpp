// Gemma 3's images: SigLIP on a square of a fixed size, then the mean of each block of patches.

#include <fmt/format.h>

#include <cmath>

#include "models/blocks/patches.h"
#include "models/blocks/stepped_tower.h"
#include "models/projector.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::gemma3_vision {
namespace {

constexpr int max_grid_side = 256;

class Encoder final : public MediaEncoder {
public:
    explicit Encoder(const Scope& tower)
        : patcher_(tower, Filter::bilinear),
          tower_width_(tower.size("embedding_length")),
          grid_(tower.size("image_size", {patcher_.side(), patcher_.side() * max_grid_side}) /
                patcher_.side()),
          block_(tower.size("projector.scale_factor", {.max = grid_, .fallback = 4})) {
        const Linear embedding =
            patch_embedding(tower, "patch_embd", tower.tensor("patch_embd"), patcher_.side());
        const ValueId x = project(tower, {given_rows(tower, patcher_.width())}, embedding);
        add_learned_positions(tower, "position_embd", {x}, grid_ * grid_);
        embed_pass_ = finish_pass(tower, x);

        const TowerOptions options{tower_cache(tower), Function::gelu_tanh};
        for (const Scope& layer : tower.layers()) layers_.emplace_back(layer, options);
        const Residual last{given_rows(tower, tower_width_)};
        tower.append(Combine{layer_norm(tower, "post_ln", last), last.value});
        norm_pass_ = finish_pass(tower, last.value);

        const char* epsilon = "attention.layer_norm_epsilon";
        tower.assume({{"attention.layer_norm_rms_epsilon", tower.number(epsilon, {.min = 0, .max = 1})}});
        tower.put("mm.input_projection", transposed(tower.tensor("mm.input_projection")));
        width_ = static_cast<int>(tower.tensor("mm.input_projection").row_count());
        const Input pooled = rms_norm(tower, "mm.soft_emb_norm", {given_rows(tower, tower_width_)});
        project_pass_ = finish_pass(tower, dense(tower, pooled, "mm.input_projection"));
    }

    int width() const override { return width_; }
    int max_rows() const override { return tower_step_rows; }
    int max_positions() const override { return grid_ * grid_; }
    uint64_t host_bytes() const override {
        return sizeof(float) * max_positions() * (patcher_.width() + 2 * tower_width_);
    }

    MediaLayout lay_out(const MediaFile& file) const override {
        measure_image(file.bytes, file.name);
        return {.rows = blocks() * blocks(),
                .before = "\n\n<start_of_image>",
                .after = "<end_of_image>\n\n",
                .filler = "<pad>",
                .bidirectional = true,
                .trims_text = true};
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor) const override {
        TowerRows stream{tower_width_, run_in_steps(executor, embed_pass_, read_patches(file))};
        for (const SteppedLayer& layer : layers_) layer.run(executor, stream);
        stream.values = run_in_steps(executor, norm_pass_, stream);
        return run_in_steps(executor, project_pass_, pool(stream));
    }

private:
    int blocks() const { return grid_ / block_; }  // along a side

    TowerRows read_patches(const MediaFile& file) const {
        const Image image = patcher_.read(file.bytes, file.name, {grid_, grid_});
        TowerRows patches{patcher_.width(), std::vector<float>(int64_t{grid_} * grid_ * patcher_.width())};
        for (int index = 0; index < patches.count(); ++index)
            patcher_.copy(image, index % grid_, index / grid_, patches.row(index));
        return patches;
    }

    TowerRows pool(TowerRows& stream) const {
        TowerRows means{tower_width_, std::vector<float>(int64_t{blocks()} * blocks() * tower_width_)};
        for (int row = 0; row < blocks() * block_; ++row) {
            for (int column = 0; column < blocks() * block_; ++column) {
                float* mean = means.row(row / block_ * blocks() + column / block_).data();
                for (const float value : stream.row(row * grid_ + column)) *mean++ += value;
            }
        }
        for (float& mean : means.values) mean /= static_cast<float>(block_ * block_);
        return means;
    }

    Patcher patcher_;
    int tower_width_;
    int grid_;   // patches along a side
    int block_;  // and along the side of a block
    int width_;
    int embed_pass_;
    std::vector<SteppedLayer> layers_;
    int norm_pass_;
    int project_pass_;
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    return std::make_unique<Encoder>(tower);
}

void map(const Mapping& tower, const JsonField& processor) {
    const auto copy = [&](std::string_view key, const std::string& from, int usual, int max = max_size) {
        return tower.copy_size(key, {"vision_config." + from}, {.max = max, .fallback = usual});
    };
    tower.allow_only("vision_config.hidden_act", {"gelu_pytorch_tanh", "gelu_new"});
    if (processor["do_pan_and_scan"].flag()) processor["do_pan_and_scan"].unsupported("false");
    copy("embedding_length", "hidden_size", 768);
    copy("feed_forward_length", "intermediate_size", 3072);
    copy("block_count", "num_hidden_layers", 12, max_layers);
    copy("attention.head_count", "num_attention_heads", 12);
    const int grid = copy("image_size", "image_size", 224) / copy("patch_size", "patch_size", 16);
    const int blocks = static_cast<int>(std::sqrt(tower.size("mm_tokens_per_image", {.fallback = 256})));
    tower.set("projector.scale_factor", grid / blocks);
    tower.set("attention.layer_norm_epsilon",
              tower.number("vision_config.layer_norm_eps", {.min = 0, .max = 1, .fallback = 1e-6}));
    map_image_processor(tower, processor);

    const std::string root =
        tower.has("vision_tower.post_layernorm.weight") ? "vision_tower." : "vision_tower.vision_model.";
    tower.rename(root + "embeddings.patch_embedding", "patch_embd");
    tower.rename(root + "embeddings.position_embedding", "position_embd");
    tower.rename(root + "post_layernorm", "post_ln");
    for (const Mapping& layer : tower.layers()) {
        tower.locate_layer(layer.layer_index(),
                           fmt::format("{}encoder.layers.{}.", root, layer.layer_index()));
        layer.rename("layer_norm1", "ln1");
        layer.rename("self_attn.q_proj", "attn_q");
        layer.rename("self_attn.k_proj", "attn_k");
        layer.rename("self_attn.v_proj", "attn_v");
        layer.rename("self_attn.out_proj", "attn_out");
        layer.rename("layer_norm2", "ln2");
        layer.rename("mlp.fc1", "ffn_up");
        layer.rename("mlp.fc2", "ffn_down");
    }
    tower.rename("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", plus_one);
    tower.move("multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight");
}

}  // namespace

Projector describe() {
    return {"gemma3", Modality::image, {"gemma3"}, build, map, {"gemma3"}};
}

}  // namespace taruca::projectors::gemma3_vision
