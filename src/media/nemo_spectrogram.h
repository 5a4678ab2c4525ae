#pragma once

#include <cstdint>
#include <span>
#include <vector>

// NeMo's features: every 10 ms, the logarithm of the power of 25 ms in bands of Slaney's mel scale, after
// pre-emphasis. Each bin is then brought to a mean of 0 and a deviation of 1 over the recording.
namespace taruca {

// The first is centred on the first sample. The last is all zeros.
int64_t count_nemo_frames(int64_t samples);

// [frames][bins].
std::vector<float> nemo_spectrogram(std::span<const float> samples, int bins);

}  // namespace taruca
