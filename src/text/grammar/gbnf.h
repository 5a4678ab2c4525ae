#pragma once

#include "text/grammar/expressions.h"

namespace taruca::grammar {

// llama.cpp's grammar format. Gives the rule "root", and adds the tokens that the source names to
// `named_tokens`.
Expression read_gbnf(Expressions& expressions, std::string_view source, const TokenIndex& index,
                     SymbolSet& named_tokens);

}  // namespace taruca::grammar
