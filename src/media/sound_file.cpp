#include "media/sound_file.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"

namespace taruca {
namespace {

constexpr int64_t farthest_seek = int64_t{1} << 60;

SoundFile& owner(void* data) {
    return *static_cast<SoundFile*>(data);
}

}  // namespace

SoundFile::SoundFile(const ByteSource& source, int64_t start)
    : source_(&source), start_(start), is_mp3_(looks_like_mp3(source.part(start, 3))) {
    SF_VIRTUAL_IO callbacks{
        .get_filelen = [](void* self) -> sf_count_t {
            return owner(self).source_->size - owner(self).start_;
        },
        .seek = [](sf_count_t offset, int whence, void* self) { return owner(self).seek(offset, whence); },
        .read = [](void* bytes, sf_count_t count,
                   void* self) { return owner(self).read_bytes(bytes, count); },
        .tell = [](void* self) -> sf_count_t { return owner(self).position_; }};
    open([&] { return sf_open_virtual(&callbacks, SFM_READ, &info_, this); });
}

SoundFile::SoundFile(Descriptor pipe) : pipe_(std::move(pipe)) {
    open([&] { return sf_open_fd(pipe_.number(), SFM_READ, &info_, SF_FALSE); });
}

std::string SoundFile::fault() const {
    if (!fault_.empty() || sf_error(handle_.get()) == SF_ERR_NO_ERROR) return fault_;
    // On Windows it takes the end of a pipe for a failure. Whoever wrote it can tell if it was one.
    if (pipe_.is_open() && sf_error(handle_.get()) == SF_ERR_SYSTEM) return "";
    return is_mp3_ && has_only_padding_left() ? "" : sf_strerror(handle_.get());
}

int64_t SoundFile::stated_frames() const {
    return source_ == nullptr || info_.frames == SF_COUNT_MAX ? 0 : info_.frames;
}

std::span<float> SoundFile::read(std::span<float> block) {
    const sf_count_t frames = sf_readf_float(handle_.get(), block.data(), std::ssize(block) / channels());
    return block.first(std::max<sf_count_t>(frames, 0) * channels());
}

void SoundFile::open(const std::function<SNDFILE*()>& opener) {
    static std::mutex mutex;  // libsndfile keeps the reason for a failure in a global
    const std::scoped_lock lock(mutex);
    handle_.reset(opener());
    if (!handle_ && fault_.empty()) fault_ = sf_strerror(nullptr);
}

// The decoder has given up its search for a frame, within zeros that go on to the end.
bool SoundFile::has_only_padding_left() const {
    constexpr int64_t searched = 1024;
    constexpr int64_t max_padding = 1 << 20;
    const std::string rest = source_->part(std::max<int64_t>(place() - searched, 0), max_padding);
    return std::ssize(rest) < max_padding && rest.find_first_not_of('\0') == std::string::npos;
}

sf_count_t SoundFile::seek(sf_count_t offset, int whence) {
    // Given the size of an MP3 file that states no length, libsndfile guesses one from the first frame's bit
    // rate, and stops there.
    if ((whence == SEEK_END && is_mp3_) || offset > farthest_seek) return -1;
    offset += whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : source_->size - start_;
    return offset < 0 || offset > farthest_seek ? -1 : position_ = offset;
}

sf_count_t SoundFile::read_bytes(void* bytes, sf_count_t count) {
    count = std::min(count, source_->size - place());
    if (count <= 0) return 0;
    try {
        source_->read(place(), {static_cast<char*>(bytes), static_cast<size_t>(count)});
    } catch (const Error& error) {
        fault_ = error.what();  // an exception must not pass through C
        return 0;
    }
    position_ += count;
    return count;
}

}  // namespace taruca
