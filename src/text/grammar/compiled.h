#pragma once

#include <mutex>

#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"

namespace taruca {

struct Grammar::Parts {
    std::shared_ptr<const TokenIndex> index;
    grammar::Expressions expressions;
    grammar::Expression root = grammar::nothing;
    grammar::SymbolSet reserved;
    std::vector<std::string> warnings;

    // Each reply borrows a matcher to itself, so masks take no lock, yet later replies find them ready.
    std::mutex mutex;
    std::vector<std::unique_ptr<grammar::Matcher>> idle;
};

}  // namespace taruca
