#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Gemma 4's features: every 10 ms, the magnitudes of 20 ms in bands of HTK's mel scale, as ln(x + 0.001).
namespace taruca {

// Only whole frames count. The first is centred on the first sample.
int64_t count_htk_frames(int64_t samples);

// [frames][bins].
std::vector<float> htk_spectrogram(std::span<const float> samples, int bins);

}  // namespace taruca
