#include "media/ffmpeg.h"

#include <array>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "os/child_process.h"

namespace taruca {
namespace {

constexpr auto containers = std::to_array<Container>({
    {"ftyp", 4, "mov", "M4A or MP4"},
    {"\x1A\x45\xDF\xA3", 0, "matroska", "WebM or Matroska"},
    {"\xFF\xF1", 0, "aac", "AAC"},
    {"\xFF\xF9", 0, "aac", "AAC"},
    {"#!AMR", 0, "amr", "AMR"},
    {"\x30\x26\xB2\x75", 0, "asf", "WMA"},
});

}  // namespace

const Container* find_container(std::string_view head) {
    for (const Container& container : containers) {
        if (head.size() >= container.offset && head.substr(container.offset).starts_with(container.signature))
            return &container;
    }
    return nullptr;
}

// It is told the container, so no file can pass as a playlist and have it open other files or addresses.
void run_ffmpeg(const Descriptor& file, const Container& container, std::string_view name,
                const std::function<void(Descriptor stream)>& read) {
    // It must be able to seek, since an M4A file may keep its index at the end.
    // clang-format off
    const auto arguments = std::to_array<const char*>({
        "ffmpeg", "-nostdin", "-v", "error", "-xerror",
        "-protocol_whitelist", "file,fd", "-f", container.demuxer, "-i", ffmpeg_input_name(),
        "-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au", "-", nullptr});
    // clang-format on
    std::optional<ChildProcess> ffmpeg;
    try {
        ffmpeg.emplace(arguments, file);
    } catch (const Error& error) {
        if (error.kind != ErrorKind::unsupported) throw error.within(name);
        fail(error.kind,
             "{} is {}, which needs ffmpeg; install that, or give the sound as WAV, FLAC, MP3 or Ogg", name,
             container.name);
    }
    read(ffmpeg->take_output());
    const bool succeeded = ffmpeg->wait();
    const std::string said = repair_utf8(ffmpeg->messages(500));
    // It counts a Matroska file that is cut short as a success.
    if (succeeded && !contains(said, "ended prematurely")) return;
    if (contains(said, "matches no streams")) fail("{} has no sound track", name);
    fail("{} is damaged; ffmpeg says: {}", name, said.substr(0, said.find('\n')));
}

}  // namespace taruca
