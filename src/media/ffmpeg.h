#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "media/descriptor.h"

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

// The `ffmpeg` on the PATH, turning a file's first sound track into a stream that libsndfile reads.
// It is told the container, so no file can pass as a playlist and have it open other files or addresses.
class Ffmpeg {
public:
    Ffmpeg(const Descriptor& file, const Container& container, std::string_view name);
    ~Ffmpeg();  // ends it, if need be
    Ffmpeg(const Ffmpeg&) = delete;
    Ffmpeg& operator=(const Ffmpeg&) = delete;

    const Descriptor& output() const { return output_; }

    // Once the output has ended. Throws what ffmpeg said, if it failed.
    void finish();

private:
    int wait();

    std::string name_;
    Descriptor output_{-1};
    Descriptor messages_ = Descriptor::holding("");
    pid_t process_ = 0;
};

}  // namespace taruca
