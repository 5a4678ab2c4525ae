#include "quant/block_writers.h"

#include <cassert>

namespace taruca {
namespace {

using block_readers::half_sign;

// A cursor over one block, whose fields are written in the order in which they are stored.
class Fields {
public:
    explicit Fields(std::byte* bytes) : next_(bytes) {}

    template <class Value>
    void write(const Value& value) {
        std::memcpy(next_, &value, sizeof value);
        next_ += sizeof value;
    }

    // `bits` bits of each of `count` items, from bit `shift` up, laid out as the readers' spread() expects.
    template <int count, int bits, int run>
    void gather(const uint8_t* items, int shift = 0) {
        std::array<uint8_t, count * bits / 8> bytes{};
        for (int first = 0; first < count * bits / 8; first += run) {
#pragma GCC unroll 8
            for (int part = 0; part < 8 / bits; ++part) {
                for (int index = 0; index < run; ++index) {
                    const uint8_t item = items[first * (8 / bits) + part * run + index] >> shift;
                    bytes[first + index] |= (item & ((1 << bits) - 1)) << (part * bits);
                }
            }
        }
        write(bytes);
    }

    template <int count>
    void write_signed(const uint8_t* items) {
        std::array<uint8_t, count> bytes;
        for (int index = 0; index < count; ++index) bytes[index] = items[index] ^ 0x80;
        write(bytes);
    }

private:
    std::byte* next_;
};

void write_small(Fields fields, const Block& block, bool has_offset, bool has_fifth_bit) {
    fields.write<uint16_t>(block.scale);
    if (has_offset) fields.write(block.offset);
    for (int first = 0; has_fifth_bit && first < 32; first += 8) {
        uint64_t codes = 0;
        std::memcpy(&codes, &block.codes[first], sizeof codes);
        // The product brings a bit of each byte into the top one.
        fields.write<uint8_t>((codes >> 4 & 0x0101010101010101U) * 0x0102040810204080U >> 56);
    }
    fields.gather<32, 4, 16>(block.codes.data());
}

void write_q2_k(Fields fields, const Block& block) {
    for (int part = 0; part < 16; ++part)
        fields.write<uint8_t>(block.sub_scales[part] | block.sub_offsets[part] << 4);
    fields.gather<256, 2, 32>(block.codes.data());
    fields.write<uint16_t>(block.scale);
    fields.write<uint16_t>(block.offset ^ half_sign);
}

void write_q3_k(Fields fields, const Block& block) {
    fields.gather<256, 1, 32>(block.codes.data(), 2);
    fields.gather<256, 2, 32>(block.codes.data());
    fields.gather<16, 4, 8>(block.sub_scales.data());
    fields.gather<16, 2, 4>(block.sub_scales.data(), 4);
    fields.write<uint16_t>(block.scale);
}

void write_k(Fields fields, const Block& block, bool has_fifth_bit) {
    fields.write<uint16_t>(block.scale);
    fields.write<uint16_t>(block.offset ^ half_sign);
    for (const auto& numbers : {block.sub_scales, block.sub_offsets}) {
        for (int part = 0; part < 4; ++part)
            fields.write<uint8_t>(numbers[part] | (numbers[part + 4] >> 4) << 6);
    }
    for (int part = 4; part < 8; ++part) {
        fields.write<uint8_t>((block.sub_scales[part] & 0xF) | block.sub_offsets[part] << 4);
    }
    if (has_fifth_bit) fields.gather<256, 1, 32>(block.codes.data(), 4);
    fields.gather<256, 4, 32>(block.codes.data());
}

void write_q6_k(Fields fields, const Block& block) {
    fields.gather<256, 4, 64>(block.codes.data());
    fields.gather<256, 2, 32>(block.codes.data(), 4);
    fields.write_signed<16>(block.sub_scales.data());
    fields.write<uint16_t>(block.scale);
}

void write_iq4_xs(Fields fields, const Block& block) {
    fields.write<uint16_t>(block.scale);
    fields.gather<8, 2, 1>(block.sub_scales.data(), 4);
    fields.gather<8, 4, 1>(block.sub_scales.data());
    fields.gather<256, 4, 16>(block.codes.data());
}

}  // namespace

void write_block(TensorType type, const Block& block, std::byte* bytes) {
    using enum TensorType;
    Fields fields(bytes);
    switch (type) {
        case q8_0:
            fields.write<uint16_t>(block.scale);
            return fields.write_signed<32>(block.codes.data());
        case mxfp4:
            fields.write<uint8_t>(block.scale);
            return fields.gather<32, 4, 16>(block.codes.data());
        case q2_k:
            return write_q2_k(fields, block);
        case q3_k:
            return write_q3_k(fields, block);
        case q4_k:
        case q5_k:
            return write_k(fields, block, type == q5_k);
        case q6_k:
            return write_q6_k(fields, block);
        case iq4_xs:
            return write_iq4_xs(fields, block);
        default:
            assert(type == q4_0 || type == q4_1 || type == q5_0 || type == q5_1 || type == iq4_nl);
            return write_small(fields, block, type == q4_1 || type == q5_1, type == q5_0 || type == q5_1);
    }
}

}  // namespace taruca
