#pragma once

#include <memory>

#include "text/chat/reply_parser.h"
#include "text/constraint.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca::chat {

// Makes a model close its reasoning after `budget` tokens of it. `grammar` may be null.
std::unique_ptr<Constraint> limit_reasoning(std::unique_ptr<Constraint> grammar, const ReplyShape& shape,
                                            int budget, const Tokenizer& tokenizer);

}  // namespace taruca::chat
