#include "media/htk_spectrogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "media/mel_bands.h"
#include "media/spectrogram.h"

namespace taruca {

int64_t count_htk_frames(int64_t samples) {
    return std::max<int64_t>(samples - 1, 0) / frame_step;
}

std::vector<float> htk_spectrogram(std::span<const float> samples, int bins) {
    constexpr int length = 2 * frame_step;
    std::array<float, length> window{};  // Hann's
    for (int index = 0; index < length; ++index)
        window[index] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * index / length));
    const MelBands mels(htk_corners(bins));

    std::vector<float> features;
    for (int64_t frame = 0; frame < count_htk_frames(std::ssize(samples)); ++frame) {
        std::array<float, length> values{};
        const int64_t start = (frame - 1) * frame_step;
        for (int index = frame == 0 ? frame_step : 0; index < length; ++index)
            values[index] = samples[start + index] * window[index];
        for (const double sum : mels.measure(values, false))
            features.push_back(static_cast<float>(std::log(sum + 1e-3)));
    }
    return features;
}

}  // namespace taruca
