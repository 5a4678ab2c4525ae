#pragma once

#include "llm/llm.h"

namespace taruca {

// If a chat leaves its reply too little of the context, drops its oldest turns, and returns true. System
// messages stay, and so do the user's message and the last step of the last turn, even if they are too long.
bool drop_oldest_turns(ChatRequest& chat, const Llm& llm, const Request& options);

}  // namespace taruca
