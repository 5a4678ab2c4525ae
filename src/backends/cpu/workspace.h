#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <span>

#include "backends/cpu/kernels.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "base/units.h"

namespace taruca::cpu {

// Rows of floats, one after another.
struct Rows {
    float* data;
    int count;
    int width;

    float* operator[](int64_t row) const { return data + row * width; }
    // One of a row's equal parts.
    std::span<float> part(int64_t row, int index, int parts) const {
        return {(*this)[row] + index * (width / parts), static_cast<size_t>(width / parts)};
    }
};

// Hands out parts of one block of memory, each on cache lines of its own.
class Arena {
public:
    static constexpr int64_t alignment = 128;

    template <class Element>
    static int64_t bytes_for(int64_t count) {
        return round_up(count * static_cast<int64_t>(sizeof(Element)), alignment);
    }

    explicit Arena(int64_t bytes) : memory_(bytes), size_(bytes) {}

    template <class Element>
    Element* take(int64_t count) {
        auto* part = reinterpret_cast<Element*>(memory_.data() + used_);
        used_ += bytes_for<Element>(count);
        assert(used_ <= size_);
        return part;
    }

    void release_all() { used_ = 0; }

private:
    Memory memory_;
    int64_t size_;
    int64_t used_ = 0;
};

// What every operation works with. Beside each operation stands a function for the scratch that it takes.
struct Workspace {
    const Kernels& kernels;
    ThreadPool pool;
    Arena scratch;  // released after each operation

    // Calls action(row, thread). A task takes a few rows, since one is often less work than claiming it.
    template <class Action>
    void for_each_row(int rows, const Action& action) {
        const int run = std::clamp(rows / (4 * pool.size()), 1, 16);
        pool.for_each(divide_rounding_up(rows, run), [&](int64_t task, int thread) {
            const int first = static_cast<int>(task) * run;
            for (int row = first; row < std::min(first + run, rows); ++row) action(row, thread);
        });
    }
};

}  // namespace taruca::cpu
