#pragma once

#include "text/chat/variables.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca::chat {

// How many tokens of `prompt`, which `turns` gave, the likeliest later prompts will share with it. Ascending,
// and short of the whole, so that the same prompt can resume from the last.
std::vector<int> find_boundaries(const Dialect& dialect, std::vector<Turn> turns,
                                 const RenderOptions& options, const Tokenizer& tokenizer,
                                 std::span<const MediaSlot> slots, std::span<const Token> prompt);

}  // namespace taruca::chat
