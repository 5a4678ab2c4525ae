#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/parameters.h"

// What the chat keeps on disk, which only its owner may read. docs/internals/compatibility.md has the
// formats.
namespace taruca {

// Tells whether a file has been written since.
struct FileStamp {
    int64_t written_at = 0;
    uint64_t size = 0;

    bool operator==(const FileStamp&) const = default;
};

FileStamp stamp_of(const std::filesystem::path& path);

struct SavedChat {
    std::string model;
    std::optional<std::string> system;
    Parameters parameters;
    std::vector<ChatMessage> messages;  // the user's and the assistant's, in turn
    FileStamp stamp;                    // of its file, when it was last read or written
};

// A name with a folder or ending in .json is a path. Any other is of a file in the user's own folder.
std::filesystem::path saved_chat_path(const std::string& name);

bool holds_saved_chat(const std::filesystem::path& path);  // even a damaged one
std::vector<std::string> saved_chat_names();

SavedChat read_saved_chat(const std::filesystem::path& path);
FileStamp write_saved_chat(const SavedChat& chat, const std::filesystem::path& path);

std::filesystem::path history_path();

// What was typed in earlier chats, oldest first.
std::vector<std::string> read_history();
void add_to_history(const std::string& message);

}  // namespace taruca
