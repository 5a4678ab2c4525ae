#pragma once

#include <optional>
#include <string_view>

#include "text/grammar/symbols.h"

namespace taruca::grammar {

// A class of characters as two dialects read it: in JavaScript \d and \w are ASCII, and in Python they are
// not. Output must pass either's validator.
struct CharacterClass {
    SymbolSet javascript, python;

    CharacterClass() = default;
    explicit CharacterClass(const SymbolSet& both) : javascript(both), python(both) {}
    CharacterClass(SymbolSet first, SymbolSet second)
        : javascript(std::move(first)), python(std::move(second)) {}

    CharacterClass operator|(const CharacterClass& other) const {
        return {javascript | other.javascript, python | other.python};
    }
    CharacterClass negated() const {
        return {SymbolSet::characters() - javascript, SymbolSet::characters() - python};
    }
    size_t size() const { return javascript.ranges().size() + python.ranges().size(); }
};

// For `letter` d, s or w. Python's extra characters matter only beside a negation, and are slow to list.
CharacterClass shorthand_class(char letter, bool may_be_negated);

// A general category such as "L", "Lu" or "Letter".
std::optional<SymbolSet> unicode_category(std::string_view name);

SymbolSet with_both_cases(const SymbolSet& set);

}  // namespace taruca::grammar
