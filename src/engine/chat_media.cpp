#include "engine/chat_media.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "media/image.h"
#include "text/tokenizer/unicode.h"

namespace taruca {
namespace {

// A header of a few bytes can claim thousands of rows, each of which takes memory to describe.
constexpr int64_t max_media_rows = 1 << 22;

// Measuring one takes two runs of ffmpeg.
void limit_videos(const ChatRequest& conversation) {
    constexpr int max_videos = 16;
    int64_t videos = 0;
    for (const ChatMessage& message : conversation.messages)
        videos += std::ranges::count(message.attachments, Modality::video, &Attachment::modality);
    if (videos > max_videos)
        fail(ErrorKind::too_long, "the prompt is too long: it has {} videos, but the limit is {}", videos,
             max_videos);
}

const char* plural_of(Modality modality) {
    return modality == Modality::image ? "images" : name_of(modality);
}

MediaFile file_of(const Attachment& attachment) {
    return {attachment.modality, *attachment.bytes, attachment.name};
}

EmbeddingSpan part_of(const EmbeddingSpan& whole, const MediaPlace& place) {
    EmbeddingSpan part{place.start, whole.width, whole.values, whole.bidirectional};
    part.first_row = place.first_row;
    part.rows = place.rows;
    if (!whole.coordinates.empty()) {
        const auto first = whole.coordinates.begin() + place.first_row;
        part.coordinates.assign(first, first + place.rows);
    }
    return part;
}

std::string numbered(std::string text, int number) {
    constexpr std::string_view field = "{n}";
    const size_t place = text.find(field);
    return place == std::string::npos ? text : text.replace(place, field.size(), std::to_string(number));
}

// On a line of its own.
void append_note(std::string& text, const Attachment& attachment, bool is_readable) {
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    text += fmt::format("[Content of type '{}' is left out: {}.]", name_of(attachment.modality),
                        is_readable ? "the file cannot be read" : "you cannot read it");
}

void trim_around_attachments(ChatMessage& message) {
    const std::string whole = std::exchange(message.content, {});
    const std::string_view text = whole;
    size_t done = 0;
    for (Attachment& attachment : message.attachments) {
        message.content += trim_white_space(text.substr(done, attachment.offset - done));
        done = std::exchange(attachment.offset, message.content.size());
    }
    message.content += trim_white_space(text.substr(done));
}

}  // namespace

ChatMedia::ChatMedia(ChatRequest& conversation, MediaReader* reader, std::string cache_salt)
    : reader_(reader), cache_salt_(std::move(cache_salt)) {
    if (reader != nullptr && reader->reads(Modality::video)) limit_videos(conversation);
    // A recording may fail only after hours of it are decoded, so a few such end the attempts.
    constexpr int max_bad_sounds = 4;
    int bad_sounds = 0;
    for (ChatMessage& message : conversation.messages) {
        if (message.attachments.empty()) continue;
        const std::string text = std::exchange(message.content, {});
        size_t done = 0;
        for (Attachment& attachment : std::exchange(message.attachments, {})) {
            message.content.append(text, done, attachment.offset - done);
            done = std::exchange(attachment.offset, message.content.size());
            const bool is_sound = attachment.modality != Modality::image;
            try {
                if (is_sound && bad_sounds >= max_bad_sounds)
                    fail("{} follows too many recordings that cannot be read", attachment.name);
                add(attachment);
                message.attachments.push_back(std::move(attachment));
            } catch (const Error&) {
                if (message.role != Role::tool) throw;
                bad_sounds += is_sound ? 1 : 0;
                append_note(message.content, attachment,
                            reader != nullptr && reader->reads(attachment.modality));
                if (done < text.size()) message.content += '\n';
            }
            if (rows_ > max_media_rows)
                fail(ErrorKind::too_long, "the prompt is too long: its images and audio take over {} tokens",
                     max_media_rows);
        }
        message.content.append(text, done);
        if (trims_text_ && !message.attachments.empty()) trim_around_attachments(message);
    }
}

void ChatMedia::add(const Attachment& attachment) {
    const Modality modality = attachment.modality;
    if (reader_ == nullptr) {
        fail(
            "{} cannot be used, since this model reads only text; for {}, use a model that has a projector, "
            "and "
            "keep a GGUF file's mmproj beside it or give that with --mmproj",
            attachment.name, plural_of(modality));
    }
    if (!reader_->reads(modality))
        fail("{} cannot be used, since this model's projector is not for {}", attachment.name,
             plural_of(modality));
    MediaLayout layout = reader_->lay_out(file_of(attachment), cache_salt_);
    const int number = ++counts_[modality];
    rows_ += layout.rows;
    trims_text_ |= layout.trims_text;
    slots_.push_back({layout.rows, numbered(layout.before, number), numbered(layout.after, number),
                      layout.filler, std::move(layout.breaks), layout.drops_space});
    media_.push_back({attachment,
                      {.start = 0,
                       .width = reader_->width(modality),
                       .bidirectional = layout.bidirectional,
                       .coordinates = std::move(layout.coordinates)}});
}

bool ChatMedia::recall() {
    bool has_all = true;
    for (Medium& medium : media_) {
        if (!medium.span.values)
            medium.span.values = reader_->recall(file_of(medium.attachment), cache_salt_);
        has_all = has_all && medium.span.values;
    }
    return has_all;
}

void ChatMedia::check(const MediaWatcher& watcher) {
    for (Medium& medium : media_) {
        if (medium.span.values || medium.attachment.modality != Modality::image || !watcher.wants()) continue;
        if (!std::exchange(medium.is_checked, true))
            decode_image(*medium.attachment.bytes, medium.attachment.name);
    }
}

std::vector<EmbeddingSpan> ChatMedia::encode(std::span<const MediaPlace> places,
                                             const MediaWatcher& watcher) {
    recall();  // before new files can push the older ones out of the cache
    check(watcher);
    std::vector<EmbeddingSpan> spans;
    for (const MediaPlace& place : places) {
        Medium& medium = media_[place.slot];
        if (!medium.span.values)
            medium.span.values = reader_->encode(file_of(medium.attachment), cache_salt_, watcher);
        if (!medium.span.values) return {};
        assert(medium.span.end() == slots_[place.slot].rows);
        spans.push_back(part_of(medium.span, place));
    }
    return spans;
}

}  // namespace taruca
