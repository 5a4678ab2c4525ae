#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace taruca {

// A page holds this many consecutive positions of one sequence, for every cache of the plan.
constexpr int page_positions = 32;
using Page = int32_t;

struct Row {
    Token token;
    int sequence;      // index into Batch::page_tables
    int index;         // where its keys and values go in the sequence
    int position;      // for RoPE
    int last_visible;  // the last index that it attends to; written by this batch or an earlier one
    bool wants_logits;
};

// A row of plain text, which sees itself and all before it.
constexpr Row text_row(Token token, int sequence, int index, bool wants_logits) {
    return {token, sequence, index, index, index, wants_logits};
}

// The rows of one step: prompt chunks and single tokens, from any number of sequences.
// A sequence's rows are adjacent and in order.
struct Batch {
    std::vector<Row> rows;
    std::vector<std::span<const Page>> page_tables;  // index i lies in page table[i / page_positions]

    Page page_of(const Row& row, int index) const {
        return page_tables[row.sequence][index / page_positions];
    }
};

}  // namespace taruca
