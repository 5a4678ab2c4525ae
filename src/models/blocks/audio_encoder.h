#pragma once

#include <string_view>

#include "models/blocks/tower.h"

// Whisper's encoder, which most models that hear have borrowed.
namespace taruca {

int mel_bins(const Scope& tower);

// Starts a pass with the two convolutions, conv1d.1 and conv1d.2, over the rows of a Spectrogram.
// With `marks_end`, a row has one more value: 0 if the frame after its own is padding, and else 1.
Residual convolve_frames(const Scope& tower, bool marks_end = false);

// A row for each position: its sines and then its cosines.
Tensor sinusoids(int width, int positions);

// `prefix` is the encoder's in the folder, such as "audio_tower.".
void map_convolutions(const Mapping& tower, std::string_view prefix);

// To the names that tower_layer() reads.
void map_whisper_layer(const Mapping& layer, std::string_view output = "attn_out");

}  // namespace taruca
