#include "text/chat/reply.h"

namespace taruca {

void append_deltas(ChatMessage& reply, std::span<const ReplyDelta> deltas) {
    for (const ReplyDelta& delta : deltas) {
        switch (delta.kind) {
            case ReplyDelta::Kind::reasoning:
                reply.reasoning += delta.text;
                break;
            case ReplyDelta::Kind::content:
                reply.content += delta.text;
                break;
            case ReplyDelta::Kind::call:
                reply.calls.push_back({.name = delta.text, .free_text = delta.free_text});
                break;
            case ReplyDelta::Kind::arguments:
                reply.calls.back().arguments += delta.text;
                break;
        }
    }
}

}  // namespace taruca
