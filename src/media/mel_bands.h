#pragma once

#include <array>
#include <span>
#include <vector>

// From a frame of samples to bands of a mel scale.
namespace taruca {

// In hertz: bin n is a triangle from corner n, by way of its peak at the next, to the one after that.
std::vector<double> htk_corners(int bins);
std::vector<double> slaney_corners(int bins);

class MelBands {
public:
    static constexpr int transform_size = 512;

    explicit MelBands(std::vector<double> corners);

    // For each bin, the weighted sum of the magnitudes in the frame's spectrum, or of their squares. Peaks
    // have a weight of 1. Zeros follow the frame, up to transform_size.
    std::vector<double> measure(std::span<const float> frame, bool squares) const;

    double hertz_in(int bin) const { return corners_[bin + 2] - corners_[bin]; }

private:
    std::vector<double> corners_;
    std::array<double, transform_size> cosines_{};
};

}  // namespace taruca
