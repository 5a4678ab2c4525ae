#include "formats/gguf/file_rows.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "tensor/scheme.h"

namespace taruca {
namespace {

// A plane of a block that Fields::spread() reads, with the place of each item in it.
struct SpreadPlane {
    int bits;
    int run;

    int byte_of(int item) const { return item / (run * 8 / bits) * run + item % run; }
    int shift_of(int item) const { return item / run % (8 / bits) * bits; }
    uint32_t mask() const { return (1U << bits) - 1; }
};

// Moves one row's share of an interleaved block, field by field, into a plain block of zeros.
class Deinterleaver {
public:
    Deinterleaver(const std::byte* from, int row, std::byte* to)
        : from_(reinterpret_cast<const uint8_t*>(from)), row_(row), to_(reinterpret_cast<uint8_t*>(to)) {}

    template <TensorType type>
    void move_block() {
        constexpr int bits = scheme_of(type).code_bits;
        if constexpr (type_info(type).row_scale_bytes > 0) {
            move_items<8, 8>();
        } else {
            std::memcpy(to_, from_ + 2 * row_, 2);
            advance(2);
            for (int sub_block = 0; sub_block < 16; ++sub_block)
                to_[sub_block / 8] |= (from_[row_ + 4 * (sub_block % 2)] >> sub_block / 2 & 1)
                                      << sub_block % 8;
            advance(2);
            if constexpr (bits > 2) move_items<16, (bits == 3 ? 1 : 2)>();
            move_items<16, 4>();
        }
        // The order in which each 32 values' words are stored.
        constexpr auto order =
            bits < 4 ? std::array{0, 1, 2, 3, 4, 5, 6, 7} : std::array{0, 2, 4, 6, 1, 3, 5, 7};
        move_codes<(bits < 4 ? 2 : 4), (bits == 4 ? 16 : 32)>(order);
        if constexpr (bits % 2 == 1) move_codes<1, 32>(order);
    }

private:
    void advance(int bytes) {
        from_ += interleaved_rows * bytes;
        to_ += bytes;
    }

    // The rows take turns in one run.
    template <int count, int bits>
    void move_items() {
        constexpr SpreadPlane from{bits, interleaved_rows * count * bits / 8};
        constexpr SpreadPlane to{bits, 1};
        for (int item = 0; item < count; ++item) {
            const int place = interleaved_rows * item + row_;
            to_[to.byte_of(item)] |= (from_[from.byte_of(place)] >> from.shift_of(place) & to.mask())
                                     << to.shift_of(item);
        }
        advance(count * bits / 8);
    }

    // The rows take turns by words of four codes, in runs of 16 bytes.
    template <int bits, int run>
    void move_codes(const std::array<int, 8>& order) {
        constexpr SpreadPlane from{bits, 16};
        constexpr SpreadPlane to{bits, run};
        for (int word = 0; word < 64; ++word) {
            const int place = 4 * (interleaved_rows * word + row_);
            const int item = 32 * (word / 8) + 4 * order[word % 8];
            uint32_t codes;
            uint32_t filled;
            std::memcpy(&codes, from_ + from.byte_of(place), 4);
            std::memcpy(&filled, to_ + to.byte_of(item), 4);
            filled |= (codes >> from.shift_of(place) & to.mask() * 0x01010101U) << to.shift_of(item);
            std::memcpy(to_ + to.byte_of(item), &filled, 4);
        }
        advance(32 * bits);
    }

    const uint8_t* from_;
    int row_;
    uint8_t* to_;
};

struct InterleavedType {
    TensorType type;
    void (Deinterleaver::*move_block)();
};

template <TensorType... types>
constexpr std::array<InterleavedType, sizeof...(types)> interleaved_types_of{
    {{types, &Deinterleaver::move_block<types>}...}};
constexpr auto interleaved_types =
    interleaved_types_of<TensorType::iq2_k, TensorType::iq3_k, TensorType::iq4_k, TensorType::iq5_k,
                         TensorType::iq4_ks, TensorType::iq5_ks>;

}  // namespace

int64_t file_row_bytes(TensorType type, int64_t row_length) {
    const TypeInfo& info = type_info(type);
    return info.row_scale_bytes + row_length / info.block_values * (info.block_bytes - info.row_scale_bytes);
}

std::optional<TensorType> interleaved_type(uint32_t id) {
    for (const InterleavedType& known : interleaved_types) {
        if (static_cast<uint32_t>(known.type) + 200 == id) return known.type;
    }
    return std::nullopt;
}

Tensor::Reader from_file_rows(const Tensor& stored) {
    return [stored](int64_t first, std::span<std::byte> bytes) {
        const TypeInfo& info = type_info(stored.type);
        const int64_t row_bytes = file_row_bytes(stored.type, stored.row_length());
        const int own_bytes = info.block_bytes - info.row_scale_bytes;
        std::vector<std::byte> rows(std::ssize(bytes) / stored.row_bytes() * row_bytes);
        stored.read(first, rows);
        std::byte* next = bytes.data();
        for (int64_t row = 0; row < std::ssize(rows); row += row_bytes) {
            for (int64_t block = row + info.row_scale_bytes; block < row + row_bytes; block += own_bytes)
                next =
                    std::copy_n(&rows[block], own_bytes, std::copy_n(&rows[row], info.row_scale_bytes, next));
        }
    };
}

Tensor::Reader from_interleaved_rows(const Tensor& stored) {
    const auto move_block =
        std::ranges::find(interleaved_types, stored.type, &InterleavedType::type)->move_block;
    return [stored, move_block](int64_t first, std::span<std::byte> bytes) {
        const TypeInfo& info = type_info(stored.type);
        const int64_t row_bytes = file_row_bytes(stored.type, stored.row_length());
        const int64_t start = first - first % interleaved_rows;
        const int64_t end = first + std::ssize(bytes) / stored.row_bytes();
        std::vector<std::byte> rows((round_up(end, interleaved_rows) - start) * row_bytes);
        stored.read(start, rows);
        std::ranges::fill(bytes, std::byte{0});
        std::byte* next = bytes.data();
        for (int64_t row = first; row < end; ++row) {
            const int turn = static_cast<int>(row % interleaved_rows);
            const std::byte* const scales = &rows[(row - turn - start) * row_bytes];
            const std::byte* block = scales + interleaved_rows * info.row_scale_bytes;
            for (int64_t done = 0; done < stored.row_length(); done += info.block_values) {
                std::copy_n(scales + turn * info.row_scale_bytes, info.row_scale_bytes, next);
                (Deinterleaver(block, turn, next + info.row_scale_bytes).*move_block)();
                block += interleaved_rows * (info.block_bytes - info.row_scale_bytes);
                next += info.block_bytes;
            }
        }
    };
}

Tensor::Reader to_file_rows(const Tensor& tensor) {
    if (type_info(tensor.type).row_scale_bytes == 0) return tensor.read;
    return [tensor](int64_t first, std::span<std::byte> bytes) {
        const TypeInfo& info = type_info(tensor.type);
        const int64_t row_bytes = tensor.row_bytes();
        std::vector<std::byte> rows(std::ssize(bytes) / file_row_bytes(tensor.type, tensor.row_length()) *
                                    row_bytes);
        tensor.read(first, rows);
        std::byte* next = bytes.data();
        for (int64_t row = 0; row < std::ssize(rows); row += row_bytes) {
            next = std::copy_n(&rows[row], info.row_scale_bytes, next);
            for (int64_t block = row; block < row + row_bytes; block += info.block_bytes) {
                if (std::memcmp(&rows[block], &rows[row], info.row_scale_bytes) != 0)
                    fail("the tensor {} is {}, but a row of it has several scales", tensor.name, info.name);
                next = std::copy_n(&rows[block + info.row_scale_bytes],
                                   info.block_bytes - info.row_scale_bytes, next);
            }
        }
    };
}

}  // namespace taruca
