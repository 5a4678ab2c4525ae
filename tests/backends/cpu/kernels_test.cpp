// Inputs that the operations' cases do not have.
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/workspace.h"
#include "base/half.h"

namespace taruca::cpu {
namespace {

// A list with one value puts it at the largest level, where the sum of a weight and an input could overflow.
TEST(Kernels, MultiplyLoneValuesOfSixteenBitWeightsExactly) {
    constexpr int inputs = 16;
    constexpr int rows = 23;
    constexpr float weight = 1.9375F;
    for (const InstructionSet& set : usable_instruction_sets()) {
        const MatmulKernels matmul = set.kernels->matmul(TensorType::f16);
        const int columns = set.kernels->tile_columns;
        const int strip_columns = columns / tile_vectors;
        const int64_t strip_bytes = packed_column_bytes(TensorType::f16, inputs) * strip_columns;
        Arena memory(1 << 20);

        std::vector<uint16_t> weights(columns * inputs);
        for (int column = 0; column < columns; ++column)
            weights[column * inputs + column % inputs] = float_to_half(weight);
        auto* const packed = memory.take<std::byte>(tile_vectors * strip_bytes);
        for (int strip = 0; strip < tile_vectors; ++strip) {
            const auto* own = reinterpret_cast<const std::byte*>(&weights[strip * strip_columns * inputs]);
            if (matmul.pack != nullptr) {
                matmul.pack(own, inputs, packed + strip * strip_bytes);
            } else {
                pack_strip(TensorType::f16, own, inputs, strip_columns, packed + strip * strip_bytes);
            }
        }
        auto* const prepared = memory.take<std::byte>(rows * matmul.chunk_bytes);
        for (int row = 0; row < rows; ++row) {
            std::vector<float> values(inputs);
            values[row % inputs] = 127;
            matmul.prepare(values.data(), inputs, {prepared + row * matmul.chunk_bytes, 0});
        }

        const std::span<float> sums = memory.make<float>(rows * columns);
        matmul.multiply({{packed, strip_bytes}, inputs, {prepared, 0}, rows, sums.data()});
        for (int index = 0; index < rows * columns; ++index) {
            const bool meet = index / columns % inputs == index % columns % inputs;
            ASSERT_EQ(sums[index], meet ? 127 * weight : 0) << set.name << " at " << index;
        }
    }
}

TEST(Kernels, PackKQuantsAsThePlainCodeDoes) {
    constexpr int inputs = 3 * chunk_values;
    std::mt19937 random(1);
    for (const InstructionSet& set : usable_instruction_sets()) {
        for (const TensorType type : {TensorType::q4_k, TensorType::q6_k}) {
            const int columns = set.kernels->tile_columns / tile_vectors;
            std::vector<std::byte> rows(int64_t{columns} * 3 * type_info(type).block_bytes);
            for (std::byte& byte : rows) byte = static_cast<std::byte>(random());
            std::vector<std::byte> expected(packed_column_bytes(type, inputs) * columns);
            std::vector<std::byte> actual(expected.size());
            pack_strip(type, rows.data(), inputs, columns, expected.data());
            set.kernels->matmul(type).pack(rows.data(), inputs, actual.data());
            EXPECT_TRUE(actual == expected) << set.name << ", " << type_info(type).name;
        }
    }
}

}  // namespace
}  // namespace taruca::cpu
