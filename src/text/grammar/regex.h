#pragma once

#include "text/grammar/automaton.h"

// Regular expressions, in the dialect of JSON Schema. docs/grammars.md lists what is supported.
namespace taruca::grammar {

// The texts that `pattern` matches whole.
Expression read_regex(Expressions& expressions, std::string_view pattern);

// The texts in which it matches somewhere. One pattern may take only a share of `budget`, so that a caller
// can go on without it.
Automaton search_automaton(std::string_view pattern, Budget& budget);

}  // namespace taruca::grammar
