#include "media/mel_bands.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "media/audio.h"

namespace taruca {
namespace {

constexpr int transform_size = MelBands::transform_size;

using Spectrum = std::array<std::complex<double>, transform_size>;

// Stockham's form, in which each round reads one array and writes the other.
Spectrum fourier_transform(Spectrum values, const std::array<double, transform_size>& cosines) {
    Spectrum next;
    for (int half = transform_size / 2, stride = 1; half >= 1; half /= 2, stride *= 2) {
        for (int index = 0; index < half; ++index) {
            const std::complex turn(cosines[index * stride], cosines[index * stride + transform_size / 4]);
            for (int lane = 0; lane < stride; ++lane) {
                const std::complex<double> first = values[index * stride + lane];
                const std::complex<double> second = values[(index + half) * stride + lane];
                next[2 * index * stride + lane] = first + second;
                next[(2 * index + 1) * stride + lane] = (first - second) * turn;
            }
        }
        values = next;
    }
    return values;
}

}  // namespace

std::vector<double> htk_corners(int bins) {
    std::vector<double> corners(bins + 2);
    for (int index = 0; index < bins + 2; ++index)
        corners[index] = 700 * (std::pow(1 + sample_rate / 2.0 / 700, 1.0 * index / (bins + 1)) - 1);
    return corners;
}

// Linear up to 1 kHz, and logarithmic above.
std::vector<double> slaney_corners(int bins) {
    constexpr double knee = 15;  // in mels
    const double top = knee + 27 * std::log(sample_rate / 2.0 / 1000) / std::log(6.4);
    std::vector<double> corners(bins + 2);
    for (int index = 0; index < bins + 2; ++index) {
        const double mels = top * index / (bins + 1);
        corners[index] = mels < knee ? mels * 1000 / knee : 1000 * std::pow(6.4, (mels - knee) / 27);
    }
    return corners;
}

MelBands::MelBands(std::vector<double> corners) : corners_(std::move(corners)) {
    for (int index = 0; index < transform_size; ++index)
        cosines_[index] = std::cos(2 * std::numbers::pi * index / transform_size);
}

std::vector<double> MelBands::measure(std::span<const float> frame, bool squares) const {
    constexpr double band_hertz = 1.0 * sample_rate / transform_size;
    Spectrum values{};
    std::ranges::copy(frame, values.begin());
    values = fourier_transform(values, cosines_);
    std::vector<double> sums(corners_.size() - 2);
    for (size_t bin = 0; bin < sums.size(); ++bin) {
        const auto [low, peak, high] = std::array{corners_[bin], corners_[bin + 1], corners_[bin + 2]};
        for (int band = static_cast<int>(low / band_hertz) + 1; band * band_hertz < high; ++band) {
            const double hertz = band * band_hertz;
            const double square = std::norm(values[band]);
            sums[bin] += (squares ? square : std::sqrt(square)) *
                         std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
        }
    }
    return sums;
}

}  // namespace taruca
