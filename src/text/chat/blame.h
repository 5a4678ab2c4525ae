#pragma once

#include "text/chat/chat_request.h"

namespace taruca::chat {

// Runs `work`. An Error that names no field yet is thrown again with this one.
template <class Work>
auto blaming(const std::string& field, const Work& work) {
    try {
        return work();
    } catch (const ChatRequestError&) {
        throw;
    } catch (const Error& error) {
        throw ChatRequestError(field, error.what());
    }
}

}  // namespace taruca::chat
