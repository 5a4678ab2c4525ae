#include "models/blocks/image_cuts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace taruca {

int RowBounds::with_slack() const {
    return static_cast<int>(max + (std::sqrt(max_aspect_ratio) + 1) * std::sqrt(max) + 2);
}

RowBounds row_bounds(const Scope& tower, const ImageRows& chosen, int step, RowBounds usual) {
    constexpr double most_by_default = 4096;
    const double area = 1.0 * step * step;
    const auto stated = [&](std::string_view key, double rows) {
        return tower.number(key, {.max = 1e10, .fallback = rows * area}) / area;
    };
    const double own_max = std::min(stated("image_max_pixels", usual.max), most_by_default);
    const double max = chosen.max ? *chosen.max : std::max<double>(own_max, chosen.min.value_or(1));
    return {std::min(chosen.min ? *chosen.min : stated("image_min_pixels", usual.min), max), max};
}

double video_rate(const Scope& tower, double usual) {
    return tower.number(fmt::format("{}fps", video_key_prefix),
                        {.min = min_video_rate, .max = max_video_rate, .fallback = usual});
}

int video_count(const Scope& tower, std::string_view name, int usual, int most) {
    return std::min(tower.size(fmt::format("{}{}", video_key_prefix, name), {.fallback = usual}), most);
}

RowBounds video_rows(const Scope& tower, double pixels, RowBounds usual) {
    const auto stated = [&](std::string_view name, double rows) {
        const Allowed<double> allowed{.min = 1, .max = max_stated_pixels, .fallback = rows * pixels};
        return tower.number(fmt::format("{}{}", video_key_prefix, name), allowed) / pixels;
    };
    return {stated("min_pixels", usual.min), stated("max_pixels", usual.max)};
}

FrameRate::FrameRate(const Scope& tower, double usual_rate, int usual_min)
    : rate(video_rate(tower, usual_rate)),
      min(video_count(tower, "min_frames", usual_min)),
      max(video_count(tower, "max_frames", max_video_frames)) {}

int FrameRate::count(const Video& video) const {
    return std::min({std::max(static_cast<int>(video.seconds() * rate), min), max, video.frames});
}

ImageSize fit_area(ImageSize size, int step, RowBounds rows, bool may_vanish) {
    const double side = step;
    const auto area = static_cast<double>(size.area());
    const auto in_steps = [&](const auto& count) {
        return ImageSize{static_cast<int>(count(size.width)) * step,
                         static_cast<int>(count(size.height)) * step};
    };
    const ImageSize nearest =
        in_steps([&](int pixels) { return std::max(std::nearbyint(pixels / side), may_vanish ? 0.0 : 1.0); });
    const double count = static_cast<double>(nearest.area()) / (side * side);
    if (count > rows.max) {
        const double factor = std::sqrt(area / (rows.max * side * side));
        return in_steps([&](int pixels) { return std::max(std::floor(pixels / factor / side), 1.0); });
    }
    if (count >= rows.min) return nearest;
    const double factor = std::sqrt(rows.min * side * side / area);
    return in_steps([&](int pixels) { return std::ceil(pixels * factor / side); });
}

ImageSize at_least_a_step(ImageSize size, int step) {
    const double scale = std::max(1.0, 1.0 * step / std::min(size.width, size.height));
    return {static_cast<int>(size.width * scale), static_cast<int>(size.height * scale)};
}

ImageSize nearest_grid(ImageSize size, int tile_side, int min_tiles, int max_tiles) {
    ImageSize best{1, 1};
    double least = std::numeric_limits<double>::infinity();
    for (int count = min_tiles; count <= max_tiles; ++count) {
        for (int columns = 1; columns <= count; ++columns) {
            const int rows = count / columns;
            if (rows * columns != count) continue;
            const double distance = std::abs(1.0 * size.width / size.height - 1.0 * columns / rows);
            const bool fills = 2 * size.area() > int64_t{count} * tile_side * tile_side;
            if (distance < least || (distance == least && fills)) best = {columns, rows};
            least = std::min(least, distance);
        }
    }
    return best;
}

int most_tiles(int usual, int rows_for_a_tile, const ImageRows& chosen) {
    return chosen.max ? std::clamp(*chosen.max / std::max(rows_for_a_tile, 1) - 1, 1, usual) : usual;
}

std::vector<double> spread(double first, double last, int count) {
    std::vector<double> numbers(count, first);
    for (int index = 1; index < count; ++index)
        numbers[index] = index + 1 == count ? last : first + index * ((last - first) / (count - 1));
    return numbers;
}

std::vector<int> frames_of_parts(const Video& video, int count, double share) {
    std::vector<int> frames(std::min(count, video.frames));
    for (int part = 0; int& frame : frames)
        frame = static_cast<int>((part++ + share) * video.frames / static_cast<double>(frames.size()));
    return frames;
}

std::string minutes_and_seconds(double seconds) {
    const auto whole = static_cast<int>(seconds);
    return fmt::format("{:02}:{:02}", whole / 60, whole % 60);
}

}  // namespace taruca
