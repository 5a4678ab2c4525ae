#include "media/image_codecs.h"

#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/strings.h"
#include "media/exif.h"
#include "media/ffmpeg.h"
#include "media/framing.h"
#include "os/program.h"

namespace taruca {
namespace {

const uint8_t* data_of(std::string_view bytes) {
    return reinterpret_cast<const uint8_t*>(bytes.data());
}

// An image with room for a fourth channel, which drop_fourth_channel() then takes away.
Image with_four_channels(ImageSize size) {
    Image image({0, 0});
    image.size = size;
    image.pixels.resize(size.area() * 4);
    return image;
}

// `blend` gives 255 times a channel's new value, from its old one and the fourth.
template <class Blend>
void drop_fourth_channel(Image& image, Blend blend) {
    uint8_t* pixels = image.pixels.data();
    for (int64_t index = 0; index < image.size.area(); ++index) {
        const int fourth = pixels[4 * index + 3];
        for (int channel = 0; channel < Image::channels; ++channel)
            pixels[3 * index + channel] = (blend(pixels[4 * index + channel], fourth) + 127) / 255;
    }
    image.pixels.resize(image.size.area() * Image::channels);
}

void lay_on_white(Image& image) {
    drop_fourth_channel(image, [](int value, int alpha) { return value * alpha + 255 * (255 - alpha); });
}

class JpegReader {
public:
    explicit JpegReader(std::string_view bytes) : bytes_(bytes), handle_(tjInitDecompress(), tjDestroy) {
        if (!handle_) throw std::bad_alloc();
        int subsampling = 0;
        // It reports a failure for a subsampling that it has no name for, but can decode all the same.
        tjDecompressHeader3(handle_.get(), data_of(bytes), bytes.size(), &size.width, &size.height,
                            &subsampling, &colours_);
        if (size.area() <= 0 || colours_ < 0) fail("{}", tjGetErrorStr2(handle_.get()));
    }

    Image decode() const {
        const bool has_inks = colours_ == TJCS_CMYK || colours_ == TJCS_YCCK;
        Image image = has_inks ? with_four_channels(size) : Image(size);
        if (tjDecompress2(handle_.get(), data_of(bytes_), bytes_.size(), image.pixels.data(), size.width, 0,
                          size.height, has_inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_LIMITSCANS) != 0) {
            const std::string_view reason = tjGetErrorStr2(handle_.get());
            if (tjGetErrorCode(handle_.get()) != TJERR_WARNING || !is_harmless(reason)) fail("{}", reason);
        }
        // Inks are stored inverted, as Adobe's programs began to do.
        if (has_inks) drop_fourth_channel(image, [](int ink, int black) { return ink * black; });
        return image;
    }

    ImageSize size{0, 0};

private:
    // Quirks of cameras. Other warnings mean that pixels are missing, and only the first is reported.
    bool is_harmless(std::string_view warning) const {
        return (contains(warning, "extraneous bytes") || contains(warning, "Invalid SOS") ||
                contains(warning, "unknown JFIF") || contains(warning, "Unknown Adobe")) &&
               is_whole_jpeg(bytes_);
    }

    std::string_view bytes_;
    std::unique_ptr<void, int (*)(tjhandle)> handle_;
    int colours_ = -1;
};

class PngReader {
public:
    explicit PngReader(std::string_view bytes)
        : unread_(bytes),
          png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, [](png_structp, const char*) {})),
          info_(png_create_info_struct(png_)) {}
    ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
    PngReader(const PngReader&) = delete;
    PngReader& operator=(const PngReader&) = delete;

    ImageSize read_header() {
        if (info_ == nullptr) throw std::bad_alloc();
        guarded([this] {
            png_set_read_fn(png_, this, read);
            // Compressed comments and profiles could take any amount of time and memory.
            png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
            png_read_info(png_, info_);
        });
        return {static_cast<int>(png_get_image_width(png_, info_)),
                static_cast<int>(png_get_image_height(png_, info_))};
    }

    Image decode() {
        Image image = with_four_channels(read_header());
        guarded([&] {
            png_set_expand(png_);
            png_set_strip_16(png_);
            png_set_gray_to_rgb(png_);
            png_set_add_alpha(png_, 255, PNG_FILLER_AFTER);
            const int passes = png_set_interlace_handling(png_);
            png_read_update_info(png_, info_);
            for (int pass = 0; pass < passes; ++pass) {
                for (int64_t y = 0; y < image.size.height; ++y)
                    png_read_row(png_, &image.pixels[y * image.size.width * 4], nullptr);
            }
        });
        lay_on_white(image);
        return image;
    }

private:
    // libpng leaves by longjmp, so `calls` may own nothing that has a destructor.
    template <class Calls>
    void guarded(const Calls& calls) {
        if (setjmp(png_jmpbuf(png_)) != 0) fail("{}", reason_.data());
        calls();
    }

    static void give_up(png_structp png, const char* message) {
        auto& reason = static_cast<PngReader*>(png_get_error_ptr(png))->reason_;
        std::snprintf(reason.data(), reason.size(), "%s", message);
        png_longjmp(png, 1);
    }

    static void read(png_structp png, png_bytep destination, size_t length) {
        std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
        if (length > unread.size()) png_error(png, "it is cut short");
        unread.remove_prefix(unread.copy(reinterpret_cast<char*>(destination), length));
    }

    std::string_view unread_;
    std::array<char, 200> reason_{};
    png_structp png_;
    png_infop info_;
};

ImageSize measure_webp(std::string_view bytes) {
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data_of(bytes), bytes.size(), &features) != VP8_STATUS_OK)
        fail("its header is damaged");
    if (features.has_animation != 0) fail("it is an animation; give one frame of it");
    return {features.width, features.height};
}

Image decode_webp(std::string_view bytes) {
    Image image = with_four_channels(measure_webp(bytes));
    if (WebPDecodeRGBAInto(data_of(bytes), bytes.size(), image.pixels.data(), image.pixels.size(),
                           image.size.width * 4) == nullptr) {
        fail("it is damaged or cut short");
    }
    lay_on_white(image);
    return image;
}

constexpr const char* needs_ffmpeg = "that needs ffmpeg; install it, or give a JPEG, PNG or WebP file";

// Of a file that ffmpeg is to decode.
ImageSize stated_size(uint64_t width, uint64_t height) {
    if (!find_program("ffmpeg")) fail(ErrorKind::unsupported, "{}", needs_ffmpeg);
    if (std::min(width, height) == 0 || std::max(width, height) > max_image_pixels)
        fail("its header is damaged");
    return {static_cast<int>(width), static_cast<int>(height)};
}

ImageSize measure_gif(std::string_view bytes) {
    return stated_size(number_at(bytes, 6, 2, false), number_at(bytes, 8, 2, false));
}

// OS/2's short header has 16-bit sizes. In the others, a negative height means that the top row comes first.
ImageSize measure_bmp(std::string_view bytes) {
    if (number_at(bytes, 14, 4, false) == 12)
        return stated_size(number_at(bytes, 18, 2, false), number_at(bytes, 20, 2, false));
    const int64_t height = static_cast<int32_t>(number_at(bytes, 22, 4, false));
    return stated_size(number_at(bytes, 18, 4, false), std::abs(height));
}

ImageSize measure_tiff(std::string_view bytes) {
    constexpr uint64_t width_tag = 0x100;
    constexpr uint64_t height_tag = 0x101;
    return stated_size(tiff_number(bytes, width_tag), tiff_number(bytes, height_tag));
}

Image decode_with_ffmpeg(std::string_view bytes, const char* demuxer, ImageSize size) {
    Image image = with_four_channels(size);
    const std::string extent = fmt::format("{}x{}", size.width, size.height);
    const FfmpegJob job{
        .demuxer = demuxer,
        .output = {"-frames:v", "1", "-s", extent.c_str(), "-pix_fmt", "rgba", "-f", "rawvideo"},
        .if_absent = needs_ffmpeg,
        .turns_upright = false};
    bool is_whole = false;
    const auto complaint = run_ffmpeg(Descriptor::holding(bytes), job, [&](ChildProcess& ffmpeg) {
        is_whole = ffmpeg.read({reinterpret_cast<char*>(image.pixels.data()), image.pixels.size()});
    });
    if (complaint) fail("ffmpeg says: {}", *complaint);
    if (!is_whole) fail("it is damaged or cut short");
    lay_on_white(image);
    return image;
}

std::string_view no_exif(std::string_view /*bytes*/) {
    return {};
}

constexpr ImageCodec gif{
    "GIF", measure_gif,
    [](std::string_view bytes) { return decode_with_ffmpeg(bytes, "gif", measure_gif(bytes)); }, no_exif};
constexpr ImageCodec bmp{
    "BMP", measure_bmp,
    [](std::string_view bytes) { return decode_with_ffmpeg(bytes, "bmp_pipe", measure_bmp(bytes)); },
    no_exif};
constexpr ImageCodec tiff_file{
    "TIFF", measure_tiff,
    [](std::string_view bytes) { return decode_with_ffmpeg(bytes, "tiff_pipe", measure_tiff(bytes)); },
    [](std::string_view bytes) { return bytes; }};
constexpr ImageCodec jpeg{"JPEG", [](std::string_view bytes) { return JpegReader(bytes).size; },
                          [](std::string_view bytes) { return JpegReader(bytes).decode(); }, exif_in_jpeg};
constexpr ImageCodec png{"PNG", [](std::string_view bytes) { return PngReader(bytes).read_header(); },
                         [](std::string_view bytes) { return PngReader(bytes).decode(); }, exif_in_png};
constexpr ImageCodec webp{"WebP", measure_webp, decode_webp, exif_in_webp};

}  // namespace

const ImageCodec* find_image_codec(std::string_view bytes) {
    if (bytes.starts_with("\xff\xd8\xff")) return &jpeg;
    if (bytes.starts_with("\x89PNG")) return &png;
    if (bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP") return &webp;
    if (bytes.starts_with("GIF8")) return &gif;
    if (bytes.starts_with("BM")) return &bmp;
    if (bytes.starts_with("II*") || bytes.starts_with(std::string_view("MM\0*", 4))) return &tiff_file;
    return nullptr;
}

}  // namespace taruca
