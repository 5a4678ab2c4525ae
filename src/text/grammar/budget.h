#pragma once

#include <cstdint>

#include "base/error.h"

namespace taruca::grammar {

// Its message is a phrase, for whoever catches it to say where.
class TooComplex : public Error {
public:
    TooComplex() : Error("is too large or too intricate to enforce") {}
};

// Bounds time and memory alike, so that enormous input fails quickly and at the same place on every machine.
// A unit is some nanoseconds, or a few bytes.
class Budget {
public:
    static constexpr int64_t whole = 24'000'000;  // for each mask; compiling a grammar gets a few

    explicit Budget(int64_t units = whole) : left_(units) {}

    void spend(int64_t units) {
        left_ -= units;
        if (left_ < 0) throw TooComplex();
    }
    int64_t left() const { return left_; }

private:
    int64_t left_;
};

}  // namespace taruca::grammar
