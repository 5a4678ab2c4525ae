#include "cli/attachments.h"

#include "os/file.h"

namespace taruca {

Attachment read_attachment_file(Modality modality, const std::string& path) {
    return {modality, std::make_shared<const std::string>(read_file(path)), path};
}

void add_attachment_options(CommandLine& line, std::vector<Attachment>& attachments) {
    const auto attach = [&](Modality modality) {
        return [&attachments, modality](const FlagValue& value) {
            attachments.push_back(read_attachment_file(modality, value.text));
        };
    };
    line.add("--image", Arity::many, "An image file for the model to see; repeatable",
             attach(Modality::image));
    line.add("--audio", Arity::many, "An audio file for the model to hear; repeatable",
             attach(Modality::audio));
    line.add("--video", Arity::many, "A video file for the model to watch; repeatable",
             attach(Modality::video));
}

}  // namespace taruca
