#pragma once

#include <cstring>
#include <limits>

#include "backends/cuda/kernels/intrinsics.h"
#include "backends/gpu/extras.h"

// A kernel is a struct that derives from KernelOf, with `static void run(const Arguments& the, int block)`.
// nvcc may not fuse or reorder float arithmetic, so two kernels that share an expression share its bits.
namespace taruca::cuda {

using namespace gpu;

// Up to `launches` launches that may overlap become one grid.
template <class Given, int threads_in_block = workgroup_size, int launches = 1>
struct KernelOf {
    using Arguments = Given;
    static constexpr int threads = threads_in_block;
    static constexpr int max_parts = launches;
    static constexpr int min_blocks = 1;         // that a multiprocessor must have registers for
    static constexpr bool starts_early = false;  // and calls await_earlier_kernel() itself
    static constexpr bool uses_wgmma = false;
};

constexpr int workgroup_warps = workgroup_size / warp_size;
constexpr float infinity = std::numeric_limits<float>::infinity();

TARUCA_DEVICE int lane() {
    return thread() & (warp_size - 1);
}

TARUCA_DEVICE int warp() {
    return thread() >> 5;
}

// By value, since device code cannot refer to a constant of the host's. A NaN on the left comes through.
template <class Number>
constexpr Number smaller(Number left, Number right) {
    return right < left ? right : left;
}

template <class Number>
constexpr Number larger(Number left, Number right) {
    return right > left ? right : left;
}

constexpr int clamped(int value, int low, int high) {
    return smaller(larger(value, low), high);
}

// How many parts of this size hold `count`.
constexpr int parts_of(int count, int size) {
    return (count + size - 1) / size;
}

template <class To, class From>
TARUCA_DEVICE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// As an integer, in which NaN is above all others.
TARUCA_DEVICE uint32_t magnitude_of(float value) {
    return bits_as<uint32_t>(value) & 0x7FFFFFFFU;
}

TARUCA_DEVICE uint32_t peak_of(const Quad& values) {
    return larger(larger(magnitude_of(values[0]), magnitude_of(values[1])),
                  larger(magnitude_of(values[2]), magnitude_of(values[3])));
}

// Larger for a larger value, then for a lower index, and never 0. NaN gets a place too.
TARUCA_DEVICE uint64_t ranking_key(float value, int index) {
    const uint32_t bits = value == 0 ? 0 : bits_as<uint32_t>(value);
    return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000U} << 32 | ~static_cast<uint32_t>(index);
}

TARUCA_DEVICE float value_in(uint64_t key) {
    const auto bits = static_cast<uint32_t>(key >> 32);
    return bits_as<float>(bits >> 31 != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

TARUCA_DEVICE int index_in(uint64_t key) {
    return static_cast<int>(~static_cast<uint32_t>(key));
}

// ---- Memory ----

// Into global or shared memory. Every access goes through one, so that the emulator can check it.
template <class Item>
struct Pointer {
    Item* raw;

    TARUCA_DEVICE Item& operator[](int64_t index) const {
        check_access(raw + index, sizeof(Item), alignof(Item));
        return raw[index];
    }
    TARUCA_DEVICE Pointer operator+(int64_t count) const { return {raw + count}; }

    template <class Other>
    TARUCA_DEVICE Pointer<Other> as() const {
        return {reinterpret_cast<Other*>(raw)};
    }
};

using Bytes = Pointer<std::byte>;
using Floats = Pointer<float>;

template <class Item = float>
TARUCA_DEVICE Pointer<Item> global(Address address) {
    return Bytes{global_memory(address)}.as<Item>();
}

template <class Item = std::byte>
TARUCA_DEVICE Pointer<Item> shared() {
    return Bytes{shared_memory()}.as<Item>();
}

// The whole array may be larger than an int can count.
template <class Item = float>
TARUCA_DEVICE Pointer<Item> line_of(Address address, int line, int stride) {
    return global<Item>(address) + int64_t{line} * stride;
}

TARUCA_DEVICE float element(Address vector, int index, float otherwise) {
    return vector == 0 ? otherwise : global(vector)[index];
}

TARUCA_DEVICE void store(Floats target, int index, float value, int accumulate) {
    if (accumulate != 0) return add_in_memory(target[index], value);
    target[index] = value;
}

// Four values from `first`, a multiple of 4, with zeros from `count` on.
TARUCA_DEVICE Quad load_quad(Floats values, int first, int count) {
    if (first + 4 <= count && reinterpret_cast<uintptr_t>(values.raw) % sizeof(Quad) == 0)
        return (values + first).as<Quad>()[0];
    Quad quad;
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) quad[index] = first + index < count ? values[first + index] : 0;
    return quad;
}

TARUCA_DEVICE Quad plus(const Quad& left, const Quad& right) {
    return {{left[0] + right[0], left[1] + right[1], left[2] + right[2], left[3] + right[3]}};
}

// Those of the four that lie before `count`.
TARUCA_DEVICE void store_quad(Floats target, int first, int count, const Quad& values, int accumulate) {
    if (first + 4 <= count && reinterpret_cast<uintptr_t>(target.raw) % sizeof(Quad) == 0) {
        Quad& own = (target + first).as<Quad>()[0];
        if (accumulate != 0) return add_in_memory(own, values);
        own = values;
        return;
    }
    TARUCA_UNROLL()
    for (int index = 0; index < 4; ++index) {
        if (first + index < count) store(target, first + index, values[index], accumulate);
    }
}

// Only the host writes weights and a batch's tables, so they may be read before the earlier kernel has ended.
template <class Item>
TARUCA_DEVICE const Item& table_entry(Address table, int index) {
    const Item* const entry = global<Item>(table).raw + index;
    check_access(entry, sizeof(Item), alignof(Item), true);
    return *entry;
}

TARUCA_DEVICE const RowEntry& row_entry(Address rows, int row) {
    return table_entry<RowEntry>(rows, row);
}

// Each first use of a cache line of them would otherwise stall a kernel that has no time to lose.
template <class Arguments>
TARUCA_DEVICE void touch_arguments(const Arguments& the) {
    TARUCA_UNROLL()
    for (size_t word = 0; word < sizeof the / 4 + 15; word += 16)
        touch_argument(reinterpret_cast<const int*>(&the)[smaller(word, sizeof the / 4 - 1)]);
}

TARUCA_DEVICE float lora_scale_of(Address rows, int row, int adapter) {
    return global(row_entry(rows, row).lora_scales)[adapter];
}

// ---- Reductions, in a fixed order. Every thread takes part, and gets the result. ----

struct Sum {
    template <class Number>
    TARUCA_DEVICE Number operator()(Number left, Number right) const {
        return left + right;
    }
};

struct Largest {
    template <class Number>
    TARUCA_DEVICE Number operator()(Number left, Number right) const {
        return larger(left, right);
    }
};

template <class Number>
TARUCA_DEVICE Number shuffle(Number value, int mask) {
    if constexpr (sizeof(Number) == 8) {
        const auto words = bits_as<Words2>(value);
        const uint32_t low = shuffle_word(words[0], mask);
        return bits_as<Number>(Words2{{low, shuffle_word(words[1], mask)}});
    } else {
        return bits_as<Number>(shuffle_word(bits_as<uint32_t>(value), mask));
    }
}

// Over the lanes whose numbers differ only in the bits from `first` up to, but not including, `end`.
template <class Join, int first = 1, int end = warp_size, class Number>
TARUCA_DEVICE Number over_lanes(Number value) {
    TARUCA_UNROLL()
    for (int mask = first; mask < end; mask *= 2) value = Join{}(value, shuffle(value, mask));
    return value;
}

// It is a barrier too.
template <class Join, int threads = workgroup_size, class Number>
TARUCA_DEVICE Number over_block(Number value) {
    TARUCA_SHARED std::array<Number, threads / warp_size> of_warps;
    value = over_lanes<Join>(value);
    if (lane() == 0) of_warps[warp()] = value;
    sync_block();
    value = of_warps[0];
    TARUCA_UNROLL()
    for (int other = 1; other < threads / warp_size; ++other) value = Join{}(value, of_warps[other]);
    sync_block();
    return value;
}

// ---- Floats on tensor cores ----

// Two numbers of 11 bits each, whose sum has the first 21 or more of the float's.
template <class Words>
struct Split {
    Words high;
    Words low;
};

template <class Words>
TARUCA_DEVICE Split<Words> split_floats(const Words& floats) {
    constexpr uint32_t tf32_bits = 0xFFFFE000U;
    Split<Words> split;
    TARUCA_UNROLL()
    for (size_t index = 0; index < floats.size(); ++index) {
        split.high[index] = floats[index] & tf32_bits;
        const float rest = bits_as<float>(floats[index]) - bits_as<float>(split.high[index]);
        split.low[index] = bits_as<uint32_t>(rest) & tf32_bits;
    }
    return split;
}

// Nearly as exact as float32, and with its range.
TARUCA_DEVICE void multiply_floats(Quad& sums, const Words4& a, const Words2& b) {
    const Split<Words4> left = split_floats(a);
    const Split<Words2> right = split_floats(b);
    multiply_tf32(sums, left.low, right.high);
    multiply_tf32(sums, left.high, right.low);
    multiply_tf32(sums, left.high, right.high);
}

}  // namespace taruca::cuda
