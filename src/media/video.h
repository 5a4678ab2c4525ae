#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "media/image.h"

// A file's first video track, through the `ffmpeg` on the PATH. A file that is damaged, too long or of
// another kind throws an Error that names it.
namespace taruca {

constexpr int max_video_minutes = 30;

struct Video {
    ImageSize size;  // upright
    int frames;
    double rate;  // the mean, in frames a second

    double time_of(int frame) const { return frame / rate; }  // in seconds
    double seconds() const { return time_of(frames); }
};

// Reads the whole file, but decodes only a frame.
Video measure_video(std::string_view bytes, std::string_view name);

// Gives `take` the frames with these numbers, which must rise, all at the video's size. `between` is called
// every few frames of the file, chosen or not. Either may throw, which ends ffmpeg.
void read_frames(std::string_view bytes, std::string_view name, const Video& video,
                 std::span<const int> numbers, const std::function<void(Image frame)>& take,
                 const std::function<void()>& between);

}  // namespace taruca
