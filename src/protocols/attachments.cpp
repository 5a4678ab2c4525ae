#include "protocols/attachments.h"

#include <utility>

#include "base/base64.h"
#include "llm/llm.h"

namespace taruca {
namespace {

constexpr std::string_view only_inline =
    "this server fetches and stores no files; send the file itself, as base64 or as a data: URL";

// Plain base64, or a data: URL that holds it. The file says what it is, so the URL's type is of no interest.
std::string read_data(const Field& data) {
    std::string_view text = data.text();
    if (text.starts_with("data:")) {
        const size_t comma = text.find(',');
        if (comma == std::string_view::npos || !text.substr(0, comma).ends_with(";base64"))
            data.refuse("a data: URL must have the form data:TYPE;base64,DATA");
        text.remove_prefix(comma + 1);
    } else if (text.find(':') != std::string_view::npos) {
        data.refuse(only_inline);
    }
    // Many encoders break their lines.
    std::string digits(text);
    std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r' || letter == ' '; });
    std::optional<std::string> bytes = decode_base64(digits);
    if (!bytes) data.refuse("it is not base64; send the file itself, as base64 or as a data: URL");
    return std::move(*bytes);
}

// Chat completions wrap a URL in an object, and the Responses API does not.
Field url_of(const Field& field) {
    return field.is_object() ? field["url"] : field;
}

}  // namespace

std::optional<Attachment> read_attachment(const Field& part) {
    const auto from = [&](Modality modality, const Field& data) {
        return Attachment{modality, std::make_shared<const std::string>(read_data(data)),
                          fmt::format("'{}'", part.path())};
    };
    const std::string type = part.is_object() ? part["type"].text("") : "";
    if (type == "image_url" || type == "input_image") {
        if (part["file_id"] && !part["image_url"]) part["file_id"].refuse(only_inline);
        return from(Modality::image, url_of(part["image_url"]));
    }
    if (type == "image") {
        const Field source = part["source"].object();
        if (source["type"].text("base64") == "file") source.refuse(only_inline);
        return from(Modality::image, source.first_of({"data", "url"}));
    }
    if (type == "input_audio" && !part["audio_url"])
        return from(Modality::audio, part["input_audio"].object().first_of({"data", "url"}));
    if (type == "audio_url" || type == "input_audio")  // vLLM's and Codex's
        return from(Modality::audio, url_of(part["audio_url"]));
    if (type == "video_url") return from(Modality::video, url_of(part["video_url"]));
    return std::nullopt;
}

std::optional<std::string> read_document(const Field& part, DocumentReader& documents) {
    const std::string type = part["type"].text("");
    if (type != "document" && type != "file" && type != "input_file") return std::nullopt;
    const Field file = (type == "document" ? part["source"] : type == "file" ? part["file"] : part).object();
    const Field data = file.first_of({type == "document" ? "data" : "file_data", "url", "file_url"});
    if (!data && file["file_id"]) file["file_id"].refuse(only_inline);
    return documents.text_of(read_data(data), part["title"].text(file["filename"].text("")));
}

void leave_out_unread(ChatMessage& message, const Llm& model) {
    if (message.attachments.empty()) return;
    const std::string text = std::exchange(message.content, {});
    size_t done = 0;
    for (Attachment& attachment : std::exchange(message.attachments, {})) {
        message.content.append(text, done, attachment.offset - done);
        done = std::exchange(attachment.offset, message.content.size());
        if (model.reads(attachment.modality)) {
            message.attachments.push_back(std::move(attachment));
            continue;
        }
        if (!message.content.empty() && !message.content.ends_with('\n')) message.content += '\n';
        message.content += fmt::format("[Content of type '{}' is left out: you cannot read it.]{}",
                                       name_of(attachment.modality), done < text.size() ? "\n" : "");
    }
    message.content.append(text, done);
    message.reasoning_offset = 0;
}

}  // namespace taruca
