#include "media/audio.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <span>

#include "base/error.h"
#include "media/ffmpeg.h"
#include "media/framing.h"
#include "media/sound_file.h"
#include "os/file.h"

namespace taruca {
namespace {

constexpr int64_t max_seconds = max_audio_hours * 3600;
constexpr int min_rate = 100;
constexpr int max_rate = 10'000'000;
constexpr int block_values = 1 << 14;
constexpr int max_unknown_bytes = 16 << 10;  // after an MP3 file's sound, as in a tag of lyrics
constexpr float max_sample = 1e10F;          // its square, summed over a frame, is still a float

// Counts the samples, and keeps them if asked to.
struct Sink {
    std::string_view name;
    std::vector<float>* kept;
    int64_t count = 0;

    void require_within_limit(int64_t frames, int rate) const {
        if (frames > max_seconds * rate)
            fail("{} is longer than the limit of {} hours; cut it into parts", name, max_audio_hours);
    }

    // Room costs nothing until it is written, and growing would take a second copy.
    void expect(int64_t seconds) const {
        if (kept != nullptr && count == 0) kept->reserve((seconds + 2) * sample_rate);
    }

    void take(std::span<const float> samples) {
        count += std::ssize(samples);
        require_within_limit(count, sample_rate);
        if (kept != nullptr) kept->insert(kept->end(), samples.begin(), samples.end());
    }
};

class Resampler {
public:
    Resampler(int rate, Sink& sink) : sink_(sink) {
        if (rate == sample_rate) return;
        soxr_error_t error = nullptr;
        soxr_.reset(soxr_create(rate, sample_rate, 1, &error, nullptr, nullptr, nullptr));
        if (error != nullptr) fail(ErrorKind::internal, "cannot resample from {} Hz: {}", rate, error);
    }

    // No samples mark the end.
    void push(std::span<const float> samples) {
        if (!soxr_) return sink_.take(samples);
        const bool at_end = samples.empty();
        for (size_t made = 1; at_end ? made > 0 : !samples.empty();) {
            size_t taken = 0;
            const soxr_error_t error =
                soxr_process(soxr_.get(), at_end ? nullptr : samples.data(), samples.size(), &taken,
                             block_.data(), block_.size(), &made);
            if (error != nullptr) fail(ErrorKind::internal, "cannot resample: {}", error);
            samples = samples.subspan(taken);
            sink_.take(std::span(block_).first(made));
        }
    }

private:
    std::unique_ptr<soxr, void (*)(soxr_t)> soxr_{nullptr, soxr_delete};
    std::vector<float> block_ = std::vector<float>(block_values);
    Sink& sink_;
};

// In place. Returns the means.
std::span<const float> mix_channels(std::span<float> values, int channels, std::string_view name) {
    const size_t frames = values.size() / channels;
    for (size_t frame = 0; frame < frames; ++frame) {
        float sum = 0;
        for (const float value : values.subspan(frame * channels, channels)) sum += value;
        if (std::isnan(sum) || std::abs(sum) > max_sample)
            fail("{} is damaged: it has a sample of {}", name, sum);
        values[frame] = sum / static_cast<float>(channels);
    }
    return values.first(frames);
}

void convert(SoundFile& sound, Sink& sink) {
    const int rate = sound.rate();
    if (rate < min_rate || rate > max_rate)
        fail("{} has a sample rate of {} Hz, but it must be from {} to {}", sink.name, rate, min_rate,
             max_rate);
    const int64_t stated = sound.stated_frames();
    sink.require_within_limit(stated, rate);
    sink.expect(stated > 0 ? stated / rate : max_seconds);
    Resampler resampler(rate, sink);
    std::vector<float> block(block_values);
    int64_t frames = 0;
    for (bool more = true; more;) {
        const std::span<const float> means = mix_channels(sound.read(block), sound.channels(), sink.name);
        if (const std::string fault = sound.fault(); !fault.empty())
            fail("{} is damaged after {} s: {}", sink.name, frames / rate, fault);
        resampler.push(means);
        frames += std::ssize(means);
        more = !means.empty();
    }
    if (frames < stated) fail("{} is cut short: it has {} of its {} samples", sink.name, frames, stated);
}

// Past the tags and the padding that may end an MP3 file.
int64_t after_trailers(const ByteSource& source, int64_t start) {
    constexpr int ape_header_bytes = 32;
    while (true) {
        const std::string head = source.part(start, 4096);
        if (head.starts_with("TAG")) {
            start += short_tag_bytes;
        } else if (head.starts_with("APETAGEX") && head.size() >= ape_header_bytes) {
            start += ape_header_bytes + static_cast<int64_t>(number_at(head, 12, 4, false));
        } else if (head.starts_with('\0')) {
            start += static_cast<int64_t>(std::min(head.find_first_not_of('\0'), head.size()));
        } else {
            return start;
        }
    }
}

// MP3 files are often joined end to end, and each states only its own length.
void decode_with_libsndfile(const ByteSource& source, Sink& sink) {
    const bool is_mp3 = looks_like_mp3(source.part(0, 3));
    if (is_mp3) sink.expect(max_seconds);
    int64_t start = 0;
    do {
        SoundFile sound(source, start);
        if (!sound.is_open() && start > 0) break;
        if (!sound.is_open())
            fail("{} is damaged, or is not WAV, FLAC, MP3, Ogg, M4A or WebM audio: {}", sink.name,
                 sound.fault());
        convert(sound, sink);
        if (!is_mp3 || sound.place() <= start) return;
        start = after_trailers(source, sound.place());
    } while (looks_like_mp3(source.part(start, 3)));
    if (source.size - start > max_unknown_bytes)
        fail("{} is damaged: its last {} bytes are neither sound nor a tag", sink.name, source.size - start);
}

void decode(const ByteSource& source, const std::function<const Descriptor&()>& as_file, Sink& sink) {
    const std::string head = source.part(0, 16);
    if (head.empty()) fail("{} is empty", sink.name);
    require_whole(source, sink.name);
    if (const Container* container = find_container(head)) {
        extract_sound(as_file(), *container, sink.name, [&](Descriptor stream) {
            if (SoundFile sound(std::move(stream)); sound.is_open()) convert(sound, sink);
        });
    } else {
        decode_with_libsndfile(source, sink);
    }
    if (sink.count == 0) fail("{} holds no sound", sink.name);
}

int64_t decode_bytes(std::string_view bytes, Sink sink) {
    const auto read = [=](int64_t offset, std::span<char> part) {
        bytes.copy(part.data(), part.size(), offset);
    };
    Descriptor copy;
    decode({std::ssize(bytes), read}, [&]() -> auto& { return copy = Descriptor::holding(bytes); }, sink);
    return sink.count;
}

}  // namespace

std::vector<float> read_audio(const std::filesystem::path& path) {
    if (path == "-") return decode_audio(read_standard_input(), "standard input");
    if (std::error_code ignored; !is_regular_file(path, ignored))
        return decode_audio(read_file(path), path.string());
    const InputFile file(path);
    const auto read = [&](int64_t offset, std::span<char> part) {
        file.read(offset, std::as_writable_bytes(part));
    };
    std::vector<float> samples;
    const std::string name = path.string();
    Sink sink{name, &samples};
    decode({static_cast<int64_t>(file.size()), read}, [&]() -> auto& { return file.descriptor(); }, sink);
    return samples;
}

std::vector<float> decode_audio(std::string_view bytes, std::string_view name) {
    std::vector<float> samples;
    decode_bytes(bytes, {name, &samples});
    return samples;
}

int64_t count_audio_samples(std::string_view bytes, std::string_view name) {
    return decode_bytes(bytes, {name, nullptr});
}

}  // namespace taruca
