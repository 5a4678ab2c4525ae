// Idefics 3 and SmolVLM: SigLIP on square tiles and on a thumbnail, and one linear layer for each square of
// patches. Every picture is first scaled so that its longer side fills several tiles.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "models/blocks/vision_mapping.h"

namespace taruca::projectors::idefics3 {
namespace {

constexpr const char* frame_start = "<fake_token_around_image><global-img>";
constexpr const char* frame_end = "<fake_token_around_image>";

// With `longer` along its longer side, and the other rounded down and then up to a multiple.
ImageSize stretched(ImageSize size, int longer, int multiple) {
    const double ratio = 1.0 * size.width / size.height;
    const auto shorter = [&](double length) {
        return static_cast<int>(std::max<int64_t>(round_up(static_cast<int64_t>(length), multiple), 1));
    };
    return size.width >= size.height ? ImageSize{longer, shorter(longer / ratio)}
                                     : ImageSize{shorter(longer * ratio), longer};
}

Cuts cut(ImageSize size, int side, int longest, bool splits) {
    const ImageSize first = stretched(size, longest, 2);
    if (!splits) return {View{{first, {side, side}}}};
    ImageSize tiled =
        stretched(first, static_cast<int>(round_up(std::max(first.width, first.height), side)), side);
    tiled = {std::max(tiled.width, side), std::max(tiled.height, side)};
    const View whole{{first, tiled, {side, side}}};
    if (tiled == whole.size()) return {whole};
    return {whole, View{{first, tiled}}, {tiled.width / side, tiled.height / side}};
}

std::string in_words(int number) {
    constexpr std::array small{"",        "one",     "two",       "three",    "four",
                               "five",    "six",     "seven",     "eight",    "nine",
                               "ten",     "eleven",  "twelve",    "thirteen", "fourteen",
                               "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
    constexpr std::array tens{"twenty", "thirty", "forty", "fifty", "sixty"};
    if (number < 20) return small[number];
    return fmt::format("{}{}{}", tens[number / 10 - 2], number % 10 == 0 ? "" : "-", small[number % 10]);
}

// A long video loses its first second and its last.
Sampled sample(const Video& video, int side, int longest, double rate, int max_frames) {
    const double margin = video.seconds() > max_frames * rate + 2 ? video.rate : 0;
    const int last = std::min(static_cast<int>(video.frames - margin), video.frames - 1);
    std::vector<int> frames;
    for (const double place :
         spread(std::floor(margin), last,
                std::clamp(static_cast<int>(std::nearbyint(video.seconds() * rate)), 1, max_frames))) {
        if (frames.empty() || frames.back() < static_cast<int>(place))
            frames.push_back(static_cast<int>(place));
    }
    // These are the words that the model was trained with.
    const std::string opening =
        fmt::format("You are provided the following series of {} frames from a 0:{} [H:MM:SS] video.\n",
                    in_words(static_cast<int>(frames.size())), minutes_and_seconds(video.seconds()));
    const auto label = [=](int index) {
        return fmt::format("{}\nFrame from {}:{}", index == 0 ? opening : frame_end,
                           minutes_and_seconds(video.time_of(frames[index])), frame_start);
    };
    return {
        frames, {{stretched(video.size, longest, 2), {side, side}}}, label, fmt::format("{}\n\n", frame_end)};
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    constexpr int max_side = 4096;
    const int side = fixed_side(tower);
    const int grid = side / patch_side(tower);
    const int merge = merge_side(tower, 2);
    const int stated =
        tower.size("preproc_image_size", {.max = max_side, .fallback = std::min(4 * side, max_side)});
    const auto across = static_cast<int>(divide_rounding_up(stated, side));
    const int tiles = most_tiles(across * across, grid / merge * (grid / merge), bounds);
    const int longest = std::min(stated, static_cast<int>(std::sqrt(tiles)) * side);
    const bool splits = tower.size("preproc_max_tiles", {.fallback = max_size}) > 1;
    const double rate = video_rate(tower, 1);
    const int max_frames = video_count(tower, "num_frames", 64, 64);
    return build_vision_encoder(
        tower, {.merge = merge, .project = [&](ValueId rows) { return dense(tower, {rows}, "mm.model.fc"); }},
        {.filter = Filter::lanczos,
         .markers = {.before_tile = "<fake_token_around_image><row_{}_col_{}>",
                     .after_tile_row = "\n",
                     .before_thumbnail = "\n",
                     .before_whole = frame_start,
                     .end = frame_end},
         .manner = {.filler = "<image>", .drops_space = true},
         .max_patches = grid * grid,
         .cut = [=](ImageSize size) { return cut(size, side, longest, splits); },
         .sample = [=](const Video& video) { return sample(video, side, stated, rate, max_frames); }});
}

void map(const Mapping& tower, const JsonField& processor) {
    map_vision_config(tower, {.width = 1152, .layers = 12, .heads = 16, .patch_side = 32, .image_side = 224});
    tower.copy_size("projector.scale_factor", {"scale_factor"}, {.fallback = 2});
    map_image_processor(tower, processor);
    const int side = tower.size_set("image_size");
    if (const JsonField tile = processor["max_image_size"]["longest_edge"]; tile && tile.integer() != side)
        tile.unsupported(std::to_string(side));
    if (processor["size"]) tower.set("preproc_image_size", processor["size"]["longest_edge"].integer());
    if (!processor["do_image_splitting"].flag(true)) tower.set("preproc_max_tiles", 1);
    map_siglip(tower, {"vision_model."});
    tower.rename("connector.modality_projection.proj", "mm.model.fc");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"idefics3", Modality::image, {"idefics3", "smolvlm"}, build, map}};
}

}  // namespace taruca::projectors::idefics3
