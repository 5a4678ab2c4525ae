#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "media/video.h"
#include "models/media_encoder.h"
#include "models/scope.h"

// How a family scales and cuts a picture, and what it writes around the pieces. All of it follows from the
// picture's size, so a prompt is counted before anything is decoded.
namespace taruca {

// A picture as a tower is to see it.
struct View {
    std::vector<ImageSize> scalings;  // that it goes through, in turn
    std::optional<ImageSize> canvas;  // that it then lies on: in the top left corner, on black
    bool centred = false;             // or in the middle, on the mean colour

    ImageSize size() const { return canvas.value_or(scalings.back()); }
};

// The tiles come first, by rows.
struct Cuts {
    std::optional<View> whole;  // beside tiles, a thumbnail
    std::optional<View> tiled;
    ImageSize tiles{1, 1};

    ImageSize tile() const {
        return {tiled->size().width / tiles.width, tiled->size().height / tiles.height};
    }
};

struct ImageMarkers {
    std::string_view start;
    std::string_view before_tile;  // a format for its row and column, from 1
    std::string_view between_tiles;
    std::string_view after_tile_row;
    std::string_view before_thumbnail;
    std::string_view before_whole;   // whether or not it is a thumbnail
    std::string_view between_lines;  // of a view's rows
    std::string_view end;
};

// What a model is shown of a video. A step is the frames that go through the tower together.
struct Sampled {
    std::vector<int> frames;  // rising
    View view;
    std::function<std::string(int step)> label;  // the text before a step's rows
    std::string end;
    float time_step = 1;  // of the first coordinate, between steps that no text parts
};

constexpr int max_video_frames = 128;
constexpr double max_video_rows = 12288;  // for the families that scale frames to fit a budget

// What a folder says of video, under its video processor's names. Each function takes the family's usual
// value.
constexpr std::string_view video_key_prefix = "taruca.video.";
constexpr std::string_view no_video_key = "taruca.video.unusable";  // since those settings were faulty
constexpr double min_video_rate = 1e-3;
constexpr double max_video_rate = 1e3;
constexpr int64_t max_stated_pixels = 1'000'000'000'000;
double video_rate(const Scope& tower, double usual);  // frames a second
int video_count(const Scope& tower, std::string_view name, int usual, int most = max_video_frames);

struct Preprocessor {
    Filter filter = Filter::bicubic;  // unless the settings name one
    ImageMarkers markers;
    MediaLayout manner;            // its filler and its flags
    bool has_coordinates = false;  // a row's are its time, its line and its column
    bool keeps_shape = false;      // so a very slender picture is refused
    int max_patches;               // of one view or tile
    std::function<Cuts(ImageSize)> cut;
    std::function<Sampled(const Video&)> sample;  // empty if the family takes no video
};

constexpr int max_aspect_ratio = 200;

// The rows of one view, for towers that take any size. Some models allow 16,384, which take minutes.
struct RowBounds {
    double min;
    double max;

    // Rounding can add a line of rows along each side.
    int with_slack() const;
};

// The user's, or else those of image_min_pixels and image_max_pixels, or else the usual. `step` is the pixels
// along the side of a row.
RowBounds row_bounds(const Scope& tower, const ImageRows& chosen, int step, RowBounds usual);

// From the video processor's bounds on pixels, of which a row has so many.
RowBounds video_rows(const Scope& tower, double pixels, RowBounds usual);

// The nearest size in whole steps, or else the same shape at the nearer bound. Unless `may_vanish`, the
// nearest has at least one each way.
ImageSize fit_area(ImageSize size, int step, RowBounds rows, bool may_vanish = true);

// The same shape, with both sides about a step or longer.
ImageSize at_least_a_step(ImageSize size, int step);

// Of the grids with so many square tiles, the one that is nearest in shape. Of equals, the largest that the
// picture would fill by over a half.
ImageSize nearest_grid(ImageSize size, int tile_side, int min_tiles, int max_tiles);

// As many as leave room for a thumbnail within the user's bound.
int most_tiles(int usual, int rows_for_a_tile, const ImageRows& chosen);

// `count` numbers from `first` to `last`, evenly apart.
std::vector<double> spread(double first, double last, int count);

// One frame from each of `count` equal parts, or from as many as there are frames: at this share of its
// length.
std::vector<int> frames_of_parts(const Video& video, int count, double share = 0);

// So many frames a second, within the bounds on their number and what the video has.
struct FrameRate {
    double rate;
    int min;
    int max;

    FrameRate(const Scope& tower, double usual_rate, int usual_min);
    int count(const Video& video) const;
};

// "01:07".
std::string minutes_and_seconds(double seconds);

}  // namespace taruca
