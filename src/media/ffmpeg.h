#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "os/child_process.h"

namespace taruca {

// A kind of file that libsndfile cannot read.
struct Container {
    std::string_view signature;
    size_t offset;        // of the signature
    const char* demuxer;  // ffmpeg's
    const char* name;
};

// From a file's first bytes. Null for any other kind.
const Container* find_container(std::string_view head);

struct FfmpegJob {
    const char* demuxer;
    std::vector<const char*> output;  // the options that say what to write
    std::string if_absent;            // the error's message, where there is no ffmpeg
    bool turns_upright = true;
    std::vector<const char*> input;  // more options for reading, which override the usual ones
    std::optional<ChildProcess::Limits> limits;
};

// Runs the `ffmpeg` on the PATH, whose output `read` must take to its end. Returns the first line of its
// complaint, if it failed.
std::optional<std::string> run_ffmpeg(const Descriptor& file, const FfmpegJob& job,
                                      const std::function<void(ChildProcess& ffmpeg)>& read);

// Turns a file's first sound track into a stream that libsndfile reads, and gives that to `read`.
void extract_sound(const Descriptor& file, const Container& container, std::string_view name,
                   const std::function<void(Descriptor stream)>& read);

}  // namespace taruca
