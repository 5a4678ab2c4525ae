#pragma once

#include <functional>
#include <vector>

#include "runtime/model.h"
#include "text/tokenizer/tokenizer.h"

namespace taruca {

// At least `count` tokens of texts that the model writes, each as long as its context: chats if it has a
// template, and documents of many kinds. They do not depend on how many the model has room for at once.
// `progress` is told how many tokens are done.
std::vector<Token> write_own_text(Model& model, const Settings& settings, const Tokenizer& tokenizer,
                                  int64_t count, const std::function<void(int64_t)>& progress);

}  // namespace taruca
