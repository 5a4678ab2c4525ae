#include "tensor/tensor_transforms.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "os/memory.h"
#include "tensor/quantize.h"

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

// Of the matrix that this thread is reading, the share of the rows that will be asked for. It belongs to the
// thread because a read passes through any number of wrapped tensors.
thread_local double wanted_share = 1;

// Like read_by_group(), for a reader that takes only `rows` rows of each of the source's matrices.
template <class ReadPiece>
Tensor::Reader read_some_rows(const Tensor& source, int64_t rows, int64_t group,
                              const ReadPiece& read_piece) {
    const double share = static_cast<double>(rows) / static_cast<double>(source.shape[1]);
    return read_by_group(group, source.row_bytes(),
                         [=](int64_t number, int64_t row, std::span<std::byte> bytes) {
                             const struct Narrowed {
                                 double outer;
                                 ~Narrowed() { wanted_share = outer; }
                             } narrowed{std::exchange(wanted_share, wanted_share * share)};
                             read_piece(number, row, bytes);
                         });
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
    return read_some_rows(source, count, count, [=](int64_t number, int64_t row, std::span<std::byte> bytes) {
        source.read(number * source.shape[1] + first + row, bytes);
    });
}

// Applies `rearrange`, which makes a reader from a matrix. A vector passes as a matrix of one column.
template <class Rearrange>
Tensor::Reader rearranged(const Tensor& source, const Rearrange& rearrange) {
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

void check_runs(const Tensor& tensor, size_t axis, const std::vector<int64_t>& order, int64_t length) {
    assert(!order.empty() && length > 0);
    const int64_t needed = (std::ranges::max(order) + 1) * length;
    if (needed <= tensor.shape[axis]) return;
    fail("the tensor {} has the shape {}, but must have at least {} {}", tensor.name,
         format_shape(tensor.shape), needed, axis == row_axis(tensor) ? "rows" : "columns");
}

void check_whole_blocks(const Tensor& tensor, int64_t length) {
    if (length % type_info(tensor.type).block_values == 0) return;
    fail("the tensor {} is {}, whose blocks cannot be cut into runs of {} values", tensor.name,
         type_info(tensor.type).name, length);
}

std::vector<std::byte> read_rows(const Tensor& tensor, int64_t first, int64_t count) {
    std::vector<std::byte> bytes(count * tensor.row_bytes());
    tensor.read(first, bytes);
    return bytes;
}

// Any row of a transposed matrix needs all of the source's. So a matrix is turned once, and kept until as
// many rows have been read as are wanted.
class Turner {
public:
    explicit Turner(Tensor source) : source_(std::move(source)) {}

    void read(int64_t number, int64_t first_row, std::span<std::byte> bytes) {
        const int64_t row_bytes = byte_count(source_.type, source_.shape[1]);
        const std::shared_ptr<Matrix> matrix = claim(number, std::ssize(bytes) / row_bytes);
        const std::scoped_lock lock(matrix->mutex);
        if (matrix->bytes.data() == nullptr) {
            matrix->bytes = byte_count(source_.type, 1) == 2 ? turn<2>(number) : turn<4>(number);
        }
        std::copy_n(matrix->bytes.data() + first_row * row_bytes, bytes.size(), bytes.begin());
    }

private:
    struct Matrix {
        std::mutex mutex;
        Memory bytes;  // the allocator would keep a matrix's worth for each thread
    };
    struct Kept {
        double rows_claimed = 0;  // each stands for its share of those that are not wanted
        std::shared_ptr<Matrix> matrix;
    };

    std::shared_ptr<Matrix> claim(int64_t number, int64_t rows) {
        const std::scoped_lock lock(mutex_);
        Kept& kept = matrices_[number];
        if (!kept.matrix) kept.matrix = std::make_shared<Matrix>();
        kept.rows_claimed += static_cast<double>(rows) / wanted_share;
        const auto all = static_cast<double>(source_.row_length());
        if (kept.rows_claimed < all - 0.5) return kept.matrix;
        kept.rows_claimed -= all;  // any rest is from another slice's reads
        return std::move(kept.matrix);
    }

    template <int value_bytes>
    Memory turn(int64_t number) const {
        constexpr int64_t strip_rows = 32;  // few enough to stay in the cache
        const int64_t columns = source_.shape[0];
        const int64_t rows = source_.shape[1];
        Memory turned(rows * columns * value_bytes);
        for (int64_t first = 0; first < rows; first += strip_rows) {
            const int64_t count = std::min(strip_rows, rows - first);
            const std::vector<std::byte> strip = read_rows(source_, number * rows + first, count);
            for (int64_t column = 0; column < columns; ++column) {
                for (int64_t row = 0; row < count; ++row) {
                    std::memcpy(turned.data() + (column * rows + first + row) * value_bytes,
                                &strip[(row * columns + column) * value_bytes], value_bytes);
                }
            }
        }
        return turned;
    }

    Tensor source_;
    std::mutex mutex_;
    std::map<int64_t, Kept> matrices_;
};

}  // namespace

Tensor stand_in(std::string name) {
    return {std::move(name), TensorType::f32, {0, 0, 0}, [](int64_t, std::span<std::byte> bytes) {
                std::ranges::fill(bytes, std::byte{0});
            }};
}

Tensor interleave_halves(const Tensor& tensor, int64_t group) {
    if (is_stand_in(tensor)) return tensor;
    if (group < 2 || group % 2 != 0 || tensor.shape[row_axis(tensor)] % group != 0) {
        fail("the tensor {} has the shape {}, which does not divide into the halves of heads of {}",
             tensor.name, format_shape(tensor.shape), group);
    }
    return {tensor.name, tensor.type, tensor.shape,
            rearranged(tensor, [=](const Tensor& matrix) { return interleave_rows(matrix, group); }),
            tensor.from_fp8};
}

Tensor stack(std::vector<Tensor> matrices) {
    assert(!matrices.empty());
    Tensor stacked = *std::find_if_not(matrices.begin(), matrices.end() - 1, is_stand_in);
    if (is_stand_in(stacked)) return stacked;
    for (Tensor& matrix : matrices) {
        if (is_stand_in(matrix))
            matrix = {matrix.name, stacked.type, stacked.shape, matrix.read, stacked.from_fp8};
        stacked.from_fp8 &= matrix.from_fp8;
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
    if (is_stand_in(tensor)) return tensor;
    if (first + count > tensor.shape[row_axis(tensor)]) {
        fail("the tensor {} has the shape {}, but must have at least {} rows", tensor.name,
             format_shape(tensor.shape), first + count);
    }
    Tensor slice = tensor;
    slice.shape[row_axis(tensor)] = count;
    slice.read = rearranged(tensor, [=](const Tensor& matrix) { return rows_from(matrix, first, count); });
    return slice;
}

Tensor gather_rows(const Tensor& tensor, const std::vector<int64_t>& order, int64_t length) {
    if (is_stand_in(tensor)) return tensor;
    check_runs(tensor, row_axis(tensor), order, length);
    const int64_t runs = std::ssize(order);
    Tensor gathered = tensor;
    gathered.shape[row_axis(tensor)] = runs * length;
    gathered.read = rearranged(tensor, [=](const Tensor& matrix) {
        return read_some_rows(
            matrix, runs * length, length, [=](int64_t run, int64_t row, std::span<std::byte> bytes) {
                matrix.read(run / runs * matrix.shape[1] + order[run % runs] * length + row, bytes);
            });
    });
    return gathered;
}

Tensor gather_columns(const Tensor& tensor, const std::vector<int64_t>& order, int64_t length) {
    if (is_stand_in(tensor)) return tensor;
    check_runs(tensor, 0, order, length);
    check_whole_blocks(tensor, length);
    Tensor gathered = tensor;
    gathered.shape[0] = std::ssize(order) * length;
    gathered.read = [=, run_bytes = byte_count(tensor.type, length)](int64_t first,
                                                                     std::span<std::byte> bytes) {
        const int64_t rows = std::ssize(bytes) / (std::ssize(order) * run_bytes);
        const std::vector<std::byte> stored = read_rows(tensor, first, rows);
        auto next = bytes.begin();
        for (int64_t row = 0; row < rows; ++row) {
            for (const int64_t run : order) {
                next = std::copy_n(&stored[row * tensor.row_bytes() + run * run_bytes], run_bytes, next);
            }
        }
    };
    return gathered;
}

Tensor reshaped(const Tensor& tensor, const std::vector<int64_t>& shape) {
    if (is_stand_in(tensor)) return tensor;
    Tensor result{tensor.name, tensor.type, shape, tensor.read, tensor.from_fp8};
    if (result.value_count() != tensor.value_count()) {
        fail("the tensor {} has the shape {}, but the model's settings call for {}", tensor.name,
             format_shape(tensor.shape), format_shape(shape));
    }
    if (result.row_length() == tensor.row_length()) return result;
    check_whole_blocks(tensor, result.row_length());
    result.read = [=, row_bytes = result.row_bytes()](int64_t row, std::span<std::byte> bytes) {
        const int64_t first = row * row_bytes / tensor.row_bytes();
        const int64_t skipped = row * row_bytes % tensor.row_bytes();
        const int64_t count = (skipped + std::ssize(bytes) + tensor.row_bytes() - 1) / tensor.row_bytes();
        std::copy_n(read_rows(tensor, first, count).begin() + skipped, bytes.size(), bytes.begin());
    };
    return result;
}

Tensor transposed(const Tensor& tensor) {
    if (is_stand_in(tensor)) return tensor;
    if (tensor.shape.size() < 2) {
        fail("the tensor {} has the shape {}, but must be a matrix", tensor.name, format_shape(tensor.shape));
    }
    const Tensor source = is_quantized(tensor.type) ? converted(tensor, TensorType::f16) : tensor;
    Tensor result = source;
    std::swap(result.shape[0], result.shape[1]);
    result.read = read_by_group(
        result.shape[1], result.row_bytes(),
        [turner = std::make_shared<Turner>(source)](int64_t matrix, int64_t row, std::span<std::byte> bytes) {
            turner->read(matrix, row, bytes);
        });
    return result;
}

Tensor map_values(const Tensor& tensor, const std::function<float(float)>& function) {
    if (is_stand_in(tensor)) return tensor;
    return computed_tensor(tensor.name, tensor.shape, [=](int64_t first, std::span<float> values) {
        read_floats(tensor, first, values);
        std::ranges::transform(values, values.begin(), function);
    });
}

}  // namespace taruca
