#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "media/image.h"

namespace taruca {
namespace {

// Weights are fixed-point numbers, and each axis rounds to bytes.
constexpr int fraction_bits = 22;
constexpr int32_t one_half = 1 << (fraction_bits - 1);

uint8_t to_byte(int32_t sum) {
    return static_cast<uint8_t>(std::clamp(sum >> fraction_bits, 0, 255));
}

double sinc(double x) {
    return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

// A triangle, Keys' cubic with a = -1/2, or three lobes of a sinc.
double kernel(Filter filter, double distance) {
    if (filter == Filter::bilinear) return std::max(1 - distance, 0.0);
    if (filter == Filter::lanczos) return distance < 3 ? sinc(distance) * sinc(distance / 3) : 0;
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

// The old pixels that make one new pixel, along one axis.
struct Window {
    int first;
    std::vector<int32_t> weights;
};

std::vector<Window> windows_for(int old_length, int length, Filter filter) {
    const double step = static_cast<double>(old_length) / length;
    const double stretch = std::max(step, 1.0);
    const double reach = (filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3) * stretch;
    std::vector<Window> windows(length);
    std::vector<double> exact;
    for (int index = 0; Window & window : windows) {
        const double centre = (index++ + 0.5) * step;
        window.first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
        const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), old_length);
        exact.clear();
        for (int old = window.first; old < end; ++old)
            exact.push_back(kernel(filter, std::abs(old - centre + 0.5) * (1 / stretch)));
        const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
        for (const double weight : exact)
            window.weights.push_back(
                static_cast<int32_t>(std::lround(weight / total * (1 << fraction_bits))));
    }
    return windows;
}

Image with_width(Image image, int width, Filter filter) {
    if (width == image.size.width) return image;
    const std::vector<Window> windows = windows_for(image.size.width, width, filter);
    Image result({width, image.size.height});
    uint8_t* next = result.pixels.data();
    for (int y = 0; y < image.size.height; ++y) {
        for (const Window& window : windows) {
            std::array<int32_t, Image::channels> sums{one_half, one_half, one_half};
            const uint8_t* old = image.at(window.first, y);
            for (const int32_t weight : window.weights) {
                for (int32_t& sum : sums) sum += weight * *old++;
            }
            for (const int32_t sum : sums) *next++ = to_byte(sum);
        }
    }
    return result;
}

Image with_height(Image image, int height, Filter filter) {
    if (height == image.size.height) return image;
    Image result({image.size.width, height});
    std::vector<int32_t> sums(static_cast<size_t>(image.size.width) * Image::channels);
    for (int y = 0; const Window& window : windows_for(image.size.height, height, filter)) {
        std::ranges::fill(sums, one_half);
        const uint8_t* old = image.at(0, window.first);
        for (const int32_t weight : window.weights) {
            for (int32_t& sum : sums) sum += weight * *old++;
        }
        std::ranges::transform(sums, result.at(0, y++), to_byte);
    }
    return result;
}

}  // namespace

Image resize(Image image, ImageSize size, Filter filter) {
    // The order changes the rounding, and this is Pillow's. Widening a very tall image first could take
    // gigabytes.
    if (image.size.height - size.height > std::max(2 * (image.size.width - size.width), 0))
        image = with_height(std::move(image), size.height, filter);
    return with_height(with_width(std::move(image), size.width, filter), size.height, filter);
}

}  // namespace taruca
