#include "media/ffmpeg.h"

#include <array>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "media/image.h"

namespace taruca {
namespace {

constexpr auto containers = std::to_array<Container>({
    {"ftyp", 4, "mov", "M4A or MP4"},
    {"\x1A\x45\xDF\xA3", 0, "matroska", "WebM or Matroska"},
    {"AVI ", 8, "avi", "AVI"},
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
std::optional<std::string> run_ffmpeg(const Descriptor& file, const FfmpegJob& job,
                                      const std::function<void(ChildProcess& ffmpeg)>& read) {
    // It must be able to seek, since an MP4 file may keep its index at the end.
    const std::string pixels = std::to_string(max_image_pixels);
    // clang-format off
    std::vector<const char*> arguments{
        "ffmpeg", "-nostdin", "-v", "error", "-xerror", "-max_pixels", pixels.c_str(),
        "-protocol_whitelist", "file,fd", "-f", job.demuxer};
    // clang-format on
    if (!job.turns_upright) arguments.push_back("-noautorotate");
    arguments.insert(arguments.end(), job.input.begin(), job.input.end());
    arguments.insert(arguments.end(), {"-i", ffmpeg_input_name(), "-map_metadata", "-1"});
    arguments.insert(arguments.end(), job.output.begin(), job.output.end());
    arguments.insert(arguments.end(), {"-", nullptr});
    std::optional<ChildProcess> ffmpeg;
    try {
        ffmpeg.emplace(arguments, file, job.limits);
    } catch (const Error& error) {
        if (error.kind != ErrorKind::unsupported) throw;
        fail(error.kind, "{}", job.if_absent);
    }
    read(*ffmpeg);
    const bool succeeded = ffmpeg->wait();
    const std::string said = repair_utf8(ffmpeg->messages(500));
    // It counts a Matroska file that is cut short as a success.
    if (succeeded && !contains(said, "ended prematurely")) return std::nullopt;
    for (const std::string_view line : split(said, "\r\n")) {
        if (!contains(line, "ulimit")) return std::string(line);  // macOS may refuse a limit on memory
    }
    return "nothing, and may have run out of time or memory";
}

void extract_sound(const Descriptor& file, const Container& container, std::string_view name,
                   const std::function<void(Descriptor stream)>& read) {
    const FfmpegJob job{
        container.demuxer,
        {"-map", "0:a:0", "-c:a", "pcm_f32be", "-f", "au"},
        fmt::format("{} is {}, which needs ffmpeg; install that, or give the sound as WAV, FLAC, MP3 or Ogg",
                    name, container.name)};
    const auto complaint = run_ffmpeg(file, job, [&](ChildProcess& ffmpeg) { read(ffmpeg.take_output()); });
    if (!complaint) return;
    if (contains(*complaint, "matches no streams")) fail("{} has no sound track", name);
    fail("{} is damaged; ffmpeg says: {}", name, *complaint);
}

}  // namespace taruca
