#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace taruca {

constexpr int64_t max_image_pixels = 100'000'000;

struct ImageSize {
    int width;
    int height;

    int64_t area() const { return int64_t{width} * height; }
    bool operator==(const ImageSize&) const = default;
};

struct Image {
    static constexpr int channels = 3;

    explicit Image(ImageSize extent) : size(extent), pixels(extent.area() * channels) {}

    uint8_t* at(int x, int y) { return &pixels[(int64_t{y} * size.width + x) * channels]; }
    const uint8_t* at(int x, int y) const { return &pixels[(int64_t{y} * size.width + x) * channels]; }

    ImageSize size;
    std::vector<uint8_t> pixels;  // [height][width][red, green, blue]
};

// A file's first picture as a viewer shows it: upright, and on white. Colour profiles are ignored.
// Throws an Error that starts with `name` if the file is of another kind, damaged or too large.
Image decode_image(std::string_view bytes, std::string_view name);

// The size that decode_image() would give, from the header alone.
ImageSize measure_image(std::string_view bytes, std::string_view name);

enum class Filter { bilinear, bicubic, lanczos };

// With antialiasing. It gives the bytes that Pillow does, since that is what models were trained on.
Image resize(Image image, ImageSize size, Filter filter);

}  // namespace taruca
