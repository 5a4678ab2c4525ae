#include "media/video.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "media/ffmpeg.h"

namespace taruca {
namespace {

constexpr int max_frames_a_second = 240;
constexpr int max_stored_frames = max_video_minutes * 60 * max_frames_a_second;

void run_on_video(std::string_view bytes, std::string_view name, std::vector<const char*> output,
                  const std::function<void(ChildProcess& ffmpeg)>& read) {
    const Container* container = find_container(bytes);
    if (container == nullptr && !bytes.starts_with("GIF8"))
        fail("{} is no video that Taruca knows; give an MP4, MOV, WebM, Matroska, AVI, WMV or GIF file",
             name);
    output.insert(output.begin(), {"-map", "0:V:0"});  // the capital leaves out a recording's cover
    const FfmpegJob job{container != nullptr ? container->demuxer : "gif", std::move(output),
                        fmt::format("{} is a video, which needs ffmpeg; install that", name)};
    const std::optional<std::string> complaint = run_ffmpeg(Descriptor::holding(bytes), job, read);
    if (!complaint) return;
    if (contains(*complaint, "matches no streams")) fail("{} has no video track", name);
    fail("{} is damaged; ffmpeg says: {}", name, *complaint);
}

// "#tb 0: 1/25" gives the unit of time. A packet's line has its track, its times of decoding and of showing,
// its duration, size and checksum, and any flags.
Video count_frames(std::string_view listing) {
    double units_a_second = 0;
    double first = std::numeric_limits<double>::infinity();
    double last = -first;
    Video video{};
    for (const std::string_view line : split(listing, "\r\n")) {
        const std::vector<std::string_view> words = split(line, " ,/");
        const auto number = [&](size_t index) {
            return static_cast<double>(parse_number<int64_t>(words[index]).value_or(0));
        };
        if (words.size() == 4 && words[0] == "#tb" && number(2) > 0) units_a_second = number(3) / number(2);
        if (line.starts_with('#') || words.size() < 6) continue;
        // A video that was cut without being encoded again keeps frames that are never shown.
        if (words.size() > 6 && has_word("F=0x4 F=0x5", words[6])) continue;
        // AVI may state no time of showing.
        const double time = number(2) < -1e18 ? number(1) : number(2);
        first = std::min(first, time);
        last = std::max(last, time);
        ++video.frames;
    }
    video.rate =
        last > first && units_a_second > 0 ? (video.frames - 1) * units_a_second / (last - first) : 25;
    return video;
}

// A search by halves, since ffmpeg limits how deep an expression may be.
std::string is_one_of(std::span<const int> numbers) {
    if (numbers.size() == 1) return fmt::format("eq(n,{})", numbers.front());
    const size_t half = numbers.size() / 2;
    return fmt::format("if(lt(n,{}),{},{})", numbers[half], is_one_of(numbers.first(half)),
                       is_one_of(numbers.subspan(half)));
}

// A PPM file is "P6", its width and height, and 255, on three lines, and then its pixels.
std::optional<Image> read_ppm(ChildProcess& ffmpeg) {
    std::string header;
    for (char letter = 0; std::ranges::count(header, '\n') < 3; header += letter) {
        if (!ffmpeg.read({&letter, 1})) return std::nullopt;
    }
    const std::vector<std::string_view> words = split(header, " \n");
    Image image({parse_number<int>(words.at(1)).value(), parse_number<int>(words.at(2)).value()});
    if (!ffmpeg.read({reinterpret_cast<char*>(image.pixels.data()), image.pixels.size()}))
        return std::nullopt;
    return image;
}

}  // namespace

Video measure_video(std::string_view bytes, std::string_view name) {
    constexpr size_t max_line_bytes = 80;
    Video video{};
    run_on_video(bytes, name, {"-c", "copy", "-f", "framecrc"}, [&](ChildProcess& ffmpeg) {
        const std::optional<std::string> listing = ffmpeg.read_output(max_stored_frames * max_line_bytes);
        if (listing) video = count_frames(*listing);
        if (!listing || video.frames > max_stored_frames)
            fail("{} has more frames than the limit of {}; cut it", name, max_stored_frames);
    });
    if (video.frames == 0) fail("{} holds no frames", name);
    if (video.seconds() > max_video_minutes * 60 + 1) {
        fail("{} lasts {:.1f} minutes, but the limit is {}; cut it", name, video.seconds() / 60,
             max_video_minutes);
    }
    const int first = 0;
    read_frames(bytes, name, {&first, 1}, [&](const Image& frame) { video.size = frame.size; });
    return video;
}

void read_frames(std::string_view bytes, std::string_view name, std::span<const int> numbers,
                 const std::function<void(Image frame)>& take) {
    // Timed a second apart and written at that rate, none is repeated or dropped.
    const std::string filters = fmt::format("select='{}',setpts=N/TB", is_one_of(numbers));
    const std::string count = std::to_string(numbers.size());
    size_t taken = 0;
    run_on_video(bytes, name,
                 {"-vf", filters.c_str(), "-r", "1", "-frames:v", count.c_str(), "-pix_fmt", "rgb24", "-c:v",
                  "ppm", "-f", "image2pipe"},
                 [&](ChildProcess& ffmpeg) {
                     std::optional<Image> frame = read_ppm(ffmpeg);
                     while (frame) {
                         std::optional<Image> next = read_ppm(ffmpeg);
                         // A packet need not hold a frame, so the last numbers may lie past the end.
                         for (++taken; !next && taken < numbers.size(); ++taken) take(*frame);
                         take(*std::exchange(frame, std::move(next)));
                     }
                 });
    if (taken == 0) fail("{} is damaged: none of its frames can be decoded", name);
}

}  // namespace taruca
