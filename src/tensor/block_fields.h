#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

// What the readers of blocks fill, and what they share.
namespace taruca {

// The parts of a Scheme's formula, as stored bits, in the order of the values.
struct Block {
    uint32_t scale;
    uint16_t offset;  // or, with a shift, the sub-blocks' flags
    std::array<uint8_t, 16> sub_scales;
    std::array<uint8_t, 16> sub_offsets;
    std::array<uint16_t, 64> indices;  // into the codebook
    std::array<uint8_t, 256> codes;
};

namespace block_readers {

// A cursor over one block, whose fields are read in the order in which they are stored.
class Fields {
public:
    explicit Fields(const uint8_t* bytes) : next_(bytes) {}

    template <class Integer>
    Integer read() {
        Integer value;
        std::memcpy(&value, next_, sizeof value);
        next_ += sizeof value;
        return value;
    }

    // `count` items of `bits` bits, in runs of `run` bytes: first the lowest bits of each byte of a run,
    // then the next bits, and so on.
    template <int count, int bits, int run>
    std::array<uint8_t, count> spread() {
        const uint8_t* const bytes = next_;
        next_ += count * bits / 8;
        std::array<uint8_t, count> items;
#pragma GCC unroll 8
        for (int first = 0; first < count * bits / 8; first += run) {
#pragma GCC unroll 8
            for (int part = 0; part < 8 / bits; ++part) {
                for (int index = 0; index < run; ++index) {
                    items[first * (8 / bits) + part * run + index] =
                        (bytes[first + index] >> (part * bits)) & ((1 << bits) - 1);
                }
            }
        }
        return items;
    }

    // `count` items of `bits` bits, one after another from the lowest bit of the first byte.
    template <int count, int bits>
    std::array<uint8_t, count> stream() {
        std::array<uint8_t, count> items;
        for (int first = 0; first < count; first += 8, next_ += bits) {
            uint64_t eight = 0;
            std::memcpy(&eight, next_, bits);
            if constexpr (bits < 8) {
                constexpr uint64_t four = (uint64_t{1} << 4 * bits) - 1;
                constexpr uint64_t twos = ((uint64_t{1} << 2 * bits) - 1) * 0x0000000100000001;
                constexpr uint64_t ones = ((uint64_t{1} << bits) - 1) * 0x0001000100010001;
                eight = (eight & four) | (eight >> 4 * bits) << 32;
                eight = (eight & twos) | (eight >> 2 * bits & twos) << 16;
                eight = (eight & ones) | (eight >> bits & ones) << 8;
            }
            std::memcpy(&items[first], &eight, sizeof eight);
        }
        return items;
    }

private:
    const uint8_t* next_;
};

template <class Item, size_t size, size_t count>
void set(std::array<Item, size>& target, const std::array<uint8_t, count>& items) {
    for (size_t index = 0; index < count; ++index) target[index] = items[index];
}

template <class Item, size_t size, size_t count>
void add_bits(std::array<Item, size>& target, int shift, const std::array<uint8_t, count>& items) {
    for (size_t index = 0; index < count; ++index) target[index] |= items[index] << shift;
}

// The stored byte is signed, and the Scheme counts from -128.
template <size_t count>
std::array<uint8_t, count> biased(std::array<uint8_t, count> items) {
    for (uint8_t& item : items) item ^= 0x80;
    return items;
}

}  // namespace block_readers
}  // namespace taruca
