#pragma once

#include <array>
#include <span>
#include <string_view>

#include "models/blocks/decoder.h"
#include "models/blocks/image_cuts.h"

// An image as rows: square patches of normalised pixels.
namespace taruca {

constexpr const char* image_filter_key = "image_resize_algo";
constexpr int max_patch_side = 256;

class Patcher {
public:
    // With `signed_levels`, normalised levels from 0 to 1 go on to span -1 to 1.
    Patcher(const Scope& tower, int side, Filter usual_filter, bool signed_levels);

    int side() const { return side_; }  // in pixels
    int width() const { return Image::channels * side_ * side_; }

    Image scale(Image image, const View& view) const;

    // Fills [channel][y][x] from the patch whose corner is at this pixel.
    void copy(const Image& image, int left, int top, std::span<float> values) const;

private:
    int side_;
    Filter filter_;
    std::array<uint8_t, Image::channels> mean_colour_{};
    std::array<std::array<float, 256>, Image::channels> levels_{};  // each byte, normalised
};

int patch_side(const Scope& tower);

// patch_embd, a convolution whose stride is its size, as a linear layer of the patches of one frame or two.
Branch patch_embedding(const Scope& tower, std::span<const Input> frames);

}  // namespace taruca
