// The images of Qwen3-VL and Qwen3.5. An image keeps its shape, so the table of positions is stretched over
// it, and each square of patches is merged into one row. Qwen3-VL also merges the streams of some earlier
// layers (its "deepstack"), and those follow in the same row.

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/blocks/patches.h"
#include "models/blocks/stepped_tower.h"
#include "models/projector.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::qwen3_vision {
namespace {

// In merged rows. An mmproj file does not state the least. The models allow 16,384, which take minutes.
constexpr int usual_min_rows = 64;
constexpr int usual_max_rows = 4096;
constexpr int max_aspect_ratio = 200;
constexpr const char* rope_base_key = "rope.freq_base";

// Half of the pairs follow a patch's row, and half its column.
RopeId add_rope(const Scope& tower, int head_size) {
    if (head_size % 4 != 0) fail("the projector's heads have {} values, but need a multiple of 4", head_size);
    const float base = tower.factor(rope_base_key, 1e4);
    const int pairs = head_size / 4;
    Rope rope{Rope::Pairing::half};
    for (int pair = 0; pair < 2 * pairs; ++pair) {
        rope.frequencies.push_back(
            1 / std::pow(base, static_cast<float>(pair % pairs) / static_cast<float>(pairs)));
        rope.axes.push_back(pair / pairs);
    }
    return tower.plan().ropes.add(rope);
}

// The two entries of the table that a patch lies between, along one axis, with their weights.
std::array<std::pair<int, float>, 2> neighbours(int index, int length, int table_side) {
    const double place = length > 1 ? 1.0 * index * (table_side - 1) / (length - 1) : 0;
    const int below = static_cast<int>(place);
    const auto share = static_cast<float>(place - below);
    return {{{below, 1 - share}, {std::min(below + 1, table_side - 1), share}}};
}

class Encoder final : public MediaEncoder {
public:
    Encoder(const Scope& tower, const ImageRows& bounds)
        : patcher_(tower, Filter::bicubic),
          tower_width_(tower.size("embedding_length")),
          merge_(tower.size("spatial_merge_size", {.max = 8, .fallback = 2})),
          table_(tower.tensor("position_embd")),
          table_side_(static_cast<int>(std::sqrt(table_.row_count()))),
          model_width_(static_cast<int>(tower.tensor("mm.2").row_count())) {
        check_shape(table_, std::array<int64_t, 2>{tower_width_, int64_t{table_side_} * table_side_});
        choose_bounds(tower, bounds);

        const ValueId x = given_rows(tower, tower_width_, patcher_.width());
        const ValueId patches = given_rows(tower, patcher_.width());
        // A still image is both frames of a video's patch.
        for (const auto& [name, stored] :
             {Rename{"patch_embd", "patch_embd.weight"}, {"second_frame", "patch_embd.weight.1"}}) {
            const Linear frame = patch_embedding(tower, name, tower.exact_tensor(stored), patcher_.side());
            tower.append(Project{{patches}, {{frame, x, true}}});
        }
        embed_pass_ = finish_pass(tower, x);

        const CacheId cache = tower_cache(tower);
        const TowerOptions options{cache, Function::gelu_tanh,
                                   add_rope(tower, tower.plan().caches[cache].key_size)};
        for (const Scope& layer : tower.layers()) {
            layers_.emplace_back(layer, options);
            const std::string deep = fmt::format("deepstack.{}.", layer.layer_index());
            if (!tower.has_tensor(deep + "fc1")) continue;
            const Input merged = layer_norm(tower, deep + "norm", {given_rows(tower, merged_width())});
            deep_passes_[layer.layer_index()] = add_merger(tower, merged, deep + "fc1", deep + "fc2");
        }
        // This norm is of each patch.
        const Input each = layer_norm(tower, "post_ln", {x});
        merge_pass_ = add_merger(tower, {given_rows(tower, merged_width()), each.norm}, "mm.0", "mm.2");
    }

    int width() const override { return model_width_ * static_cast<int>(1 + deep_passes_.size()); }
    int max_rows() const override { return tower_step_rows; }

    // Rounding can add a line of rows along each side.
    int max_positions() const override {
        const double sides = (std::sqrt(max_aspect_ratio) + 1) * std::sqrt(max_rows_);
        return static_cast<int>(max_rows_ + sides + 2) * merge_ * merge_;
    }

    uint64_t host_bytes() const override {
        return sizeof(float) * max_positions() *
               (patcher_.width() + 2 * tower_width_ + (width() + model_width_) / (merge_ * merge_));
    }

    MediaLayout lay_out(const MediaFile& file) const override {
        const ImageSize grid = merged_grid(file);
        MediaLayout layout{static_cast<int>(grid.area()), "<|vision_start|>", "<|vision_end|>",
                           "<|image_pad|>"};
        for (int index = 0; index < layout.rows; ++index)
            layout.coordinates.push_back({0, index / grid.width, index % grid.width});
        return layout;
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor) const override {
        TowerRows stream = read_patches(file);
        stream.values = run_in_steps(executor, embed_pass_, stream);
        stream.width = tower_width_;
        TowerRows result{width(), std::vector<float>(int64_t{stream.count()} / (merge_ * merge_) * width())};
        const auto merge_into = [&](int part, int pass) {
            TowerRows merged{model_width_, run_in_steps(executor, pass, {merged_width(), stream.values})};
            for (int row = 0; row < merged.count(); ++row)
                std::ranges::copy(merged.row(row), &result.row(row)[part * model_width_]);
        };
        for (int index = 0, part = 0; index < std::ssize(layers_); ++index) {
            layers_[index].run(executor, stream);
            if (deep_passes_.contains(index)) merge_into(++part, deep_passes_.at(index));
        }
        merge_into(0, merge_pass_);
        return std::move(result.values);
    }

private:
    int merged_width() const { return tower_width_ * merge_ * merge_; }
    int merged_side() const { return patcher_.side() * merge_; }  // in pixels

    void choose_bounds(const Scope& tower, const ImageRows& bounds) {
        const double area = merged_side() * merged_side();
        const auto stated = [&](std::string_view key, int usual) {
            return tower.number(key, {.max = 1e10, .fallback = usual * area}) / area;
        };
        const double own_max = std::min<double>(stated("image_max_pixels", usual_max_rows), usual_max_rows);
        max_rows_ = bounds.max ? *bounds.max : std::max<double>(own_max, bounds.min.value_or(1));
        min_rows_ =
            std::min(bounds.min ? *bounds.min : stated("image_min_pixels", usual_min_rows), max_rows_);
    }

    int add_merger(const Scope& tower, const Input& input, std::string_view first,
                   std::string_view second) const {
        tower.matrix(second, {merged_width(), model_width_});
        return finish_pass(tower, dense(tower, {dense(tower, input, first, Function::gelu)}, second));
    }

    // The nearest size in whole merged rows, or else the same shape at the nearer bound.
    ImageSize merged_grid(const MediaFile& file) const {
        const auto [width, height] = measure_image(file.bytes, file.name);
        if (std::max(width, height) > int64_t{max_aspect_ratio} * std::min(width, height)) {
            fail(
                "{} has {} by {} pixels, but this model takes no image more than {} times as long as it is "
                "wide",
                file.name, width, height, max_aspect_ratio);
        }
        const double side = merged_side();
        const double area = 1.0 * width * height;
        const auto grid = [size = ImageSize{width, height}](const auto& scale) {
            return ImageSize{static_cast<int>(scale(size.width)), static_cast<int>(scale(size.height))};
        };
        const ImageSize nearest = grid([&](int pixels) { return std::nearbyint(pixels / side); });
        if (static_cast<double>(nearest.area()) > max_rows_) {
            const double factor = std::sqrt(area / (max_rows_ * side * side));
            return grid([&](int pixels) { return std::max(std::floor(pixels / factor / side), 1.0); });
        }
        if (static_cast<double>(nearest.area()) >= min_rows_) return nearest;
        const double factor = std::sqrt(min_rows_ * side * side / area);
        return grid([&](int pixels) { return std::ceil(pixels * factor / side); });
    }

    // Each row is a patch and then its position's embedding. The patches of a merged row are adjacent.
    TowerRows read_patches(const MediaFile& file) const {
        const ImageSize merged = merged_grid(file);
        const ImageSize grid{merged.width * merge_, merged.height * merge_};
        const Image image = patcher_.read(file.bytes, file.name, grid);
        TowerRows table{tower_width_, read_floats(table_)};
        TowerRows rows{patcher_.width() + tower_width_};
        rows.values.resize(grid.area() * rows.width);
        for (int index = 0; index < rows.count(); ++index) {
            const int square = index / (merge_ * merge_);
            const int row = square / merged.width * merge_ + index / merge_ % merge_;
            const int column = square % merged.width * merge_ + index % merge_;
            rows.positions.push_back({row, column, 0});
            patcher_.copy(image, column, row, rows.row(index));
            for (const auto& [y, y_weight] : neighbours(row, grid.height, table_side_)) {
                for (const auto& [x, x_weight] : neighbours(column, grid.width, table_side_)) {
                    float* sum = &rows.row(index)[patcher_.width()];
                    for (const float value : table.row(y * table_side_ + x))
                        *sum++ += y_weight * x_weight * value;
                }
            }
        }
        return rows;
    }

    Patcher patcher_;
    int tower_width_;
    int merge_;  // patches along the side of a merged row
    Tensor table_;
    int table_side_;
    int model_width_;
    double min_rows_ = 0;
    double max_rows_ = 0;
    int embed_pass_;
    std::vector<SteppedLayer> layers_;
    std::map<int, int> deep_passes_;  // by layer
    int merge_pass_;
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    return std::make_unique<Encoder>(tower, bounds);
}

// The folder's kernel is [x, y, frame, channel, output].
void map_patch_embedding(const Mapping& tower, int64_t side, int64_t width) {
    const Tensor kernel = tower.take("visual.patch_embed.proj.weight");
    check_shape(kernel, std::array<int64_t, 5>{side, side, 2, Image::channels, width});
    const Tensor frames = reshaped(kernel, {side * side, 2, Image::channels * width});
    for (int frame = 0; const char* name : {"patch_embd.weight", "patch_embd.weight.1"})
        tower.put(name, reshaped(slice_rows(frames, frame++, 1), {side, side, Image::channels, width}));
    tower.move("visual.patch_embed.proj.bias", "patch_embd.bias");
}

void map_pixel_bounds(const Mapping& tower, const JsonField& processor) {
    const auto copy = [&](std::string_view key, const JsonField& older, const JsonField& newer) {
        if (older || newer) tower.set(key, (older ? older : newer).integer());
    };
    copy("image_min_pixels", processor["min_pixels"], processor["size"]["shortest_edge"]);
    copy("image_max_pixels", processor["max_pixels"], processor["size"]["longest_edge"]);
}

void map_deepstack(const Mapping& tower) {
    const char* key = "vision_config.deepstack_visual_indexes";
    const int depth = tower.size_set("block_count");
    if (!tower.config().contains(key)) return;
    for (int merger = 0; const int64_t layer : tower.config().integers(key)) {
        if (layer < 0 || layer >= depth)
            fail("config.json has {} in {}, but the tower has {} layers", layer, key, depth);
        for (const auto& [from, to] :
             {Rename{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}}) {
            tower.rename(fmt::format("visual.deepstack_merger_list.{}.{}", merger, from),
                         fmt::format("deepstack.{}.{}", layer, to));
        }
        ++merger;
    }
}

void map(const Mapping& tower, const JsonField& processor) {
    const auto copy = [&](std::string_view key, const std::string& from, int usual, int max = max_size) {
        return tower.copy_size(key, {"vision_config." + from}, {.max = max, .fallback = usual});
    };
    tower.allow_only("vision_config.hidden_act", {"gelu_pytorch_tanh", "gelu_new"});
    const int width = copy("embedding_length", "hidden_size", 1152);
    const int side = copy("patch_size", "patch_size", 16, 256);
    copy("feed_forward_length", "intermediate_size", 4304);
    copy("block_count", "depth", 27, max_layers);
    copy("attention.head_count", "num_heads", 16);
    copy("spatial_merge_size", "spatial_merge_size", 2);
    const int positions = tower.size("vision_config.num_position_embeddings", {.fallback = 2304});
    tower.set("image_size", static_cast<int>(std::sqrt(positions)) * side);
    tower.set("attention.layer_norm_epsilon", 1e-6);
    tower.set_factor(rope_base_key, "vision_config.rope_parameters.rope_theta");
    map_image_processor(tower, processor);
    map_pixel_bounds(tower, processor);

    map_patch_embedding(tower, side, width);
    tower.rename("visual.pos_embed", "position_embd");
    for (const Mapping& layer : tower.layers()) {
        tower.locate_layer(layer.layer_index(), fmt::format("visual.blocks.{}.", layer.layer_index()));
        layer.rename("norm1", "ln1");
        layer.rename("attn.qkv", "attn_qkv");
        layer.rename("attn.proj", "attn_out");
        layer.rename("norm2", "ln2");
        layer.rename("mlp.linear_fc1", "ffn_up");
        layer.rename("mlp.linear_fc2", "ffn_down");
    }
    map_deepstack(tower);
    tower.rename("visual.merger.norm", "post_ln");
    tower.rename("visual.merger.linear_fc1", "mm.0");
    tower.rename("visual.merger.linear_fc2", "mm.2");
}

}  // namespace

Projector describe() {
    return {"qwen3vl_merger",
            Modality::image,
            {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4_exp", "qwen4_moe", "qwen4"},
            build,
            map,
            {"qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe", "qwen4exp"}};
}

}  // namespace taruca::projectors::qwen3_vision
