#include "text/grammar/character_classes.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace taruca::grammar {
namespace {

using Ranges = std::vector<SymbolSet::Range>;

struct Span {
    SymbolSet::Range range;
    std::string_view category;
};

const std::vector<Span>& category_spans() {
    static const std::vector<Span> spans = [] {
        std::vector<Span> all;
        int previous = -1;
        for (Symbol code = 0; code <= last_character; ++code) {
            const int category = utf8proc_category(code);
            if (category != previous) all.push_back({{code, code}, utf8proc_category_string(code)});
            all.back().range.last = code;
            previous = category;
        }
        return all;
    }();
    return spans;
}

SymbolSet categories(std::string_view prefix) {
    Ranges ranges;
    for (const Span& span : category_spans()) {
        if (span.category.starts_with(prefix)) ranges.push_back(span.range);
    }
    return SymbolSet(std::move(ranges));
}

}  // namespace

CharacterClass shorthand_class(char letter, bool may_be_negated) {
    if (letter == 's') {
        const SymbolSet common = SymbolSet(Ranges{{'\t', '\r'}, {' ', ' '}, {0xA0, 0xA0}, {0x1680, 0x1680}}) |
                                 SymbolSet(Ranges{{0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}}) |
                                 SymbolSet(0x205F) | SymbolSet(0x3000);
        return {common | SymbolSet(0xFEFF), common | SymbolSet(0x1C, 0x1F) | SymbolSet(0x85)};
    }
    const SymbolSet ascii = letter == 'd' ? SymbolSet('0', '9')
                                          : SymbolSet(Ranges{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
    if (!may_be_negated) return CharacterClass(ascii);
    return {ascii, ascii | (letter == 'd' ? categories("Nd") : categories("L") | categories("N"))};
}

std::optional<SymbolSet> unicode_category(std::string_view name) {
    constexpr auto long_names =
        std::to_array<std::pair<std::string_view, std::string_view>>({{"Letter", "L"},
                                                                      {"Lowercase_Letter", "Ll"},
                                                                      {"Uppercase_Letter", "Lu"},
                                                                      {"Mark", "M"},
                                                                      {"Number", "N"},
                                                                      {"Decimal_Number", "Nd"},
                                                                      {"digit", "Nd"},
                                                                      {"Punctuation", "P"},
                                                                      {"Symbol", "S"},
                                                                      {"Separator", "Z"},
                                                                      {"Control", "Cc"}});
    for (const auto& [long_name, short_name] : long_names) {
        if (name == long_name) name = short_name;
    }
    if (name == "ASCII") return SymbolSet(0, 127);
    SymbolSet set = categories(name);
    if (name.empty() || set.empty()) return std::nullopt;
    return set;
}

SymbolSet with_both_cases(const SymbolSet& set) {
    constexpr Symbol last_cased = 0x52F;  // Latin, Greek and Cyrillic
    Ranges ranges = set.ranges();
    for (const auto [first, last] : set.ranges()) {
        for (Symbol code = first; code <= std::min(last, last_cased); ++code) {
            // Only letters that map back: the dotless i is no case of I.
            const Symbol upper = utf8proc_toupper(code), lower = utf8proc_tolower(code);
            if (upper != code && utf8proc_tolower(upper) == code) ranges.push_back({upper, upper});
            if (lower != code && utf8proc_toupper(lower) == code) ranges.push_back({lower, lower});
        }
    }
    return SymbolSet(std::move(ranges));
}

}  // namespace taruca::grammar
