#pragma once

#include <span>
#include <string>

#include "text/grammar/expressions.h"

namespace taruca::grammar {

// A JSON number, exactly, as its digits on both sides of the point.
struct Decimal {
    explicit Decimal(const OrderedJson& number);
    explicit Decimal(double number);

    bool is_negative = false;
    std::string whole;     // without leading zeros, but for "0"
    std::string fraction;  // without trailing zeros
    double value = 0;

    std::string text() const;
    bool operator==(const Decimal&) const = default;
};

int compare(const Decimal& left, const Decimal& right);  // -1, 0 or 1

struct NumberRule {
    enum class Test { at_least, above, at_most, below, differs, multiple, not_multiple };
    Test test;
    Decimal operand;

    bool admits(const Decimal& number) const;
};

// Whether multiples of `step` can be told by an automaton of a fair size.
bool is_usable_step(const Decimal& step);

// JSON numbers that pass `rules`, read as decimals or as doubles. Their digits are bounded.
Expression numbers(Expressions& expressions, bool integers, bool fractions,
                   std::span<const NumberRule> rules);

}  // namespace taruca::grammar
