#include "formats/hf/integer_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "base/units.h"
#include "tensor/scheme.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

struct GroupSizes {
    int64_t inputs;
    int64_t count;
    int64_t size;
};

GroupSizes group_sizes_of(const IntegerWeight& weight) {
    const int64_t row_bits = 32 * weight.words.row_length();
    const int64_t rows = weight.words.row_count();
    if (weight.bits < 1 || weight.bits > 8 || row_bits % weight.bits != 0 || weight.words.shape.size() < 2) {
        fail("the tensor {} has words {}, which do not make rows of {}-bit codes", weight.name,
             format_shape(weight.words.shape), weight.bits);
    }
    const int64_t inputs = row_bits / weight.bits;
    const int64_t count = std::max<int64_t>(weight.scales.value_count() / rows, 1);
    const bool as_stated = weight.group_size > 0 && (inputs - 1) / weight.group_size + 1 == count;
    for (const auto& part : {std::optional(weight.scales), weight.zero_points, weight.biases}) {
        if (!part) continue;
        const bool fits = part->value_count() == count * rows && (count == 1 || part->row_length() == count);
        if ((fits || (count == 1 && part->value_count() == 1)) && (as_stated || inputs % count == 0))
            continue;
        fail("the tensor {} has the shape {}, which does not divide {} [{}, {}] into groups", part->name,
             format_shape(part->shape), weight.name, inputs, rows);
    }
    if (weight.groups &&
        (weight.groups->format != ByteTensor::Format::i32 || weight.groups->shape != std::vector{inputs}))
        fail("the g_idx of {} must be {} 32-bit integers", weight.name, inputs);
    return {inputs, count, as_stated ? std::min(weight.group_size, inputs) : inputs / count};
}

TensorType smallest_type(const IntegerWeight& weight, const GroupSizes& groups) {
    const bool is_symmetric = weight.bits == 4 && !weight.zero_points && !weight.biases;
    std::optional<TensorType> best;
    for (const TypeInfo& info : tensor_types) {
        if (has_gguf_id(info.type) || groups.size % info.block_values != 0 ||
            groups.inputs % info.block_values != 0)
            continue;
        const Scheme scheme = scheme_of(info.type);
        if (scheme.code_bits < weight.bits || (!scheme.has_offset && !is_symmetric)) continue;
        if (!best || byte_count(info.type, groups.inputs) < byte_count(*best, groups.inputs))
            best = info.type;
    }
    if (best) return *best;
    fail(ErrorKind::unsupported,
         "the tensor {} has rows of {} in groups of {}, but Taruca needs multiples of 32", weight.name,
         groups.inputs, groups.size);
}

std::vector<int32_t> columns_by_group(const IntegerWeight& weight, const GroupSizes& groups) {
    std::vector<int32_t> group_of(groups.inputs);
    weight.groups->read(0, std::as_writable_bytes(std::span(group_of)));
    std::vector<int32_t> order(groups.inputs);
    std::vector<int64_t> filled(groups.count);
    for (int32_t column = 0; const int32_t group : group_of) {
        if (group < 0 || group >= groups.count ||
            filled[group] == std::min(groups.size, groups.inputs - group * groups.size))
            fail("the g_idx of {} does not make {} groups of {}", weight.name, groups.count, groups.size);
        order[group * groups.size + filled[group]++] = column++;
    }
    if (!weight.in_activation_order && !std::ranges::is_sorted(order))
        fail("the g_idx of {} is in activation order, but config.json says that it is not", weight.name);
    return order;
}

// [rows][groups]
std::vector<float> read_by_row(const Tensor& part, const GroupSizes& groups, int64_t first, int64_t rows) {
    std::vector<float> values(rows * groups.count);
    if (part.value_count() == 1) {
        std::ranges::fill(values, read_floats(part).front());
    } else {
        read_floats(reshaped(part, {groups.count, part.value_count() / groups.count}), first, values);
    }
    return values;
}

uint16_t in_units(float value, const std::string& name) {
    const uint16_t half = float_to_half(value / folder_unit);
    if (std::abs(half_to_float(half) * folder_unit - value) <= 0x1p-25F * folder_unit) return half;
    fail(ErrorKind::unsupported,
         "the tensor {} holds {}, but Taruca reads only 16-bit floats below 256 there", name, value);
}

// `order` may be empty.
void repack(std::span<const std::byte> row, int bits, std::span<const int32_t> order, int new_bits,
            std::span<std::byte> result) {
    for (int64_t first = 0; !result.empty(); first += 8, result = result.subspan(new_bits)) {
        uint64_t eight = 0;
        for (int place = 0; place < 8; ++place) {
            const int64_t column = order.empty() ? first + place : order[first + place];
            eight |= uint64_t{code_at(row, bits, column)} << (place * new_bits);
        }
        std::memcpy(result.data(), &eight, new_bits);
    }
}

void read_integer_rows(const IntegerWeight& weight, const GroupSizes& groups, TensorType type, int64_t first,
                       std::span<std::byte> bytes) {
    const Scheme scheme = scheme_of(type);
    const int64_t rows = std::ssize(bytes) / byte_count(type, groups.inputs);
    const int64_t row_bytes = weight.words.row_bytes();
    std::vector<std::byte> words(rows * row_bytes);
    weight.words.read(first, words);
    const std::vector<float> scales = read_by_row(weight.scales, groups, first, rows);
    const std::optional<Tensor>& part = weight.biases ? weight.biases : weight.zero_points;
    const std::vector<float> offsets = part ? read_by_row(*part, groups, first, rows)
                                            : std::vector<float>(scales.size(), 1 << (weight.bits - 1));
    const std::vector<int32_t> order =
        weight.groups ? columns_by_group(weight, groups) : std::vector<int32_t>();
    const bool moves_codes = weight.in_activation_order || scheme.code_bits != weight.bits;
    std::vector<std::byte> moved(moves_codes ? groups.inputs * scheme.code_bits / 8 : 0);

    const int code_bytes = scheme.block_values * scheme.code_bits / 8;
    std::byte* next = bytes.data();
    for (int64_t row = 0; row < rows; ++row) {
        const auto stored = std::span(words).subspan(row * row_bytes, row_bytes);
        if (moves_codes) repack(stored, weight.bits, order, scheme.code_bits, moved);
        const std::byte* codes = moves_codes ? moved.data() : stored.data();
        for (int64_t column = 0; column < groups.inputs; column += scheme.block_values, codes += code_bytes) {
            const int64_t group = row * groups.count + column / groups.size;
            const std::array<uint16_t, 2> head{
                in_units(scales[group], weight.scales.name),
                weight.biases ? in_units(offsets[group], part->name)
                              : static_cast<uint16_t>(zero_point_mark | static_cast<int>(offsets[group]))};
            next = std::copy_n(std::as_bytes(std::span(head)).begin(), scheme.has_offset ? 4 : 2, next);
            next = std::copy_n(codes, code_bytes, next);
        }
    }
}

}  // namespace

Tensor integer_tensor(const IntegerWeight& weight) {
    const GroupSizes groups = group_sizes_of(weight);
    Tensor tensor{weight.name, smallest_type(weight, groups), weight.words.shape};
    tensor.shape.front() = groups.inputs;
    // Shared, since a tensor is copied often.
    tensor.read = [parts = std::make_shared<const IntegerWeight>(weight), groups, type = tensor.type](
                      int64_t first, std::span<std::byte> bytes) {
        read_integer_rows(*parts, groups, type, first, bytes);
    };
    return tensor;
}

Tensor input_order(const IntegerWeight& weight) {
    const GroupSizes groups = group_sizes_of(weight);
    return computed_tensor(weight.name, {groups.inputs}, [=](int64_t, std::span<float> values) {
        std::ranges::copy(columns_by_group(weight, groups), values.begin());
    });
}

Tensor as_words(const std::string& name, const ByteTensor& stored) {
    if (stored.format != ByteTensor::Format::i32 || stored.shape.size() < 2)
        fail(ErrorKind::unsupported, "the tensor {} must be a matrix of 32-bit integers", name);
    return {name, TensorType::f32, stored.shape, stored.read};
}

uint32_t code_at(std::span<const std::byte> row, int bits, int64_t index) {
    const size_t first = index * bits;
    const auto low = static_cast<uint32_t>(row[first / 8]);
    const auto high = static_cast<uint32_t>(row[(first + bits - 1) / 8]);
    return (low | high << 8) >> (first % 8) & ((1U << bits) - 1);
}

}  // namespace taruca
