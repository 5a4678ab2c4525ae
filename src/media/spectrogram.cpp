#include "media/spectrogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "media/audio.h"
#include "media/mel_bands.h"

namespace taruca {
namespace {

constexpr int side = 20;
constexpr int frame_samples = side * side;
constexpr int bands = frame_samples / 2 + 1;
constexpr float min_power = 1e-10F;
constexpr float dynamic_range = 1e-8F;

// The transform takes several frames at once, one in each lane.
constexpr int lanes = 4;
using Lanes = float __attribute__((vector_size(lanes * sizeof(float))));

struct Complex {
    Lanes real;
    Lanes imaginary;
};

Complex times(const Complex& left, const Complex& right) {
    return {left.real * right.real - left.imaginary * right.imaginary,
            left.real * right.imaginary + left.imaginary * right.real};
}

// exp(-2 pi i n / frame_samples).
const std::array<Complex, frame_samples>& roots() {
    static const std::array<Complex, frame_samples> table = [] {
        std::array<Complex, frame_samples> made{};
        for (int index = 0; index < frame_samples; ++index) {
            const double angle = -2 * std::numbers::pi * index / frame_samples;
            made[index] = {Lanes{} + static_cast<float>(std::cos(angle)),
                           Lanes{} + static_cast<float>(std::sin(angle))};
        }
        return made;
    }();
    return table;
}

// Bands 0 to side / 2 of the transform of `side` real values, which mirror the others. The cosines are even
// and the sines odd, so values pair up.
using HalfTransform = std::array<Complex, side / 2 + 1>;
HalfTransform transform_reals(const std::array<Lanes, side>& values,
                              const std::array<Complex, frame_samples>& root) {
    HalfTransform sums;
#pragma GCC unroll 16
    for (int band = 0; band <= side / 2; ++band) {
        Complex sum{band % 2 == 0 ? values[0] + values[side / 2] : values[0] - values[side / 2], Lanes{}};
#pragma GCC unroll 16
        for (int index = 1; index < side / 2; ++index) {
            const Complex& turn = root[index * band % side * side];
            sum.real += (values[index] + values[side - index]) * turn.real;
            sum.imaginary += (values[index] - values[side - index]) * turn.imaginary;
        }
        sums[band] = sum;
    }
    return sums;
}

// Cooley and Tukey's: with the samples as a square, transform its columns, turn them, and transform its rows.
std::array<Lanes, bands> power_spectrum(const std::array<Lanes, frame_samples>& samples) {
    const std::array<Complex, frame_samples>& root = roots();
    std::array<std::array<Lanes, side>, side / 2 + 1> reals;
    std::array<std::array<Lanes, side>, side / 2 + 1> imaginaries;
    for (int column = 0; column < side; ++column) {
        std::array<Lanes, side> values;
        for (int row = 0; row < side; ++row) {
            const int index = row * side + column;
            values[row] = samples[index] * (0.5F - 0.5F * root[index].real);  // Hann's window
        }
        for (int row = 0; const Complex& sum : transform_reals(values, root)) {
            const Complex turned = times(sum, root[row * column]);
            reals[row][column] = turned.real;
            imaginaries[row++][column] = turned.imaginary;
        }
    }
    std::array<Lanes, bands> powers;
    const auto put = [&](int band, Lanes real, Lanes imaginary) {
        powers[std::min(band, frame_samples - band)] = real * real + imaginary * imaginary;
    };
    for (int row = 0; row <= side / 2; ++row) {
        const HalfTransform real = transform_reals(reals[row], root);
        const HalfTransform imaginary = transform_reals(imaginaries[row], root);
        for (int step = 0; step <= side / 2; ++step) {
            const auto [a, b] = real[step];
            const auto [c, d] = imaginary[step];
            put(row + side * step, a - d, b + c);
            if (step > 0) put(row + side * (side - step), a + d, c - b);
        }
    }
    return powers;
}

}  // namespace

Spectrogram::Spectrogram(std::span<const float> samples, int bins, int64_t min_frames)
    : samples_(samples), length_(std::max<int64_t>(std::ssize(samples), min_frames * frame_step)) {
    const std::vector<double> corners = slaney_corners(bins);
    constexpr double band_hertz = 1.0 * sample_rate / frame_samples;
    for (int bin = 0; bin < bins; ++bin) {
        const auto [low, peak, high] = std::array{corners[bin], corners[bin + 1], corners[bin + 2]};
        Filter& filter = filters_.emplace_back(Filter{static_cast<int>(low / band_hertz) + 1});
        for (int band = filter.first; band < bands && band * band_hertz < high; ++band) {
            const double hertz = band * band_hertz;
            const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
        }
    }

    float loudest = 0;
    std::vector<float> powers(lanes * filters_.size());
    for (int64_t first = 0; first < length_ / frame_step; first += lanes) {
        const auto own =
            std::span(powers).first(std::min<int64_t>(lanes, length_ / frame_step - first) * bins);
        find_powers(first, own);
        loudest = std::max(loudest, std::ranges::max(own));
    }
    floor_ = std::max(loudest * dynamic_range, min_power);
}

std::vector<float> Spectrogram::frames(int64_t first, int count) const {
    std::vector<float> features(count * filters_.size());
    const int64_t real = std::clamp<int64_t>(length_ / frame_step - first, 0, count);
    const auto feature = [](float power) { return (std::log10(power) + 4) / 4; };
    const float lowest = feature(floor_);
    for (int64_t done = 0; done < real; done += lanes) {
        const auto own =
            std::span(features).subspan(done * bins(), std::min<int64_t>(lanes, real - done) * bins());
        find_powers(first + done, own);
        for (float& value : own) value = value > floor_ ? feature(value) : lowest;
    }
    return features;
}

std::vector<float> Spectrogram::rows(int64_t first_frame, int count) const {
    std::vector<float> padded = frames(first_frame, std::min(2 * count + 1, window_frames));
    padded.insert(padded.begin(), 2 * filters_.size(), 0);
    padded.resize((2 * count + 3) * filters_.size());
    std::vector<float> values;
    values.reserve(static_cast<size_t>(count) * row_width(bins()));
    for (int row = 0; row < count; ++row) {
        const auto start = padded.begin() + 2 * row * bins();
        values.insert(values.end(), start, start + 5 * bins());
        values.push_back(row == 0 ? 0 : 1);
    }
    return values;
}

// The recording is mirrored at both ends.
float Spectrogram::sample(int64_t index) const {
    index = index < length_ ? std::abs(index) : 2 * (length_ - 1) - index;
    return index >= 0 && index < std::ssize(samples_) ? samples_[index] : 0;
}

// [up to `lanes` frames][bins].
void Spectrogram::find_powers(int64_t first, std::span<float> powers) const {
    const int64_t start = first * frame_step - frame_samples / 2;
    const int64_t end = start + (lanes - 1) * frame_step + frame_samples;
    if (start >= std::ssize(samples_)) return static_cast<void>(std::ranges::fill(powers, 0.0F));
    const bool inside = start >= 0 && end <= std::ssize(samples_);
    std::array<Lanes, frame_samples> samples;
    for (int lane = 0; lane < lanes; ++lane) {
        const int64_t own = start + lane * frame_step;
        for (int index = 0; index < frame_samples; ++index)
            samples[index][lane] = inside ? samples_[own + index] : sample(own + index);
    }
    const std::array<Lanes, bands> spectrum = power_spectrum(samples);
    for (size_t bin = 0; bin < filters_.size(); ++bin) {
        Lanes sum{};
        for (int band = filters_[bin].first; const float weight : filters_[bin].weights)
            sum += spectrum[band++] * weight;
        for (size_t lane = 0; lane * filters_.size() < powers.size(); ++lane)
            powers[lane * filters_.size() + bin] = sum[lane];
    }
}

}  // namespace taruca
