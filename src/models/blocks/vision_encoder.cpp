#include "models/blocks/vision_encoder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/error.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/row_arithmetic.h"
#include "models/blocks/vision_layout.h"

namespace taruca {
namespace {

// What goes through the tower at once: the same part of each frame.
struct Piece {
    std::vector<const Image*> frames;
    ImageSize size;
    int left = 0;
    int top = 0;
};

Activation tower_activation(const Scope& tower, std::string_view usual) {
    if (tower.text(tower_activation_key, usual) == "quick_gelu") return {.slope = 1.702F};
    return {named_function(tower, tower_activation_key, usual)};
}

class VisionEncoder final : public MediaEncoder {
public:
    VisionEncoder(const Scope& tower, const VisionTower& options, Preprocessor preprocessor)
        : preprocessor_(std::move(preprocessor)),
          patcher_(tower, options.patch_side.value_or(patch_side(tower)), preprocessor_.filter,
                   options.signed_levels),
          table_(tower, options.table, options.class_row),
          tower_width_(tower.size("embedding_length")),
          frames_(options.frames),
          step_frames_(options.frames * options.joined_frames),
          window_(options.window),
          global_period_(options.global_period),
          merge_(options.merge),
          merging_(options.merging) {
        if (tower.flag(no_video_key, false)) preprocessor_.sample = nullptr;
        const double epsilon = tower.number("attention.layer_norm_epsilon", {.min = 0, .max = 1});
        tower.assume({{"attention.layer_norm_rms_epsilon", epsilon}});
        const Residual x{given_rows(tower, tower_width_, frames_ * patcher_.width())};
        std::vector<Input> frames(frames_);
        for (int frame = 0; frame < frames_; ++frame)
            frames[frame].value = given_rows(tower, patcher_.width(), frame * patcher_.width());
        x += options.embed ? options.embed(frames) : patch_embedding(tower, frames);
        embed_pass_ = finish_pass(tower, x.value);
        first_norm_pass_ = add_norm_pass(tower, options.first_norm, options.rms, epsilon);
        if (options.has_layers) add_layers(tower, options);
        last_norm_pass_ =
            add_norm_pass(tower, options.last_norm, options.rms, options.last_epsilon.value_or(epsilon));

        const ValueId projected = options.project(given_rows(tower, merged_width()));
        model_width_ = tower.plan().width(projected);
        project_pass_ = finish_pass(tower, projected);
        for (const int layer : options.tapped_layers) {
            const ValueId tapped = options.project_tapped(given_rows(tower, merged_width()), layer);
            if (tower.plan().width(tapped) != model_width_)
                fail("the projector's layer {} gives rows of another width than its last", layer);
            tap_passes_[layer] = finish_pass(tower, tapped);
        }
    }

    int width() const override { return model_width_ * static_cast<int>(1 + tap_passes_.size()); }
    int max_rows() const override { return tower_step_rows; }
    int max_positions() const override { return std::max(preprocessor_.max_patches + 1, tower_step_rows); }
    bool takes_video() const override { return preprocessor_.sample != nullptr; }

    int max_joined_rows() const override {
        return preprocessor_.manner.bidirectional ? preprocessor_.max_patches / (merge_ * merge_) : 0;
    }

    uint64_t host_bytes() const override {
        const int64_t for_a_patch =
            frames_ * patcher_.width() + 3 * tower_width_ + (width() + model_width_) / (merge_ * merge_);
        return sizeof(float) * (max_positions() * for_a_patch + rows_of_many_pieces() * width());
    }

    MediaLayout lay_out(const MediaFile& file) const override {
        if (file.modality == Modality::video)
            return lay_out_video(preprocessor_, sample(file, measure_video(file.bytes, file.name)), step(),
                                 step_frames_);
        return lay_out_image(preprocessor_, cut(file), step());
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        if (file.modality == Modality::video) return encode_video(file, executor, progress);
        const Cuts cuts = cut(file);
        Image image = decode_image(file.bytes, file.name);
        std::optional<Image> tiled;
        std::vector<Piece> pieces;
        if (cuts.tiled) {
            tiled = patcher_.scale(image, *cuts.tiled);
            const ImageSize tile = cuts.tile();
            for (int top = 0; top < tiled->size.height; top += tile.height) {
                for (int left = 0; left < tiled->size.width; left += tile.width)
                    pieces.push_back({{&*tiled}, tile, left, top});
            }
        }
        if (cuts.whole) {
            image = patcher_.scale(std::move(image), *cuts.whole);
            pieces.push_back({{&image}, image.size});
        }
        return encode_pieces(pieces, executor, progress);
    }

private:
    int step() const { return patcher_.side() * merge_; }  // pixels along the side of a merged row
    int merged_width() const {
        return merging_ == Merging::mean ? tower_width_ : tower_width_ * merge_ * merge_;
    }
    ImageSize grid_of(ImageSize pixels) const {
        return {pixels.width / patcher_.side(), pixels.height / patcher_.side()};
    }

    int64_t rows_of(ImageSize pixels) const {
        return int64_t{pixels.width / step()} * (pixels.height / step());
    }

    // About the most that a tiled image or a video comes to.
    int64_t rows_of_many_pieces() const {
        int64_t most = 0;
        for (const ImageSize size : {ImageSize{4096, 4096}, ImageSize{4096, 3072}}) {
            if (const Cuts cuts = preprocessor_.cut(size); cuts.tiled)
                most = std::max(most, (cuts.tiles.area() + 1) * rows_of(cuts.tile()));
            if (!takes_video()) continue;
            const Sampled sampled = preprocessor_.sample({size, max_video_minutes * 60 * 30, 30});
            const int64_t pieces = (std::ssize(sampled.frames) + step_frames_ - 1) / step_frames_;
            most = std::max(most, pieces * rows_of(sampled.view.size()));
        }
        return most;
    }

    std::optional<int> add_norm_pass(const Scope& tower, std::string_view name, bool rms,
                                     double epsilon) const {
        if (name.empty()) return std::nullopt;
        Input input = tower_norm(tower, name, given_rows(tower, tower_width_), rms);
        input.norm->epsilon = static_cast<float>(epsilon);
        tower.append(Combine{input, input.value});
        return finish_pass(tower, input.value);
    }

    void add_layers(const Scope& tower, const VisionTower& options) {
        SteppedOptions stepped{.cache = tower_cache(tower),
                               .activation = tower_activation(tower, options.activation),
                               .rms = options.rms,
                               .norms_after = options.norms_after,
                               .value_norm = options.value_norm,
                               .scale = options.scale};
        if (options.rope)
            stepped.rope = axial_rope(tower, tower.plan().caches[stepped.cache].key_size, *options.rope);
        for (const Scope& layer : tower.layers()) layers_.emplace_back(layer, stepped);
    }

    void check_shape_of(const MediaFile& file, ImageSize size) const {
        const auto [width, height] = size;
        if (!preprocessor_.keeps_shape ||
            std::max(width, height) <= int64_t{max_aspect_ratio} * std::min(width, height))
            return;
        fail("{} has {} by {} pixels, but this model takes no image more than {} times as long as it is wide",
             file.name, width, height, max_aspect_ratio);
    }

    // Only odd settings can lead to a view that the tower has no room for.
    void check_view(const MediaFile& file, ImageSize size, int times = 1) const {
        if (times * grid_of(size).area() <= preprocessor_.max_patches &&
            std::min(size.width, size.height) >= step())
            return;
        fail("{} would be scaled to {} by {} pixels, which the projector's settings do not allow", file.name,
             size.width, size.height);
    }

    Cuts cut(const MediaFile& file) const {
        const ImageSize size = measure_image(file.bytes, file.name);
        check_shape_of(file, size);
        Cuts cuts = preprocessor_.cut(size);
        if (cuts.whole) check_view(file, cuts.whole->size());
        if (cuts.tiled) check_view(file, cuts.tile());
        return cuts;
    }

    Sampled sample(const MediaFile& file, const Video& video) const {
        check_shape_of(file, video.size);
        Sampled sampled = preprocessor_.sample(video);
        check_view(file, sampled.view.size(), step_frames_ / frames_);
        return sampled;
    }

    // All the frames are decoded first, so that damage shows before any is encoded.
    std::vector<float> encode_video(const MediaFile& file, Executor& executor,
                                    const Progress& progress) const {
        const Video video = measure_video(file.bytes, file.name);
        const Sampled sampled = sample(file, video);
        std::vector<Image> frames;
        read_frames(
            file.bytes, file.name, video, sampled.frames,
            [&](Image frame) { frames.push_back(patcher_.scale(std::move(frame), sampled.view)); },
            [&] { progress(0); });
        std::vector<Piece> pieces;
        for (size_t index = 0; index < frames.size(); ++index) {
            if (index % step_frames_ == 0) pieces.push_back({{}, frames[index].size});
            pieces.back().frames.push_back(&frames[index]);
        }
        return encode_pieces(pieces, executor, progress);
    }

    std::vector<float> encode_pieces(std::span<const Piece> pieces, Executor& executor,
                                     const Progress& progress) const {
        std::vector<float> result;
        int64_t count = 0;
        for (const Piece& piece : pieces) count += rows_of(piece.size);
        result.reserve(count * width());
        for (size_t index = 0; index < pieces.size(); ++index) {
            const std::vector<float> rows = encode_piece(pieces[index], executor, [&](double share) {
                progress((static_cast<double>(index) + share) / static_cast<double>(pieces.size()));
            });
            result.insert(result.end(), rows.begin(), rows.end());
        }
        return result;
    }

    std::vector<float> encode_piece(const Piece& piece, Executor& executor, const Progress& progress) const {
        const ImageSize grid = grid_of(piece.size);
        TowerRows stream = step_frames_ > frames_ ? read_joined_frames(piece) : read_patches(piece);
        const std::vector<std::array<int, 3>> places = stream.positions;
        stream.values = run_in_steps(executor, embed_pass_, stream);
        stream.width = tower_width_;
        table_.add_class_row(stream);
        if (first_norm_pass_) stream.values = run_in_steps(executor, *first_norm_pass_, stream);

        TowerRows result{width(),
                         std::vector<float>(int64_t{grid.width / merge_} * (grid.height / merge_) * width())};
        const auto project_into = [&](int part, int pass) {
            TowerRows rows{model_width_, run_in_steps(executor, pass, merged(stream, places, grid))};
            for (int row = 0; row < rows.count(); ++row)
                std::ranges::copy(rows.row(row), &result.row(row)[part * model_width_]);
        };
        const std::vector<int> windows = window_lengths(places);
        for (int index = 0, part = 0; index < std::ssize(layers_); ++index) {
            progress(static_cast<double>(index) / static_cast<double>(layers_.size()));
            const bool is_global = window_ == 0 || (index + 1) % global_period_ == 0;
            layers_[index].run(executor, stream, is_global ? std::span<const int>() : windows);
            if (tap_passes_.contains(index)) project_into(++part, tap_passes_.at(index));
        }
        if (last_norm_pass_) stream.values = run_in_steps(executor, *last_norm_pass_, stream);
        project_into(0, project_pass_);
        return std::move(result.values);
    }

    std::pair<int, int> window_of(const std::array<int, 3>& place) const {
        return window_ == 0 ? std::pair(0, 0)
                            : std::pair(place[0] / merge_ / window_, place[1] / merge_ / window_);
    }

    std::vector<int> window_lengths(std::span<const std::array<int, 3>> places) const {
        std::vector<int> lengths;
        for (size_t index = 0; index < places.size(); ++index) {
            if (index == 0 || window_of(places[index]) != window_of(places[index - 1])) lengths.push_back(0);
            ++lengths.back();
        }
        return lengths;
    }

    // Each row is a patch of each frame, and then its position's embedding. The patches of a window are
    // adjacent, and so are those that will be joined.
    TowerRows read_patches(const Piece& piece) const {
        const ImageSize grid = grid_of(piece.size);
        TowerRows rows{frames_ * patcher_.width() + table_.width()};
        for (int index = 0; index < grid.area(); ++index)
            rows.positions.push_back({index / grid.width, index % grid.width, 0});
        const int square = merging_ == Merging::mean ? 1 : merge_;
        std::ranges::stable_sort(rows.positions, {}, [&](const std::array<int, 3>& place) {
            return std::tuple(window_of(place), place[0] / square, place[1] / square);
        });
        rows.values.resize(grid.area() * rows.width);
        for (int index = 0; index < rows.count(); ++index) {
            const int left = piece.left + rows.positions[index][1] * patcher_.side();
            const int top = piece.top + rows.positions[index][0] * patcher_.side();
            for (int frame = 0; frame < frames_; ++frame) {
                const Image& image = *piece.frames[std::min<size_t>(frame, piece.frames.size() - 1)];
                patcher_.copy(image, left, top, rows.row(index).subspan(frame * patcher_.width()));
            }
        }
        table_.add_to(rows, grid);
        return rows;
    }

    // One frame's rows after another's. Each of several gains the sines and then the cosines of its number.
    TowerRows read_joined_frames(const Piece& piece) const {
        TowerRows all{0};
        for (int time = 0; time < std::ssize(piece.frames); ++time) {
            TowerRows rows = read_patches({{piece.frames[time]}, piece.size, piece.left, piece.top});
            const int half = piece.frames.size() > 1 ? table_.width() / 2 : 0;
            for (int index = 0; index < 2 * half; ++index) {
                const double angle = time / std::pow(1e4, 1.0 * (index % half) / half);
                const auto value = static_cast<float>(index < half ? std::sin(angle) : std::cos(angle));
                for (int row = 0; row < rows.count(); ++row)
                    rows.row(row).last(table_.width())[index] += value;
            }
            all.width = rows.width;
            all.values.insert(all.values.end(), rows.values.begin(), rows.values.end());
            all.positions.insert(all.positions.end(), rows.positions.begin(), rows.positions.end());
        }
        return all;
    }

    // By lines, and the mean of any joined frames. Patches past the last whole square are dropped.
    TowerRows merged(TowerRows& stream, std::span<const std::array<int, 3>> places, ImageSize grid) const {
        const ImageSize squares{grid.width / merge_, grid.height / merge_};
        const int count = merge_ * merge_;
        TowerRows rows{merged_width(), std::vector<float>(squares.area() * merged_width())};
        for (int index = 0; index < std::ssize(places); ++index) {
            const int line = places[index][0];
            const int column = places[index][1];
            if (line / merge_ >= squares.height || column / merge_ >= squares.width) continue;
            const int within = line % merge_ * merge_ + column % merge_;
            const std::span<float> row = rows.row(line / merge_ * squares.width + column / merge_);
            const int stride = merging_ == Merging::interleaved ? count : 1;
            int place = merging_ == Merging::mean          ? 0
                        : merging_ == Merging::interleaved ? within
                                                           : within * tower_width_;
            for (const float value : stream.row(index)) row[std::exchange(place, place + stride)] += value;
        }
        if (const int64_t terms = std::ssize(places) / grid.area() * (merging_ == Merging::mean ? count : 1);
            terms > 1) {
            for (float& total : rows.values) total /= static_cast<float>(terms);
        }
        return rows;
    }

    Preprocessor preprocessor_;
    Patcher patcher_;
    PositionTable table_;
    int tower_width_;
    int frames_;
    int step_frames_;  // in a piece
    int window_;
    int global_period_;
    int merge_;
    Merging merging_;
    int model_width_;
    int embed_pass_;
    std::optional<int> first_norm_pass_;
    std::vector<SteppedLayer> layers_;
    std::optional<int> last_norm_pass_;
    int project_pass_;
    std::map<int, int> tap_passes_;  // by layer
};

}  // namespace

std::unique_ptr<MediaEncoder> build_vision_encoder(const Scope& tower, const VisionTower& options,
                                                   Preprocessor preprocessor) {
    const int64_t merged_width = int64_t{tower.size("embedding_length")} * options.merge * options.merge;
    if (merged_width > max_size)
        fail("the projector's merged rows have {} values, but the limit is {}", merged_width, max_size);
    return std::make_unique<VisionEncoder>(tower, options, std::move(preprocessor));
}

int merge_side(const Scope& tower, int usual) {
    const char* key =
        tower.has_setting("spatial_merge_size") ? "spatial_merge_size" : "projector.scale_factor";
    return tower.size(key, {.max = max_merge_side, .fallback = usual});
}

int fixed_side(const Scope& tower) {
    constexpr int max_grid_side = 256;
    return tower.size("image_size", {patch_side(tower), patch_side(tower) * max_grid_side});
}

ValueId two_layers(const Scope& tower, const Input& input, std::string_view first, std::string_view second) {
    return dense(tower, {dense(tower, input, first, Function::gelu)}, second);
}

ValueId gated_layers(const Scope& tower, ValueId rows, std::string_view norm) {
    const Input normalised = default_layer_norm(tower, norm, dense(tower, {rows}, "mm.model.fc"));
    return gated_dense(tower, {function_of(tower, copy_of(tower, normalised), Function::gelu)}, "mm.");
}

Input default_layer_norm(const Scope& tower, std::string_view name, ValueId value) {
    Input input = layer_norm(tower, name, {value});
    input.norm->epsilon = 1e-5F;
    return input;
}

}  // namespace taruca
