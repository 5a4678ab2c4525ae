#include "models/blocks/vision_layout.h"

#include <fmt/format.h>

#include <utility>

#include "base/units.h"

namespace taruca {
namespace {

class LayoutWriter {
public:
    LayoutWriter(const Preprocessor& preprocessor, int step)
        : preprocessor_(preprocessor), step_(step), layout_(preprocessor.manner) {}

    void add_text(std::string_view text) { layout_.after += text; }

    void add_view(ImageSize pixels, float time_step = 0) {
        views_in_run_ = layout_.after.empty() ? views_in_run_ + 1 : 0;
        const auto time = static_cast<int>(static_cast<float>(views_in_run_) * time_step);
        const int columns = pixels.width / step_;
        for (int line = 0; line < pixels.height / step_; ++line) {
            if (line > 0) add_text(preprocessor_.markers.between_lines);
            if (layout_.rows == 0) layout_.before = std::exchange(layout_.after, {});
            if (!layout_.after.empty())
                layout_.breaks.emplace_back(layout_.rows, std::exchange(layout_.after, {}));
            layout_.rows += columns;
            for (int column = 0; preprocessor_.has_coordinates && column < columns; ++column)
                layout_.coordinates.push_back({time, line, column});
        }
    }

    MediaLayout finish(std::string_view end) {
        add_text(end);
        return std::move(layout_);
    }

private:
    const Preprocessor& preprocessor_;
    int step_;
    MediaLayout layout_;  // whose `after` is the text since the last row
    int views_in_run_ = -1;
};

}  // namespace

MediaLayout lay_out_image(const Preprocessor& preprocessor, const Cuts& cuts, int step) {
    const ImageMarkers& markers = preprocessor.markers;
    LayoutWriter writer(preprocessor, step);
    writer.add_text(markers.start);
    for (int row = 1; cuts.tiled && row <= cuts.tiles.height; ++row) {
        for (int column = 1; column <= cuts.tiles.width; ++column) {
            writer.add_text(fmt::format(fmt::runtime(markers.before_tile), row, column));
            writer.add_view(cuts.tile());
            writer.add_text(column < cuts.tiles.width ? markers.between_tiles : markers.after_tile_row);
        }
    }
    if (cuts.whole) {
        if (cuts.tiled) writer.add_text(markers.before_thumbnail);
        writer.add_text(markers.before_whole);
        writer.add_view(cuts.whole->size());
    }
    return writer.finish(markers.end);
}

MediaLayout lay_out_video(const Preprocessor& preprocessor, const Sampled& sampled, int step,
                          int frames_in_a_step) {
    LayoutWriter writer(preprocessor, step);
    for (int index = 0; index < divide_rounding_up(std::ssize(sampled.frames), frames_in_a_step); ++index) {
        writer.add_text(sampled.label(index));
        writer.add_view(sampled.view.size(), sampled.time_step);
    }
    return writer.finish(sampled.end);
}

}  // namespace taruca
