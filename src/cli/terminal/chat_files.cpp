#include "cli/terminal/chat_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <random>

#include "base/base64.h"
#include "base/json.h"
#include "os/file.h"
#include "os/private_files.h"
#include "os/system.h"

namespace taruca {
namespace chat_files {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view format_name = "taruca-chat";
constexpr int format_version = 1;

constexpr size_t max_history_messages = 1000;
constexpr size_t max_history_bytes = 1 << 20;
constexpr size_t max_history_message_bytes = 64 << 10;

// Empty if the user has no home.
fs::path own_folder() {
    const fs::path data(environment_variable("XDG_DATA_HOME"));
    if (data.is_absolute()) return data / "taruca";
    return home_folder().empty() ? fs::path() : home_folder() / ".local" / "share" / "taruca";
}

fs::path own_path(const char* name) {
    if (own_folder().empty()) fail("there is no home folder to keep the {} in; set XDG_DATA_HOME", name);
    return own_folder() / name;
}

void write_text(const fs::path& path, std::string_view text) {
    write_privately(path, {std::as_bytes(std::span(text))});
}

// It is on the disk before it takes the name, so a power cut leaves the old file or the new one.
FileStamp write_durably(const fs::path& path, std::string_view text) {
    const fs::path partial = fmt::format("{}.{:x}.partial", path.string(), std::random_device()());
    write_text(partial, text);
    std::error_code error;
    try {
        Descriptor::appending(partial).flush_to_disk(path);
        const FileStamp stamp = stamp_of(partial);
        fs::rename(partial, path, error);
        if (error) fail("cannot write {}: {}", path.string(), error.message());
        return stamp;
    } catch (const Error&) {
        fs::remove(partial, error);
        throw;
    }
}

std::string text_of(const OrderedJson& json, int indent = -1) {
    return json.dump(indent, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

OrderedJson message_json(const ChatMessage& message) {
    OrderedJson json = {{"role", message.role == Role::user ? "user" : "assistant"},
                        {"content", message.content}};
    if (!message.reasoning.empty()) json["reasoning"] = message.reasoning;
    for (const Attachment& attachment : message.attachments) {
        json["attachments"].push_back({{"kind", name_of(attachment.modality)},
                                       {"name", attachment.name},
                                       {"data", encode_base64(*attachment.bytes)}});
    }
    return json;
}

ChatMessage read_message(const OrderedJson& json, size_t index) {
    const char* role = index % 2 == 0 ? "user" : "assistant";
    if (json.at("role") != role) fail("message {} must be the {}'s", index + 1, role);
    ChatMessage message{index % 2 == 0 ? Role::user : Role::assistant};
    message.content = json.at("content").get<std::string>();
    message.reasoning = json.value("reasoning", "");
    for (const OrderedJson& attachment : json.value("attachments", OrderedJson::array())) {
        constexpr std::array kinds{Modality::image, Modality::audio, Modality::video};
        const auto kind =
            std::ranges::find_if(kinds, [&](Modality one) { return attachment.at("kind") == name_of(one); });
        std::optional<std::string> bytes = decode_base64(attachment.at("data").get<std::string>());
        if (!bytes || kind == kinds.end() || message.role != Role::user)
            fail("message {} has a damaged attachment", index + 1);
        const std::string name = attachment.at("name");
        message.attachments.push_back({*kind, std::make_shared<const std::string>(std::move(*bytes)), name});
    }
    return message;
}

SavedChat read_chat(const OrderedJson& json) {
    if (json.at("format").get<std::string>() != format_name) fail("it is not a saved chat");
    if (json.at("version") != format_version)
        fail("its version is {:.20}, but this Taruca reads {}", json.at("version").dump(), format_version);
    SavedChat chat;
    chat.model = json.at("model").get<std::string>();
    if (json.contains("system")) chat.system = json.at("system").get<std::string>();
    chat.parameters = json.at("parameters").get<Parameters>();
    ReplyOptions trial;
    apply_parameters(chat.parameters, trial);
    for (const OrderedJson& message : json.at("messages"))
        chat.messages.push_back(read_message(message, chat.messages.size()));
    if (chat.messages.size() % 2 != 0) fail("its last message has no reply");
    return chat;
}

}  // namespace
}  // namespace chat_files

FileStamp stamp_of(const std::filesystem::path& path) {
    const InputFile file(path);
    return {file.written_at(), file.size()};
}

std::filesystem::path saved_chat_path(const std::string& name) {
    std::filesystem::path path(name);
    if (path.has_parent_path() || name.ends_with(".json")) return path;
    return chat_files::own_path("chats") / (name + ".json");
}

bool holds_saved_chat(const std::filesystem::path& path) {
    std::error_code error;
    return std::filesystem::is_regular_file(path, error) &&
           contains(InputFile(path).part(0, 256), fmt::format("\"{}\"", chat_files::format_name));
}

std::vector<std::string> saved_chat_names() {
    std::vector<std::string> names;
    if (chat_files::own_folder().empty()) return names;
    std::error_code absent;
    for (const std::filesystem::path& path :
         std::filesystem::directory_iterator(chat_files::own_path("chats"), absent)) {
        if (path.extension() == ".json") names.push_back(path.stem().string());
    }
    std::ranges::sort(names);
    return names;
}

SavedChat read_saved_chat(const std::filesystem::path& path) {
    const FileStamp stamp = stamp_of(path);  // first, so that a write in between counts as a change
    const OrderedJson json = parse_ordered_json(read_text_file(path), path.string());
    try {
        SavedChat chat = chat_files::read_chat(json);
        chat.stamp = stamp;
        return chat;
    } catch (const OrderedJson::exception& error) {
        fail("{} is damaged: {}", path.string(), error.what());
    } catch (const Error& error) {
        fail("cannot load {}: {}", path.string(), error.what());
    }
}

FileStamp write_saved_chat(const SavedChat& chat, const std::filesystem::path& path) {
    using namespace chat_files;
    OrderedJson json = {{"format", format_name}, {"version", format_version}, {"model", chat.model}};
    if (chat.system) json["system"] = *chat.system;
    json["parameters"] = chat.parameters;
    json["messages"] = OrderedJson::array();
    for (const ChatMessage& message : chat.messages) json["messages"].push_back(message_json(message));
    if (path.parent_path() == own_folder() / "chats") {
        make_private_folder(own_folder());
        make_private_folder(path.parent_path());
    }
    return write_durably(path, text_of(json, 1));
}

std::filesystem::path history_path() {
    return chat_files::own_path("history");
}

std::vector<std::string> read_history() {
    const std::filesystem::path path = history_path();
    const std::string text = present(path) ? read_file(path) : "";
    std::vector<std::string> messages;
    for (const std::string_view line : split(text, "\n")) {
        const Json json = line.starts_with('"') ? Json::parse(line, nullptr, false) : Json();
        if (json.is_string()) messages.push_back(json.get<std::string>());
    }
    return messages;
}

// It is read again each time, since several chats may be open.
void add_to_history(const std::string& message) {
    using namespace chat_files;
    if (message.size() > max_history_message_bytes) return;
    std::vector<std::string> messages = read_history();
    if (!messages.empty() && messages.back() == message) return;
    messages.push_back(message);
    size_t first = messages.size();
    for (size_t bytes = 0; first > 0 && messages.size() - first < max_history_messages; --first) {
        bytes += messages[first - 1].size();
        if (bytes > max_history_bytes) break;
    }
    std::string text;
    for (const std::string& kept : std::span(messages).subspan(first)) text += text_of(kept);
    make_private_folder(own_folder());
    write_text(history_path(), text);
}

}  // namespace taruca
