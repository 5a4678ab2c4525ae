#pragma once

#include <functional>
#include <optional>
#include <span>

#include "models/blocks/patch_positions.h"
#include "models/blocks/patches.h"
#include "models/projector.h"

// What the projectors of images share. Each view or tile goes alone through the same steps: embed its
// patches, add their positions, the layers, merge each square of patches, and project those rows.
namespace taruca {

constexpr const char* tower_activation_key = "taruca.tower_activation";
constexpr int max_merge_side = 16;

enum class Merging {
    side_by_side,  // [line][column][width]
    interleaved,   // [width][line][column], as a convolution takes them
    mean,
};

struct VisionTower {
    std::optional<int> patch_side;  // by default patch_size
    bool signed_levels = false;     // see Patcher
    int frames = 1;                 // in a patch; a still picture is each of them
    int joined_frames = 1;          // of a video, whose patches see each other and are then averaged
    std::function<Branch(std::span<const Input> frames)> embed;  // by default patch_embedding()
    Stretch2d table = Stretch2d::none;
    ClassRow class_row = ClassRow::none;
    std::string_view first_norm;  // before the layers, if any

    bool has_layers = true;
    std::string_view activation = "gelu_pytorch_tanh";  // unless the settings name one
    std::optional<AxialRope> rope;
    bool rms = false;  // these four as in SteppedOptions
    bool norms_after = false;
    bool value_norm = false;
    std::optional<float> scale;
    int window = 0;         // if not 0, a patch sees only its own square of so many merged rows along a side,
    int global_period = 0;  // but for the last of each so many layers

    std::string_view last_norm = "post_ln";  // after the layers, if any
    std::optional<double> last_epsilon;
    int merge = 1;  // patches along the side of a square
    Merging merging = Merging::side_by_side;
    std::function<ValueId(ValueId merged)> project;

    // The streams after these layers are merged and projected too, and follow in the same row.
    std::vector<int> tapped_layers;
    std::function<ValueId(ValueId merged, int layer)> project_tapped;
};

std::unique_ptr<MediaEncoder> build_vision_encoder(const Scope& tower, const VisionTower& options,
                                                   Preprocessor preprocessor);

// projector.scale_factor or spatial_merge_size.
int merge_side(const Scope& tower, int usual);

// image_size, for a tower whose views all have that size.
int fixed_side(const Scope& tower);

// The linear layer `first`, GELU and `second`.
ValueId two_layers(const Scope& tower, const Input& input, std::string_view first, std::string_view second);

// mm.model.fc, the LayerNorm `norm`, GELU, and then mm.gate, mm.up and mm.down.
ValueId gated_layers(const Scope& tower, ValueId rows, std::string_view norm);

// A LayerNorm with PyTorch's epsilon, whatever the tower's is.
Input default_layer_norm(const Scope& tower, std::string_view name, ValueId value);

}  // namespace taruca
