#include "media/htk_spectrogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "media/audio.h"
#include "media/spectrogram.h"

namespace taruca {
namespace {

constexpr int transform_size = 512;
constexpr int htk_frame_samples = 2 * frame_step;

using Spectrum = std::array<std::complex<double>, transform_size>;

// Stockham's form, in which each round reads one array and writes the other. `turns` are the roots of unity.
Spectrum fourier_transform(Spectrum values, const Spectrum& turns) {
    Spectrum next;
    for (int half = transform_size / 2, stride = 1; half >= 1; half /= 2, stride *= 2) {
        for (int index = 0; index < half; ++index) {
            for (int lane = 0; lane < stride; ++lane) {
                const std::complex<double> first = values[index * stride + lane];
                const std::complex<double> second = values[(index + half) * stride + lane];
                next[2 * index * stride + lane] = first + second;
                next[(2 * index + 1) * stride + lane] = (first - second) * turns[index * stride];
            }
        }
        values = next;
    }
    return values;
}

}  // namespace

int64_t count_htk_frames(int64_t samples) {
    return std::max<int64_t>(samples - 1, 0) / frame_step;
}

std::vector<float> htk_spectrogram(std::span<const float> samples, int bins) {
    constexpr double band_hertz = 1.0 * sample_rate / transform_size;
    constexpr double full_circle = 2 * std::numbers::pi;
    Spectrum turns;
    for (int index = 0; index < transform_size; ++index)
        turns[index] = std::polar(1.0, -full_circle * index / transform_size);
    std::array<float, htk_frame_samples> window{};  // Hann's
    for (int index = 0; index < htk_frame_samples; ++index)
        window[index] = static_cast<float>(0.5 - 0.5 * std::cos(full_circle * index / htk_frame_samples));
    std::vector<double> corners(bins + 2);  // in hertz
    for (int index = 0; index < bins + 2; ++index)
        corners[index] = 700 * (std::pow(1 + sample_rate / 2.0 / 700, 1.0 * index / (bins + 1)) - 1);

    std::vector<float> features;
    for (int64_t frame = 0; frame < count_htk_frames(std::ssize(samples)); ++frame) {
        Spectrum values{};
        const int64_t start = (frame - 1) * frame_step;
        for (int index = frame == 0 ? frame_step : 0; index < htk_frame_samples; ++index)
            values[index] = samples[start + index] * window[index];
        values = fourier_transform(values, turns);
        for (int bin = 0; bin < bins; ++bin) {
            const auto [low, peak, high] = std::array{corners[bin], corners[bin + 1], corners[bin + 2]};
            double total = 1e-3;
            for (int band = static_cast<int>(low / band_hertz) + 1; band * band_hertz < high; ++band) {
                const double hertz = band * band_hertz;
                total += std::sqrt(std::norm(values[band])) *
                         std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            }
            features.push_back(static_cast<float>(std::log(total)));
        }
    }
    return features;
}

}  // namespace taruca
