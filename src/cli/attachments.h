#pragma once

#include <string>
#include <vector>

#include "flags/command_line.h"
#include "text/chat/chat_request.h"

namespace taruca {

Attachment read_attachment_file(Modality modality, const std::string& path);

// --image, --audio and --video, in that order. All go before a message's text.
void add_attachment_options(CommandLine& line, std::vector<Attachment>& attachments);

}  // namespace taruca
