#pragma once

#include "media/image.h"

namespace taruca {

enum class Filter { bilinear, bicubic };

// With antialiasing. It gives the bytes that Pillow does, since that is what models were trained on.
Image resize(Image image, ImageSize size, Filter filter);

}  // namespace taruca
