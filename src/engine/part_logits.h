#pragma once

#include <optional>
#include <span>

#include "plan/draw.h"

namespace taruca {

// Walks one part's rows of a step's logits, which are in main memory or else kept on the device.
struct PartLogits {
    std::span<const float> all;  // [rows][vocabulary]
    KeptResult* kept;
    int vocabulary;
    int row;
    std::optional<Token> drawn;  // for this row, along with other parts' rows

    std::span<const float> values() const {
        return kept != nullptr ? kept->fetch(row)
                               : all.subspan(static_cast<size_t>(row) * vocabulary, vocabulary);
    }

    void next() {
        ++row;
        drawn.reset();
    }
};

}  // namespace taruca
