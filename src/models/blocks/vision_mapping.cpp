#include "models/blocks/vision_mapping.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

Settings::Numbers read_by_channel(const JsonField& field, const Settings::Numbers& usual) {
    if (!field) return usual;
    if (!field.is_list()) return Settings::Numbers(Image::channels, field.number());
    Settings::Numbers values;
    for (const JsonField& item : field.items()) values.push_back(item.number());
    if (values.size() != Image::channels) field.wrong("three numbers");
    return values;
}

}  // namespace

void map_vision_config(const Mapping& tower, const VisionDefaults& usual) {
    const auto spelled = [&](std::vector<std::string> keys) {
        for (std::string& key : keys) key.insert(0, "vision_config.");
        return tower.first_key(keys);
    };
    // A side may be stated for each axis.
    const auto copy = [&](std::string_view key, const std::vector<std::string>& from, int fallback, int max) {
        const Allowed<int> allowed{.max = max, .fallback = fallback};
        const int size = tower.layer(0).size(spelled(from), allowed);
        if (tower.layer(1).size(spelled(from), allowed) != size) tower.forbid(spelled(from));
        tower.set(key, size);
    };
    copy("embedding_length", {"embed_dim", "vt_hidden_size", "hidden_size"}, usual.width, max_size);
    copy("block_count", {"vt_num_hidden_layers", "num_hidden_layers", "depth"}, usual.layers, max_layers);
    copy("attention.head_count", {"vt_num_attention_heads", "num_attention_heads", "num_heads"}, usual.heads,
         max_size);
    copy("patch_size", {"patch_size"}, usual.patch_side, max_patch_side);
    copy("image_size", {"image_size"}, usual.image_side, max_size);
    const Allowed<double> epsilon{.min = 0, .max = 1, .fallback = usual.epsilon};
    tower.set("attention.layer_norm_epsilon",
              usual.epsilon_key.empty() ? usual.epsilon
                                        : tower.number(spelled({std::string(usual.epsilon_key)}), epsilon));
    const std::string activation = spelled({"hidden_activation", "hidden_act"});
    tower.allow_only(activation, {"gelu", "gelu_pytorch_tanh", "gelu_new", "quick_gelu", "silu"});
    tower.set(tower_activation_key, std::string(tower.config().text(activation, usual.activation)));
    tower.set_factor("rope.freq_base", spelled({"rope_parameters.rope_theta", "rope_theta"}));
}

void map_image_processor(const Mapping& tower, const JsonField& processor, Colours usual) {
    for (const char* key : {"do_resize", "do_rescale"}) {
        if (!processor[key].flag(true)) processor[key].unsupported("true");
    }
    if (processor["do_center_crop"].flag()) processor["do_center_crop"].unsupported("false");
    if (const JsonField factor = processor["rescale_factor"];
        factor && std::abs(factor.number() * 255 - 1) > 1e-6)
        factor.unsupported("1/255");
    const bool normalizes = processor["do_normalize"].flag(usual != Colours::unchanged);
    const auto copy = [&](const char* key, double unchanged, const Settings::Numbers& clip) {
        const Settings::Numbers same(Image::channels,
                                     normalizes && usual == Colours::halves ? 0.5 : unchanged);
        tower.set(key,
                  normalizes ? read_by_channel(processor[key], usual == Colours::clip ? clip : same) : same);
    };
    copy("image_mean", 0, {0.48145466, 0.4578275, 0.40821073});
    copy("image_std", 1, {0.26862954, 0.26130258, 0.27577711});
    if (const JsonField filter = processor["resample"]) {
        if (filter.integer() < 1 || filter.integer() > 3)
            filter.unsupported("1 (Lanczos), 2 (bilinear), 3 (bicubic)");
        tower.set(image_filter_key, std::array{"lanczos", "bilinear", "bicubic"}[filter.integer() - 1]);
    }
}

void map_pixel_bounds(const Mapping& tower, const JsonField& processor, int frames) {
    const auto copy = [&](std::string_view key, const JsonField& older, const JsonField& newer) {
        if (older || newer) tower.set(key, (older ? older : newer).integer() / frames);
    };
    copy("image_min_pixels", processor["min_pixels"], processor["size"]["shortest_edge"]);
    copy("image_max_pixels", processor["max_pixels"], processor["size"]["longest_edge"]);
}

void map_video_processor(const Mapping& tower, const JsonField& processor) {
    const auto key = [](std::string_view name) { return fmt::format("{}{}", video_key_prefix, name); };
    const auto copy = [&](std::string_view name, const JsonField& field) {
        if (!field) return;
        const int64_t max = name.ends_with("_pixels") ? max_stated_pixels : max_size;
        if (field.integer() < 1 || field.integer() > max) field.wrong(fmt::format("from 1 to {}", max));
        tower.set(key(name), field.integer());
    };
    for (const char* name : {"num_frames", "min_frames", "max_frames", "max_soft_tokens", "max_patches"})
        copy(name, processor[name]);
    const JsonField sampling = processor["video_sampling"];  // SmolVLM2's, as it was published
    copy("num_frames", sampling["max_frames"]);
    if (const JsonField rate = sampling["fps"] ? sampling["fps"] : processor["fps"]) {
        const bool in_range = rate.number() >= min_video_rate && rate.number() <= max_video_rate;
        if (!in_range) rate.wrong(fmt::format("from {} to {}", min_video_rate, max_video_rate));
        tower.set(key("fps"), rate.number());
    }
    if (const JsonField size = processor["size"]; size.is_object()) {
        copy("min_pixels", size["shortest_edge"]);
        copy("max_pixels", size["longest_edge"]);
    }
    for (const char* name : {"min_pixels", "max_pixels"}) copy(name, processor[name]);
}

void map_vision_layers(const Mapping& tower, std::string_view prefix, const std::vector<Rename>& names) {
    for (const Mapping& layer : tower.layers()) {
        tower.locate_layer(layer.layer_index(), fmt::format("{}{}.", prefix, layer.layer_index()));
        for (const auto& [from, to] : names) {
            layer.rename(from, to);
            if (to == "ffn_up")
                tower.set("feed_forward_length", layer.take(fmt::format("{}.weight", from)).row_count());
        }
    }
}

void map_split_attention(const Mapping& layer, std::string_view from) {
    const int64_t width = layer.size_set("embedding_length");
    for (int64_t first = 0; const char* name : {"attn_q", "attn_k", "attn_v"}) {
        layer.rename(from, name, [&](const Tensor& all) { return slice_rows(all, first, width); });
        first += width;
    }
}

std::string find_prefix(const Mapping& tower, const std::vector<std::string>& prefixes,
                        std::string_view sample) {
    return *std::find_if(prefixes.begin(), prefixes.end() - 1,
                         [&](const std::string& prefix) { return tower.has(prefix + std::string(sample)); });
}

void map_siglip(const Mapping& tower, const std::vector<std::string>& prefixes,
                std::string_view attention_output) {
    const std::string root = find_prefix(tower, prefixes, "post_layernorm.weight");
    tower.rename(root + "embeddings.patch_embedding", "patch_embd");
    if (const std::string kernel = root + "embeddings.patch_embedding.weight";
        tower.take(kernel).shape.size() == 2)
        map_flat_kernel(tower, kernel);
    tower.rename(root + "embeddings.position_embedding", "position_embd");
    tower.rename(root + "post_layernorm", "post_ln");
    map_vision_layers(tower, root + "encoder.layers.",
                      {{"layer_norm1", "ln1"},
                       {"self_attn.q_proj", "attn_q"},
                       {"self_attn.k_proj", "attn_k"},
                       {"self_attn.v_proj", "attn_v"},
                       {attention_output, "attn_out"},
                       {"layer_norm2", "ln2"},
                       {"mlp.fc1", "ffn_up"},
                       {"mlp.fc2", "ffn_down"}});
}

Tensor channels_first(const Tensor& tensor) {
    const int64_t pixels = tensor.row_length() / Image::channels;
    if (pixels == 0) return tensor;
    std::vector<int64_t> order(pixels * Image::channels);
    for (int64_t index = 0; index < std::ssize(order); ++index)
        order[index] = index % pixels * Image::channels + index / pixels;
    return gather_columns(tensor, order);
}

void map_flat_kernel(const Mapping& tower, std::string_view from) {
    const int64_t side = tower.size_set("patch_size");
    tower.put("patch_embd.weight",
              reshaped(channels_first(tower.take(from)),
                       {side, side, Image::channels, tower.size_set("embedding_length")}));
}

Tensor by_quarters(const Tensor& tensor, int head_size, const std::array<int, 4>& order) {
    const int64_t rows = tensor.shape[row_axis(tensor)];
    if (head_size < 4 || head_size % 4 != 0 || rows % head_size != 0 || rows == 0)
        fail("the tensor {} has {} rows, which are not quarters of heads of {}", tensor.name, rows,
             head_size);
    std::vector<int64_t> runs(rows / head_size * 4);
    for (int64_t run = 0; run < std::ssize(runs); ++run) runs[run] = run - run % 4 + order[run % 4];
    return gather_rows(tensor, runs, head_size / 4);
}

}  // namespace taruca
