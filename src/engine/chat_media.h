#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/request.h"
#include "runtime/media_reader.h"
#include "text/chat/chat_request.h"

namespace taruca {

// A conversation's images, sounds and videos, on their way into a request. Measuring comes first and is
// cheap, so a prompt that is too long is refused before anything is encoded:
//
//     ChatMedia media(conversation, reader);
//     PreparedChat chat = format.prepare(conversation, media.slots());
//     request.embeddings = media.encode(chat.media);
class ChatMedia {
public:
    // `reader` is null for a model that reads only text, and must outlive this. A file that cannot be read
    // throws, except in a tool's result: a client could not take that back, so it becomes a note to the
    // model.
    ChatMedia(ChatRequest& conversation, MediaReader* reader, std::string cache_salt = {});

    std::span<const MediaSlot> slots() const { return slots_; }

    // Takes the rows that the reader remembers, and returns whether that is all of them.
    bool recall();

    // Throws if an image that is still to be encoded is damaged past its header.
    void check(const MediaWatcher& watcher = {});

    // Checks first. Gives up and returns nothing once it is not wanted.
    std::vector<EmbeddingSpan> encode(std::span<const MediaPlace> places, const MediaWatcher& watcher = {});

private:
    struct Medium {
        Attachment attachment;
        EmbeddingSpan span;  // of all its rows; at first with no values
        bool is_checked = false;
    };

    void add(const Attachment& attachment);

    MediaReader* reader_;
    std::string cache_salt_;
    std::vector<Medium> media_;
    std::vector<MediaSlot> slots_;  // one for each
    std::map<Modality, int> counts_;
    int64_t rows_ = 0;
    bool trims_text_ = false;
};

}  // namespace taruca
