#include "media/nemo_spectrogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "media/mel_bands.h"
#include "media/spectrogram.h"

namespace taruca {
namespace {

void standardize_bins(std::span<float> features, size_t bins) {
    const size_t count = features.size() / bins;
    for (size_t bin = 0; bin < bins && count > 0; ++bin) {
        double total = 0;
        for (size_t index = bin; index < features.size(); index += bins) total += features[index];
        const double mean = total / static_cast<double>(count);
        double squares = 0;
        for (size_t index = bin; index < features.size(); index += bins)
            squares += (features[index] - mean) * (features[index] - mean);
        const double deviation = std::sqrt(squares / static_cast<double>(std::max<size_t>(count - 1, 1)));
        for (size_t index = bin; index < features.size(); index += bins)
            features[index] = static_cast<float>((features[index] - mean) / (deviation + 1e-5));
    }
}

}  // namespace

int64_t count_nemo_frames(int64_t samples) {
    return samples / frame_step + 1;
}

std::vector<float> nemo_spectrogram(std::span<const float> samples, int bins) {
    constexpr int length = 400;
    std::array<float, length> window{};  // Hann's, with a zero at both ends
    for (int index = 0; index < length; ++index)
        window[index] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * index / (length - 1)));
    const auto emphasised = [&](int64_t index) {
        if (index < 0 || index >= std::ssize(samples)) return 0.0F;
        return samples[index] - (index == 0 ? 0 : 0.97F * samples[index - 1]);
    };
    const MelBands mels(slaney_corners(bins));

    std::vector<float> features;
    for (int64_t frame = 0; frame + 1 < count_nemo_frames(std::ssize(samples)); ++frame) {
        std::array<float, length> values{};
        for (int index = 0; index < length; ++index)
            values[index] = emphasised(frame * frame_step - length / 2 + index) * window[index];
        const std::vector<double> sums = mels.measure(values, true);
        for (int bin = 0; bin < bins; ++bin)
            features.push_back(static_cast<float>(std::log(sums[bin] * 2 / mels.hertz_in(bin) + 0x1p-24)));
    }
    standardize_bins(features, bins);
    features.resize(features.size() + bins);
    return features;
}

}  // namespace taruca
