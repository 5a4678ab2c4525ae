#include "models/blocks/patches.h"

#include <algorithm>

#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

Filter chosen_filter(const Scope& tower, Filter usual) {
    const std::string_view name =
        tower.text(image_filter_key, tower.text("taruca.image_filter", ""));  // older files
    return name == "bilinear"  ? Filter::bilinear
           : name == "bicubic" ? Filter::bicubic
           : name == "lanczos" ? Filter::lanczos
                               : usual;
}

}  // namespace

Patcher::Patcher(const Scope& tower, int side, Filter usual_filter, bool signed_levels)
    : side_(side), filter_(chosen_filter(tower, usual_filter)) {
    for (int channel = 0; channel < Image::channels; ++channel) {
        const double mean = tower.layer(channel).number("image_mean", {.min = -1e3, .max = 1e3});
        const double deviation = tower.layer(channel).number("image_std", {.min = 1e-3, .max = 1e3});
        mean_colour_[channel] = static_cast<uint8_t>(std::clamp(mean, 0.0, 1.0) * 255);
        for (int byte = 0; byte < 256; ++byte) {
            const double level = (byte / 255.0 - mean) / deviation;
            levels_[channel][byte] = static_cast<float>(signed_levels ? 2 * level - 1 : level);
        }
    }
}

Image Patcher::scale(Image image, const View& view) const {
    for (const ImageSize size : view.scalings) image = resize(std::move(image), size, filter_);
    if (image.size == view.size()) return image;
    Image canvas(view.size());
    for (size_t index = 0; view.centred && index < canvas.pixels.size(); ++index)
        canvas.pixels[index] = mean_colour_[index % Image::channels];
    const int left = view.centred ? (canvas.size.width - image.size.width) / 2 : 0;
    const int top = view.centred ? (canvas.size.height - image.size.height) / 2 : 0;
    for (int y = 0; y < image.size.height; ++y)
        std::copy_n(image.at(0, y), image.size.width * Image::channels, canvas.at(left, top + y));
    return canvas;
}

void Patcher::copy(const Image& image, int left, int top, std::span<float> values) const {
    float* next = values.data();
    for (int channel = 0; channel < Image::channels; ++channel) {
        const float* levels = levels_[channel].data();
        for (int y = 0; y < side_; ++y) {
            const uint8_t* line = image.at(left, top + y) + channel;
            for (int x = 0; x < side_; ++x) *next++ = levels[line[x * Image::channels]];
        }
    }
}

int patch_side(const Scope& tower) {
    return tower.size("patch_size", {.max = max_patch_side});
}

Branch patch_embedding(const Scope& tower, std::span<const Input> frames) {
    const int width = tower.size("embedding_length");
    const auto embed_frame = [&](std::string_view name, std::string_view stored,
                                 const Input& patches) -> Branch {
        const int inputs = tower.plan().width(patches.value);
        tower.put(name, reshaped(tower.exact_tensor(stored), {inputs, width}));
        return [=, linear = tower.linear(name, inputs, width)](Destination to) {
            tower.append(Project{patches, {{linear, to.value, to.accumulate}}});
        };
    };
    Branch first = embed_frame("patch_embd", "patch_embd.weight", frames.front());
    if (frames.size() == 1) return first;
    return sum(first, embed_frame("second_frame", "patch_embd.weight.1", frames.back()));
}

}  // namespace taruca
