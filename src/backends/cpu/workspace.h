#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <span>

#include "backends/cpu/kernels.h"
#include "base/units.h"
#include "os/memory.h"
#include "os/thread_pool.h"

namespace taruca::cpu {

// Rows of floats, one after another.
struct Rows {
    float* data;
    int count;
    int width;

    float* operator[](int64_t row) const { return data + row * width; }
    std::span<float> whole(int64_t row) const { return part(row, 0, 1); }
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

    // The same, with each element at its default value.
    template <class Element>
    std::span<Element> make(int64_t count) {
        Element* elements = take<Element>(count);
        std::uninitialized_value_construct_n(elements, count);
        return {elements, static_cast<size_t>(count)};
    }

    std::span<std::byte> bytes() const { return {memory_.data(), static_cast<size_t>(size_)}; }
    int64_t used() const { return used_; }
    // Of all that was taken since used() was `mark`.
    void release_since(int64_t mark) { used_ = mark; }
    void release_all() { used_ = 0; }

private:
    Memory memory_;
    int64_t size_;
    int64_t used_ = 0;
};

// The threads, and the memory that an operation needs only while it runs.
struct Workspace {
    const Kernels& kernels;
    ThreadPool pool;
    Arena scratch;  // released after each operation

    Rows take_rows(int count, int64_t width) {
        return {scratch.take<float>(count * width), count, static_cast<int>(width)};
    }
    Rows thread_rows(int64_t width) { return take_rows(pool.size(), width); }

    // Calls action(row, thread). A task takes a few rows, since one is often less work than claiming it.
    template <class Action>
    void for_each_row(int rows, const Action& action) {
        const int run = std::clamp(rows / (4 * pool.size()), 1, 16);
        pool.for_each(divide_rounding_up(rows, run), [&](int64_t task, int thread) {
            const int first = static_cast<int>(task) * run;
            for (int row = first; row < std::min(first + run, rows); ++row) action(row, thread);
        });
    }

    // Calls action(row, first column, columns). With fewer rows than threads, a wide row is several tasks.
    template <class Action>
    void for_each_part(int rows, int width, const Action& action) {
        constexpr int part = 2 * chunk_values;
        if (rows >= pool.size()) return for_each_row(rows, [&](int row, int) { action(row, 0, width); });
        const int64_t parts = divide_rounding_up(width, part);
        pool.for_each(rows * parts, [&](int64_t task, int) {
            const auto first = static_cast<int>(task % parts * part);
            action(static_cast<int>(task / parts), first, std::min(part, width - first));
        });
    }
};

}  // namespace taruca::cpu
