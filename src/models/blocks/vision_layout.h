#pragma once

#include "models/blocks/image_cuts.h"

// The place that a picture or a video takes in a prompt. `step` is the pixels along the side of a row.
namespace taruca {

MediaLayout lay_out_image(const Preprocessor& preprocessor, const Cuts& cuts, int step);

MediaLayout lay_out_video(const Preprocessor& preprocessor, const Sampled& sampled, int step,
                          int frames_in_a_step);

}  // namespace taruca
