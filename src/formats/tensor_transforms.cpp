#include "formats/tensor_transforms.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace taruca {
namespace {

// A reader that cuts each request where a group of rows ends, and passes the pieces to
// read_piece(the group's number, the first row within it, bytes).
template <class ReadPiece>
Tensor::Reader read_by_group(int64_t group, int64_t row_bytes, const ReadPiece& read_piece) {
    return [=](int64_t row, std::span<std::byte> bytes) {
        while (!bytes.empty()) {
            const int64_t rows = std::min(group - row % group, std::ssize(bytes) / row_bytes);
            assert(rows > 0);
            read_piece(row / group, row % group, bytes.first(rows * row_bytes));
            bytes = bytes.subspan(rows * row_bytes);
            row += rows;
        }
    };
}

Tensor::Reader interleave_rows(const Tensor& source, int64_t group) {
    const int64_t row_bytes = source.row_bytes();
    return read_by_group(group, row_bytes, [=](int64_t number, int64_t first, std::span<std::byte> bytes) {
        const int64_t rows = std::ssize(bytes) / row_bytes;
        std::vector<std::byte> run;
        // Every second row of the piece comes from one run of the source.
        for (int64_t start = 0; start < std::min<int64_t>(rows, 2); ++start) {
            const int64_t count = (rows - start + 1) / 2;
            run.resize(count * row_bytes);
            source.read(number * group + (first + start) % 2 * (group / 2) + (first + start) / 2, run);
            for (int64_t index = 0; index < count; ++index) {
                std::memcpy(&bytes[(start + 2 * index) * row_bytes], &run[index * row_bytes], row_bytes);
            }
        }
    });
}

Tensor::Reader rows_from(const Tensor& source, int64_t first, int64_t count) {
    return read_by_group(count, source.row_bytes(),
                         [=](int64_t number, int64_t row, std::span<std::byte> bytes) {
                             source.read(number * source.shape[1] + first + row, bytes);
                         });
}

// Applies `rearrange`, which makes a reader from a matrix. A vector passes as a matrix of one column.
template <class Rearrange>
Tensor::Reader rearranged(const Tensor& source, Rearrange rearrange) {
    if (row_axis(source) == 1) return rearrange(source);
    if (is_quantized(source.type)) {
        fail("the tensor {} is {}, but must be f32, f16 or bf16", source.name, type_info(source.type).name);
    }
    return [=](int64_t, std::span<std::byte> bytes) {
        std::vector<std::byte> stored(source.bytes());
        source.read(0, stored);
        rearrange(tensor_from_bytes(source.name, source.type, {1, source.row_length()}, std::move(stored)))(
            0, bytes);
    };
}

}  // namespace

Tensor interleave_halves(const Tensor& tensor, int64_t group) {
    if (group < 2 || group % 2 != 0 || tensor.shape[row_axis(tensor)] % group != 0) {
        fail("the tensor {} has the shape {}, which does not divide into the halves of heads of {}",
             tensor.name, format_shape(tensor.shape), group);
    }
    return {tensor.name, tensor.type, tensor.shape,
            rearranged(tensor, [=](const Tensor& matrix) { return interleave_rows(matrix, group); })};
}

Tensor stack(std::vector<Tensor> matrices) {
    assert(!matrices.empty());
    Tensor stacked = matrices.front();
    for (const Tensor& matrix : matrices) {
        if (matrix.type == stacked.type && matrix.shape == stacked.shape) continue;
        fail("the tensor {} is {} {}, but must be {} {} like {}", matrix.name, type_info(matrix.type).name,
             format_shape(matrix.shape), type_info(stacked.type).name, format_shape(stacked.shape),
             stacked.name);
    }
    const auto parts = std::make_shared<const std::vector<Tensor>>(std::move(matrices));
    stacked.read = read_by_group(stacked.row_count(), stacked.row_bytes(),
                                 [parts](int64_t number, int64_t row, std::span<std::byte> bytes) {
                                     (*parts)[number].read(row, bytes);
                                 });
    stacked.shape.push_back(std::ssize(*parts));
    return stacked;
}

Tensor slice_rows(const Tensor& tensor, int64_t first, int64_t count) {
    if (first + count > tensor.shape[row_axis(tensor)]) {
        fail("the tensor {} has the shape {}, but must have at least {} rows", tensor.name,
             format_shape(tensor.shape), first + count);
    }
    Tensor slice = tensor;
    slice.shape[row_axis(tensor)] = count;
    slice.read = rearranged(tensor, [=](const Tensor& matrix) { return rows_from(matrix, first, count); });
    return slice;
}

}  // namespace taruca
