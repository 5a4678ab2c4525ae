#include "media/video.h"

#include <algorithm>
#include <limits>
#include <set>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "media/ffmpeg.h"

namespace taruca {
namespace {

constexpr int max_frames_a_second = 240;
constexpr int max_stored_frames = max_video_minutes * 60 * max_frames_a_second;
constexpr int64_t max_frame_pixels = 8192 * 4320;
constexpr int64_t max_video_pixels = int64_t{max_video_minutes} * 60 * 30 * 4096 * 2160;
constexpr int64_t pixels_in_a_beat = 1 << 29;  // about a second of decoding

// Far more than an undamaged video of that size needs. The memory is address space, of which ffmpeg's
// libraries reserve some for each core.
ChildProcess::Limits limits_for(const Video& video) {
    constexpr int64_t pixels_a_second = 20'000'000;
    return {static_cast<int>(60 + video.frames / 500 + video.frames * video.size.area() / pixels_a_second),
            (uint64_t{4} << 30) + (uint64_t{200} << 20) * std::thread::hardware_concurrency()};
}

void run_on_video(std::string_view bytes, std::string_view name, FfmpegJob job,
                  const std::function<void(ChildProcess& ffmpeg)>& read) {
    const Container* container = find_container(bytes);
    if (container == nullptr && !bytes.starts_with("GIF8"))
        fail("{} is no video that Taruca knows; give an MP4, MOV, WebM, Matroska, AVI, WMV or GIF file",
             name);
    job.output.insert(job.output.begin(), {"-map", "0:V:0"});  // the capital leaves out a recording's cover
    job.demuxer = container != nullptr ? container->demuxer : "gif";
    job.if_absent = fmt::format("{} is a video, which needs ffmpeg; install that", name);
    const std::optional<std::string> complaint = run_ffmpeg(Descriptor::holding(bytes), job, read);
    if (!complaint) return;
    if (contains(*complaint, "matches no streams")) fail("{} has no video track", name);
    fail("{} is damaged; ffmpeg says: {}", name, *complaint);
}

// "#tb 0: 1/25" gives the unit of time, and "#dimensions 0: 64x48" the size as stored. A packet's line has
// its track, its times of decoding and of showing, its duration, size and checksum, and any flags.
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
        if (const auto sides = split(line, " x"); sides.size() == 4 && sides[0] == "#dimensions")
            video.size = {parse_number<int>(sides[2]).value_or(0), parse_number<int>(sides[3]).value_or(0)};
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

// Gives `take` the first `count` frames that pass the filters, or as many as there are.
void decode_frames(std::string_view bytes, std::string_view name, const Video& video, std::string filters,
                   size_t count, const std::function<void(Image frame)>& take) {
    filters += ",setpts=N/TB";  // timed a second apart and written at that rate, none is repeated or dropped
    const std::string frames = std::to_string(count);
    const std::string pixels = std::to_string(max_frame_pixels * 9 / 8);  // decoders pad their frames
    // Filters that were built anew at a change of size would count frames from 0 again. Each thread holds
    // frames of its own.
    // clang-format off
    const FfmpegJob job{
        .output = {"-vf", filters.c_str(), "-r", "1", "-frames:v", frames.c_str(), "-pix_fmt", "rgb24",
                   "-threads", "1", "-c:v", "ppm", "-f", "image2pipe"},
        .input = {"-reinit_filter", "0", "-max_pixels", pixels.c_str(), "-threads", "8", "-filter_threads", "1"},
        .limits = limits_for(video)};
    // clang-format on
    bool has_any = false;
    run_on_video(bytes, name, job, [&](ChildProcess& ffmpeg) {
        while (std::optional<Image> frame = read_ppm(ffmpeg)) {
            has_any = true;
            take(std::move(*frame));
        }
    });
    if (!has_any) fail("{} is damaged: none of its frames can be decoded", name);
}

}  // namespace

Video measure_video(std::string_view bytes, std::string_view name) {
    constexpr size_t max_line_bytes = 80;
    Video video{};
    const FfmpegJob job{.output = {"-c", "copy", "-f", "framecrc"}, .limits = limits_for(video)};
    run_on_video(bytes, name, job, [&](ChildProcess& ffmpeg) {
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
    if (video.size.area() > max_frame_pixels) {
        fail("{} has frames of {} by {} pixels, but the limit is 8K; scale it down", name, video.size.width,
             video.size.height);
    }
    if (video.frames * video.size.area() > max_video_pixels) {
        fail(
            "{} has {} frames of {} by {} pixels, but the limit is as many pixels as in {} minutes of 4K at "
            "30 "
            "frames a second; cut it or scale it down",
            name, video.frames, video.size.width, video.size.height, max_video_minutes);
    }
    ImageSize upright{};
    decode_frames(bytes, name, video, "null", 1, [&](const Image& frame) { upright = frame.size; });
    video.size = upright;
    return video;
}

void read_frames(std::string_view bytes, std::string_view name, const Video& video,
                 std::span<const int> numbers, const std::function<void(Image frame)>& take,
                 const std::function<void()>& between) {
    // Frames at this spacing come too, only so that no read waits for long.
    const auto beat = static_cast<int>(std::clamp<int64_t>(pixels_in_a_beat / video.size.area(), 16, 256));
    std::set<int> asked(numbers.begin(), numbers.end());
    for (int number = 0; number < numbers.back(); number += beat) asked.insert(number);
    const std::string filters = fmt::format("select='{}+not(mod(n,{}))',scale={}:{}", is_one_of(numbers),
                                            beat, video.size.width, video.size.height);
    size_t taken = 0;
    std::optional<Image> last;
    decode_frames(bytes, name, video, filters, asked.size(), [&](Image frame) {
        between();
        if (asked.empty()) return;
        if (asked.extract(asked.begin()).value() == numbers[taken]) {
            take(frame);
            ++taken;
        }
        last = std::move(frame);
    });
    // A packet need not hold a frame, so the last few numbers may lie past the end.
    if (numbers.size() - taken > std::max<size_t>(2, numbers.size() / 8))
        fail("{} is damaged: it lists {} frames, but ends before frame {}", name, video.frames,
             numbers[taken]);
    for (; taken < numbers.size(); ++taken) take(*last);
}

}  // namespace taruca
