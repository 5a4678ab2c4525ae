#pragma once

#include <string_view>

#include "media/image.h"

namespace taruca {

// One format, through its library or ffmpeg. It takes the pixels as they are stored, and throws an Error with
// no more than the reason.
struct ImageCodec {
    std::string_view name;
    ImageSize (*measure)(std::string_view bytes);
    Image (*decode)(std::string_view bytes);
    std::string_view (*find_exif)(std::string_view bytes);  // empty if there is none
};

// By the file's first bytes. Null if there is none for it.
const ImageCodec* find_image_codec(std::string_view bytes);

}  // namespace taruca
