#include "tensor/tensor_transforms.h"

#include <numeric>

#include "support/support.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

using testing::fails_with;

// Its values count up from `first`.
Tensor counting(const std::vector<int64_t>& shape, float first = 0) {
    std::vector<float> values(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    std::iota(values.begin(), values.end(), first);
    return tensor_from_floats("counting", shape, values);
}

// Loaders read in pieces of any size, so every range of rows must give the same values.
void expect_values(const Tensor& tensor, const std::vector<float>& expected) {
    const int64_t length = tensor.row_length();
    ASSERT_EQ(tensor.row_count() * length, std::ssize(expected));
    for (int64_t first = 0; first < tensor.row_count(); ++first) {
        for (int64_t end = first + 1; end <= tensor.row_count(); ++end) {
            std::vector<float> values((end - first) * length);
            read_floats(tensor, first, values);
            EXPECT_EQ(values,
                      std::vector(expected.begin() + first * length, expected.begin() + end * length));
        }
    }
}

TEST(TensorTransforms, InterleavesRowsAndBiasesAlike) {
    const std::vector<float> order = {0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11};
    expect_values(interleave_halves(counting({1, 12}), 6), order);
    expect_values(interleave_halves(counting({12}), 6), order);
    expect_values(interleave_halves(counting({2, 4}), 4), {0, 1, 4, 5, 2, 3, 6, 7});
}

TEST(TensorTransforms, Stacks) {
    const Tensor stacked = stack({counting({2, 2}), counting({2, 2}, 10), counting({2, 2}, 20)});
    EXPECT_EQ(format_shape(stacked.shape), "[2, 2, 3]");
    expect_values(stacked, {0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23});
}

TEST(TensorTransforms, SlicesEachMatrix) {
    expect_values(slice_rows(counting({2, 3, 2}), 1, 2), {2, 3, 4, 5, 8, 9, 10, 11});
    expect_values(slice_rows(counting({5}), 1, 2), {1, 2});
}

TEST(TensorTransforms, Gathers) {
    expect_values(gather_rows(counting({1, 6, 2}), {2, 0}, 2), {4, 5, 0, 1, 10, 11, 6, 7});
    expect_values(gather_rows(counting({3}), {2, 0, 1}), {2, 0, 1});
    expect_values(gather_columns(counting({6, 2}), {2, 0}, 2), {4, 5, 0, 1, 10, 11, 6, 7});
}

TEST(TensorTransforms, ReshapesAndMapsValues) {
    expect_values(reshaped(counting({3, 2}), {2, 3}), {0, 1, 2, 3, 4, 5});
    expect_values(map_values(counting({2, 2}), std::negate()), {0, -1, -2, -3});
}

TEST(TensorTransforms, TransposesEachMatrix) {
    expect_values(transposed(counting({3, 2, 2})), {0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11});
    const Tensor quantized = converted(counting({64, 3}), TensorType::q8_0);
    expect_values(transposed(quantized), read_floats(transposed(converted(quantized, TensorType::f16))));
}

// A matrix that has been let go must be read again.
TEST(TensorTransforms, TurnsAMatrixOnceAndLetsItGoThoughSomeRowsAreNeverRead) {
    const Tensor stored = counting({96, 32, 2});
    int reads = 0;
    Tensor counted = stored;
    counted.read = [&](int64_t row, std::span<std::byte> bytes) {
        ++reads;
        stored.read(row, bytes);
    };
    const Tensor turned = transposed(counted);
    for (const Tensor& part : {turned, slice_rows(turned, 5, 7), gather_rows(turned, {9, 1, 4}, 3),
                               slice_rows(converted(slice_rows(turned, 32, 64), TensorType::q8_0), 1, 21)}) {
        for (int pass = 0; pass < 2; ++pass) {
            reads = 0;
            std::vector<std::byte> bytes(part.row_bytes());
            for (int64_t row = 0; row < part.row_count(); ++row) part.read(row, bytes);
            EXPECT_EQ(reads, 2) << format_shape(part.shape);
        }
    }
}

TEST(TensorTransforms, NamesATensorThatDoesNotSuit) {
    EXPECT_TRUE(fails_with([] { interleave_halves(counting({2, 6}), 4); }, {"counting", "[2, 6]"}));
    EXPECT_TRUE(fails_with([] { interleave_halves(counting({2, 6}), 3); }, {"counting", "3"}));
    EXPECT_TRUE(fails_with([] { stack({counting({2, 2}), counting({2, 3})}); }, {"[2, 2]", "[2, 3]"}));
    EXPECT_TRUE(fails_with([] { slice_rows(counting({2, 3}), 2, 2); }, {"counting", "4 rows"}));
    EXPECT_TRUE(fails_with([] { gather_rows(counting({2, 3}), {1}, 2); }, {"counting", "4 rows"}));
    EXPECT_TRUE(
        fails_with([] { gather_columns({"w", TensorType::q8_0, {64, 1}}, {0}, 16); }, {"q8_0", "16"}));
    EXPECT_TRUE(fails_with([] { reshaped(counting({2, 3}), {4, 2}); }, {"[2, 3]", "[4, 2]"}));
    EXPECT_TRUE(fails_with([] { slice_rows({"bias", TensorType::q8_0, {64}}, 0, 32); }, {"bias", "q8_0"}));
}

// A wrong claim would have a back end cut the values to four bits.
TEST(TensorTransforms, ClaimFp8OnlyWhereEveryValueWas) {
    const Tensor plain = converted(counting({2, 4}), TensorType::f16);
    Tensor fp8 = plain;
    fp8.from_fp8 = true;
    for (const Tensor& moved : {interleave_halves(fp8, 4), reshaped(fp8, {4, 2}), transposed(fp8),
                                slice_rows(fp8, 1, 2), stack({stand_in(""), fp8, stand_in(""), fp8})})
        EXPECT_TRUE(moved.from_fp8) << format_shape(moved.shape);
    for (const Tensor& other : {stack({fp8, plain}), stack({plain, fp8}), converted(fp8, TensorType::bf16),
                                map_values(fp8, [](float value) { return value / 3; })})
        EXPECT_FALSE(other.from_fp8) << format_shape(other.shape);
}

}  // namespace
}  // namespace taruca
