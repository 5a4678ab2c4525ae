#include "media/exif.h"

#include <array>
#include <cstdint>

#include "media/framing.h"

namespace taruca {
namespace {

constexpr std::string_view exif_signature("Exif\0\0", 6);

}  // namespace

// A segment is 0xff, its kind, and a length that counts itself.
std::string_view exif_in_jpeg(std::string_view bytes) {
    constexpr char application_1 = '\xe1';
    constexpr char start_of_scan = '\xda';
    for (uint64_t offset = 2; offset + 4 <= bytes.size() && bytes[offset] == '\xff';) {
        const char kind = bytes[offset + 1];
        if (kind == '\xff') {
            ++offset;  // padding
            continue;
        }
        const uint64_t length = number_at(bytes, offset + 2, 2, true);
        if (kind == start_of_scan || length < 2) break;
        const std::string_view body = bytes.substr(offset + 4, length - 2);
        if (kind == application_1 && body.starts_with(exif_signature)) return body;
        offset += 2 + length;
    }
    return {};
}

// A chunk is its length, its kind, its body and a checksum.
std::string_view exif_in_png(std::string_view bytes) {
    for (uint64_t offset = 8; offset + 8 <= bytes.size();) {
        const uint64_t length = number_at(bytes, offset, 4, true);
        if (bytes.substr(offset + 4, 4) == "eXIf") return bytes.substr(offset + 8, length);
        offset += 12 + length;
    }
    return {};
}

// A chunk is its kind, its length, and its body padded to an even size.
std::string_view exif_in_webp(std::string_view bytes) {
    for (uint64_t offset = 12; offset + 8 <= bytes.size();) {
        const uint64_t length = number_at(bytes, offset + 4, 4, false);
        if (bytes.substr(offset, 4) == "EXIF") return bytes.substr(offset + 8, length);
        offset += 8 + length + length % 2;
    }
    return {};
}

// Each entry is a tag, a type, a count and a value.
uint64_t tiff_number(std::string_view tiff, uint64_t tag) {
    const bool big_endian = tiff.starts_with("MM");
    if (!big_endian && !tiff.starts_with("II")) return 0;
    const auto number = [&](uint64_t offset, size_t length) {
        return number_at(tiff, offset, length, big_endian);
    };
    const uint64_t directory = number(4, 4);
    for (uint64_t index = 0; index < number(directory, 2); ++index) {
        constexpr uint64_t long_type = 4;
        const uint64_t entry = directory + 2 + 12 * index;
        if (number(entry, 2) == tag) return number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    }
    return 0;
}

Orientation read_orientation(std::string_view exif) {
    constexpr uint64_t orientation_tag = 0x112;
    constexpr std::array<Orientation, 9> by_value{{{},
                                                   {},
                                                   {true, false, false},
                                                   {true, true, false},
                                                   {false, true, false},
                                                   {false, false, true},
                                                   {false, true, true},
                                                   {true, true, true},
                                                   {true, false, true}}};
    if (exif.starts_with(exif_signature)) exif.remove_prefix(exif_signature.size());
    const uint64_t value = tiff_number(exif, orientation_tag);
    return value < by_value.size() ? by_value[value] : Orientation{};
}

}  // namespace taruca
