#pragma once

#include <sndfile.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "media/framing.h"
#include "os/descriptor.h"

namespace taruca {

// A recording that libsndfile has been asked to open.
class SoundFile {
public:
    SoundFile(const ByteSource& source, int64_t start);  // the source must outlive it
    explicit SoundFile(Descriptor pipe);  // no other file can open while it waits for the pipe's first bytes
    SoundFile(const SoundFile&) = delete;
    SoundFile& operator=(const SoundFile&) = delete;

    bool is_open() const { return handle_ != nullptr; }
    std::string fault() const;  // of the opening or the last read; empty if there was none

    int rate() const { return info_.samplerate; }
    int channels() const { return info_.channels; }
    int64_t stated_frames() const;  // 0 if the header does not say

    // The start of `block`, filled with whole frames. Empty at the end.
    std::span<float> read(std::span<float> block);

    int64_t place() const { return start_ + position_; }  // in the source

private:
    void open(const std::function<SNDFILE*()>& opener);
    bool has_only_padding_left() const;
    sf_count_t seek(sf_count_t offset, int whence);
    sf_count_t read_bytes(void* bytes, sf_count_t count);

    Descriptor pipe_;
    const ByteSource* source_ = nullptr;
    int64_t start_ = 0;
    int64_t position_ = 0;
    bool is_mp3_ = false;
    std::string fault_;
    SF_INFO info_{};
    std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle_{nullptr, sf_close};
};

}  // namespace taruca
