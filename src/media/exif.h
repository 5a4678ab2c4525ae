#pragma once

#include <cstdint>
#include <string_view>

namespace taruca {

// How to stand stored pixels upright: mirror them, and then swap the axes.
struct Orientation {
    bool mirrors_x = false;
    bool mirrors_y = false;
    bool swaps_axes = false;
};

// Each container's EXIF block, or nothing. Damage to it is no error, since viewers overlook it too.
std::string_view exif_in_jpeg(std::string_view bytes);
std::string_view exif_in_png(std::string_view bytes);
std::string_view exif_in_webp(std::string_view bytes);

// A whole number in the first directory of a TIFF file, which an EXIF block is too. 0 if it is absent.
uint64_t tiff_number(std::string_view tiff, uint64_t tag);

Orientation read_orientation(std::string_view exif);

}  // namespace taruca
