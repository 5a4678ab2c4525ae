#include "backends/gpu/weight_layout.h"

#include <algorithm>
#include <cstring>

#include "base/half.h"
#include "tensor/blocks.h"

namespace taruca::gpu {
namespace {

constexpr int piece_bytes = 16;

using Words = std::array<uint32_t, 8>;
using BlockReader = void (*)(const std::byte* bytes, int64_t index, Block& block);

BlockReader reader_of(TensorType type) {
    return with_type(type, []<TensorType known>() -> BlockReader {
        if constexpr (is_quantized(known) && has_layout(known)) return read_block<known>;
        return nullptr;
    });
}

// `bits` bits of each code, from bit `first` on.
template <int bits>
Words gather_bits(const Words& codes, int first) {
    constexpr uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    Words plane{};
#pragma GCC unroll 8
    for (int word = 0; word < 8; ++word)
        plane[word % bits] |= (codes[word] >> first & mask) << (bits * (word / bits));
    return plane;
}

Words gather_bits(const Words& codes, int first, int bits) {
    if (bits == 8) return codes;
    if (bits == 4) return gather_bits<4>(codes, first);
    return bits == 2 ? gather_bits<2>(codes, first) : gather_bits<1>(codes, first);
}

class StripWriter {
public:
    explicit StripWriter(const Tensor& tensor)
        : type_(tensor.type),
          planes_(planes_of(type_)),
          matrix_(outline_of(tensor)),
          read_(reader_of(type_)),
          strip_(matrix_.strip_bytes) {}

    // Of up to 8 rows as they are stored.
    std::span<const std::byte> pack(std::span<const std::byte> rows, int64_t row_bytes) {
        std::ranges::fill(strip_, std::byte{0});
        for (lane_ = 0; lane_ * row_bytes < std::ssize(rows); ++lane_) {
            const auto row = rows.subspan(lane_ * row_bytes, row_bytes);
            if (read_ != nullptr) {
                put_blocks(row.data());
            } else if (type_ == TensorType::f32) {
                put_floats(row);
            } else {
                put_floats(type_ == TensorType::f16 ? scaled_to_halves<half_to_float>(row)
                                                    : scaled_to_halves<bfloat_to_float>(row));
            }
        }
        return strip_;
    }

private:
    void put(int plane_at, int bits, int group, const Words& words) {
        std::byte* const cells = &strip_[plane_at + int64_t{group} * bits];
        if (bits < 8) {
            cells[lane_ * bits / 8] |= static_cast<std::byte>(words[0] << (lane_ * bits % 8));
        } else if (bits < 8 * piece_bytes) {
            std::memcpy(cells + lane_ * bits / 8, words.data(), bits / 8);
        } else {
            for (int piece = 0; piece < bits / 8 / piece_bytes; ++piece)
                std::memcpy(cells + (piece * strip_outputs + lane_) * piece_bytes, &words[4 * piece],
                            piece_bytes);
        }
    }

    // The largest goes between 2^14 and 2^15.
    template <float (*widen)(uint16_t)>
    std::span<const std::byte> scaled_to_halves(std::span<const std::byte> row) {
        halves_.resize(row.size() / 2);
        std::memcpy(halves_.data(), row.data(), row.size());
        uint16_t peak = 0;
        for (const uint16_t bits : halves_) peak = std::max<uint16_t>(peak, bits & 0x7FFF);
        const int exponent = std::max(std::bit_cast<int>(widen(peak)) >> 23, 15);
        const auto scale = std::bit_cast<float>((exponent - 14) << 23);
        put(matrix_.row_scales_at, 32, 0, {std::bit_cast<uint32_t>(scale)});
        const float inverse = 1 / scale;
        for (uint16_t& bits : halves_) bits = float_to_half(widen(bits) * inverse);
        return std::as_bytes(std::span(halves_));
    }

    void put_floats(std::span<const std::byte> row) {
        const size_t cell_bytes = planes_.codes / 8;
        for (int group = 0; group < matrix_.groups; ++group) {
            Words words{};
            const size_t first = group * cell_bytes;
            std::memcpy(words.data(), &row[first], std::min(cell_bytes, row.size() - first));
            put(0, planes_.codes, group, words);
        }
    }

    void put_blocks(const std::byte* row) {
        const Scheme scheme = scheme_of(type_);
        const int block_groups = std::max(scheme.block_values / 32, 1);
        Block block{};
        for (int index = 0; index * block_groups < matrix_.groups; ++index) {
            uint32_t scales = 0;
            if (scheme.block_values == 16) {
                Block second{};
                read_(row, 2 * index, block);
                read_(row, 2 * index + 1, second);
                std::copy_n(second.codes.begin(), 16, &block.codes[16]);
                scales = block.scale | second.scale << 8;
            } else {
                read_(row, index, block);
                scales = block.scale | uint32_t{block.offset} << 16;
            }
            put(matrix_.scales_at, planes_.scales, index, {scales});
            for (int part = 0; part < block_groups; ++part)
                put_group(scheme, block, part, index * block_groups + part);
        }
    }

    void put_group(const Scheme& scheme, const Block& block, int part, int group) {
        Words codes;
        std::memcpy(codes.data(), &block.codes[32 * part], sizeof codes);
        const int low_bits = planes_.codes / 32;
        if (low_bits > 0) put(0, planes_.codes, group, gather_bits(codes, 0, low_bits));
        if (const int bits = planes_.high_codes; bits > 0)
            put(matrix_.high_codes_at, bits, group, gather_bits(codes, low_bits, bits / 32));
        if (const int count = planes_.indices / 8; count > 0) {
            Words low{};
            uint32_t high = 0;
            for (int entry = 0; entry < count; ++entry) {
                const uint32_t index = block.indices[part * count + entry];
                low[entry / 4] |= (index & 0xFF) << (entry % 4 * 8);
                high |= index >> 8 << (entry * planes_.high_indices / count);
            }
            put(matrix_.indices_at, planes_.indices, group, low);
            if (planes_.high_indices > 0) put(matrix_.high_indices_at, planes_.high_indices, group, {high});
        }
        if (planes_.sub_scales == 0) return;
        const int count = 32 / scheme.sub_block_values;
        const int bits = planes_.sub_scales / count;
        uint32_t fields = 0;
        for (int index = 0; index < count; ++index) {
            const int sub_block = part * count + index;
            fields |= block.sub_scales[sub_block] << (index * bits);
            if (scheme.has_offset) fields |= block.sub_offsets[sub_block] << (index * bits + bits / 2);
        }
        put(matrix_.sub_scales_at, planes_.sub_scales, group, {fields});
    }

    TensorType type_;
    Planes planes_;
    Matrix matrix_;
    BlockReader read_;
    std::vector<std::byte> strip_;
    std::vector<uint16_t> halves_;
    int lane_ = 0;  // the output at hand
};

}  // namespace

Matrix outline_of(TensorType type, int64_t inputs, int64_t outputs) {
    const Planes planes = planes_of(type);
    const auto groups = static_cast<int>(divide_rounding_up(inputs, group_values(type)));
    const int blocks = is_quantized(type) ? groups / std::max(scheme_of(type).block_values / 32, 1) : 0;
    Matrix matrix{.inputs = static_cast<int>(inputs),
                  .outputs = static_cast<int>(outputs),
                  .groups = groups,
                  .slice_groups = static_cast<int>(round_up(divide_rounding_up(groups, slices), 2))};
    // Eight cells take as many bytes as one takes bits.
    const auto add_plane = [&](int bits, int count) {
        const int start = matrix.strip_bytes;
        matrix.strip_bytes += static_cast<int>(round_up(int64_t{bits} * count, piece_bytes));
        return start;
    };
    add_plane(planes.codes, groups);
    matrix.high_codes_at = add_plane(planes.high_codes, groups);
    matrix.indices_at = add_plane(planes.indices, groups);
    matrix.high_indices_at = add_plane(planes.high_indices, groups);
    matrix.sub_scales_at = add_plane(planes.sub_scales, groups);
    matrix.scales_at = add_plane(planes.scales, blocks);
    if (type == TensorType::f16 || type == TensorType::bf16) matrix.row_scales_at = add_plane(32, 1);
    if (matrix.strip_bytes >= 24 * line_bytes)
        matrix.strip_bytes = static_cast<int>(round_up(matrix.strip_bytes, line_bytes));
    return matrix;
}

Matrix outline_of(const Tensor& tensor) {
    return outline_of(tensor.type, tensor.row_length(), tensor.shape.size() > 1 ? tensor.shape[1] : 1);
}

int64_t strip_count(const Tensor& tensor) {
    const int outputs = outline_of(tensor).outputs;
    return tensor.row_count() / outputs * divide_rounding_up(outputs, strip_outputs);
}

uint64_t packed_bytes(const Tensor& tensor) {
    return strip_count(tensor) * outline_of(tensor).strip_bytes;
}

void pack_strips(const Tensor& tensor, int64_t first_strip, std::span<std::byte> bytes) {
    const Matrix matrix = outline_of(tensor);
    const int64_t layer_strips = divide_rounding_up(matrix.outputs, strip_outputs);
    const auto first_row = [&](int64_t strip) {
        return strip / layer_strips * matrix.outputs + strip % layer_strips * strip_outputs;
    };
    const int64_t end = first_strip + std::ssize(bytes) / matrix.strip_bytes;
    const int64_t row_bytes = tensor.row_bytes();
    std::vector<std::byte> stored((first_row(end) - first_row(first_strip)) * row_bytes);
    tensor.read(first_row(first_strip), stored);

    StripWriter writer(tensor);
    std::span<const std::byte> rest = stored;
    auto next = bytes.begin();
    for (int64_t strip = first_strip; strip < end; ++strip) {
        const int64_t size = (first_row(strip + 1) - first_row(strip)) * row_bytes;
        next = std::ranges::copy(writer.pack(rest.first(size), row_bytes), next).out;
        rest = rest.subspan(size);
    }
}

}  // namespace taruca::gpu
