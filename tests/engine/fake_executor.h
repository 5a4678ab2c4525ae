#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <set>
#include <vector>

#include "plan/backend.h"

namespace taruca::testing {

// A model in miniature. Like real keys and values, what it stores at a position depends on every earlier
// position, read through the page table. So a wrong, stale or overwritten page changes the logits.
class FakeExecutor : public Executor {
public:
    FakeExecutor(const Capacity& capacity, int vocabulary_size)
        : capacity_(capacity), vocabulary_size_(vocabulary_size), pages_(capacity.pages) {}

    // What run() must give for `tokens`, worked out with no pages.
    std::vector<float> expected_logits(std::span<const Token> tokens) const {
        uint64_t seen = 0;
        for (const Token token : tokens) seen = mix(seen, mix(seen, token));
        return logits_from(seen);
    }

    std::span<const float> run(const Batch& batch) override {
        check_shape(batch);
        logits_.clear();
        uint64_t seen = 0;
        for (int sequence = -1; const Row& row : batch.rows) {
            if (row.sequence != sequence) {
                sequence = row.sequence;
                seen = 0;
                for (int index = 0; index < row.index; ++index) seen = mix(seen, slot(batch, row, index));
            }
            slot(batch, row, row.index) = mix(seen, row.token);
            seen = mix(seen, slot(batch, row, row.index));
            if (!row.wants_logits) continue;
            std::vector<float> logits = logits_from(seen);
            if (tamper) tamper(row, logits);
            logits_.insert(logits_.end(), logits.begin(), logits.end());
        }
        rows_run += static_cast<int>(batch.rows.size());
        return logits_;
    }

    void copy_page(Page from, Page to) override {
        pages_.at(to) = pages_.at(from);
        ++copies;
    }

    std::span<const double> operation_seconds() const override { return {}; }

    std::function<void(const Row&, std::span<float>)> tamper;
    int rows_run = 0;
    int copies = 0;
    std::set<Page> written;

private:
    static uint64_t mix(uint64_t state, uint64_t value) {
        state = (state * 31 + value + 1) * 0x9E3779B97F4A7C15U;
        return state ^ (state >> 29);
    }

    std::vector<float> logits_from(uint64_t seen) const {
        std::vector<float> logits(vocabulary_size_);
        for (int token = 0; token < vocabulary_size_; ++token) {
            logits[token] = static_cast<float>(mix(seen, token) >> 48) / 16384;
        }
        return logits;
    }

    uint64_t& slot(const Batch& batch, const Row& row, int index) {
        return pages_.at(batch.page_of(row, index))[index % page_positions];
    }

    void check_shape(const Batch& batch) {
        ASSERT_FALSE(batch.rows.empty());
        ASSERT_LE(batch.rows.size(), capacity_.rows);
        ASSERT_LE(std::ranges::count_if(batch.rows, &Row::wants_logits), capacity_.output_rows);
        std::vector<int> holders(capacity_.pages);
        for (const std::span<const Page> table : batch.page_tables) {
            for (const Page page : table) ++holders.at(page);
        }
        for (const Row* previous = nullptr; const Row& row : batch.rows) {
            if (previous != nullptr && row.sequence == previous->sequence) {
                ASSERT_EQ(row.index, previous->index + 1);
            } else {
                ASSERT_EQ(row.sequence, previous == nullptr ? 0 : previous->sequence + 1);
            }
            ASSERT_LT(row.index / page_positions, batch.page_tables.at(row.sequence).size());
            ASSERT_EQ(holders[batch.page_of(row, row.index)], 1) << "a write to a shared page";
            written.insert(batch.page_of(row, row.index));
            previous = &row;
        }
    }

    Capacity capacity_;
    int vocabulary_size_;
    std::vector<std::array<uint64_t, page_positions>> pages_;
    std::vector<float> logits_;
};

}  // namespace taruca::testing
