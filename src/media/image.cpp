#include "media/image.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "media/exif.h"
#include "media/image_codecs.h"

namespace taruca {
namespace {

[[noreturn]] void refuse_other_file(std::string_view bytes, std::string_view name) {
    const std::string_view brand =
        bytes.size() >= 12 && bytes.substr(4, 4) == "ftyp" ? bytes.substr(8, 4) : "";
    if (!brand.empty() && has_word("heic heix heim heis hevc hevx mif1 msf1 avif avis", brand)) {
        fail(
            "{} is a HEIC or AVIF image, which Taruca cannot read; convert it with 'magick IN OUT.jpg', or "
            "on a "
            "Mac with 'sips -s format jpeg IN --out OUT.jpg'",
            name);
    }
    fail("{} {}; give a JPEG, PNG, WebP, GIF, BMP or TIFF file", name,
         bytes.empty()               ? "is empty"
         : bytes.starts_with("%PDF") ? "is a PDF"
         : brand.empty()             ? "is no image that Taruca knows"
                                     : "is a video or a recording");
}

// A file whose header has been checked.
class StoredImage {
public:
    StoredImage(std::string_view bytes, std::string_view name)
        : bytes_(bytes), name_(name), codec_(find_image_codec(bytes)) {
        if (codec_ == nullptr) refuse_other_file(bytes, name);
        const ImageSize stored = read_with(codec_->measure);
        if (stored.area() > max_image_pixels) {
            fail("{} has {} by {} pixels, but the limit is {} megapixels; scale it down", name, stored.width,
                 stored.height, max_image_pixels / 1'000'000);
        }
        orientation_ = read_orientation(codec_->find_exif(bytes));
        size_ = orientation_.swaps_axes ? ImageSize{stored.height, stored.width} : stored;
    }

    ImageSize size() const { return size_; }

    Image decode() const {
        Image stored = read_with(codec_->decode);
        const auto [mirrors_x, mirrors_y, swaps_axes] = orientation_;
        if (!mirrors_x && !mirrors_y && !swaps_axes) return stored;
        Image upright(size_);
        const auto [width, height] = stored.size;
        for (int y = 0; y < height; ++y) {
            for (int x = 0; x < width; ++x) {
                std::copy_n(stored.at(mirrors_x ? width - 1 - x : x, mirrors_y ? height - 1 - y : y),
                            Image::channels, swaps_axes ? upright.at(y, x) : upright.at(x, y));
            }
        }
        return upright;
    }

private:
    template <class Result>
    Result read_with(Result (*read)(std::string_view)) const {
        try {
            return read(bytes_);
        } catch (const Error& error) {
            throw error.within(fmt::format("{} cannot be read as a {} image", name_, codec_->name));
        }
    }

    std::string_view bytes_;
    std::string_view name_;
    const ImageCodec* codec_;
    Orientation orientation_;
    ImageSize size_{};
};

}  // namespace

Image decode_image(std::string_view bytes, std::string_view name) {
    return StoredImage(bytes, name).decode();
}

ImageSize measure_image(std::string_view bytes, std::string_view name) {
    return StoredImage(bytes, name).size();
}

}  // namespace taruca
