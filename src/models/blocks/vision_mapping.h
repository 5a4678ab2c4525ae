#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/blocks/vision_encoder.h"

// From a folder's vision_config, its image processor's settings and its tower's tensors, to an mmproj file's.
namespace taruca {

// The defaults of a family's config class.
struct VisionDefaults {
    int width;
    int layers;
    int heads;
    int patch_side;
    int image_side;
    std::string_view activation = "gelu_pytorch_tanh";
    double epsilon = 1e-6;
    std::string_view epsilon_key = "layer_norm_eps";  // empty if it is fixed
};

// The sizes, the activation, the epsilon and RoPE's base.
void map_vision_config(const Mapping& tower, const VisionDefaults& usual);

// What a family's processor does where its settings are silent.
enum class Colours { halves, clip, unchanged };

// The settings that a Patcher reads.
void map_image_processor(const Mapping& tower, const JsonField& processor, Colours usual = Colours::halves);

// image_min_pixels and image_max_pixels, from bounds that count so many frames' pixels.
void map_pixel_bounds(const Mapping& tower, const JsonField& processor, int frames = 1);

// The settings of a video processor that say which frames are taken, and at what size.
void map_video_processor(const Mapping& tower, const JsonField& processor);

// Locates layer N at "<prefix>N.", and renames its tensors. Sets feed_forward_length by them.
void map_vision_layers(const Mapping& tower, std::string_view prefix, const std::vector<Rename>& names);

// Cuts a fused layer into attn_q, attn_k and attn_v.
void map_split_attention(const Mapping& layer, std::string_view from);

// The first of these that holds the tensor `sample`, or else the last.
std::string find_prefix(const Mapping& tower, const std::vector<std::string>& prefixes,
                        std::string_view sample);

// All the tensors of a SigLIP tower.
void map_siglip(const Mapping& tower, const std::vector<std::string>& prefixes,
                std::string_view attention_output = "self_attn.out_proj");

// A matrix or a vector whose columns are a patch's [y][x][channel], as [channel][y][x].
Tensor channels_first(const Tensor& tensor);

// Likewise, and in the shape of a convolution's kernel.
void map_flat_kernel(const Mapping& tower, std::string_view from);

// Rows in runs of a quarter of a head, in this order within each head.
Tensor by_quarters(const Tensor& tensor, int head_size, const std::array<int, 4>& order);

}  // namespace taruca
