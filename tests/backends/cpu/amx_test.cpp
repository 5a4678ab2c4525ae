// Runs the AMX matmuls on an emulation of its five instructions, over plain vectors as wide as AVX-512's.
#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/workspace.h"
#include "tools/cases/random_tensors.h"

#define TARUCA_ISA emulated
#define TARUCA_ISA_scalar
#define TARUCA_VECTOR_BYTES 64
#include "backends/cpu/kernels/register_tile.h"

namespace taruca::cpu::emulated {

// As Intel's manual defines them. Shapes that would fault there fail the test.
class TileRegisters {
public:
    struct Shapes {
        uint16_t row_bytes[16] = {};
        uint8_t rows[16] = {};
    };

    explicit TileRegisters(const Shapes& shapes) : shapes_(shapes) {
        for (int tile = 0; tile < 16; ++tile) {
            EXPECT_LE(shapes.rows[tile], tile < 8 ? 16 : 0);
            EXPECT_LE(shapes.row_bytes[tile], tile < 8 ? 64 : 0);
        }
    }

    template <int tile>
    void zero() {
        tiles_[tile] = {};
    }

    template <int tile>
    void load(const void* rows, int64_t stride) {
        for (int row = 0; row < shapes_.rows[tile]; ++row)
            std::memcpy(&tiles_[tile][row], static_cast<const char*>(rows) + row * stride,
                        shapes_.row_bytes[tile]);
    }

    template <int tile>
    void store(void* rows, int64_t stride) {
        for (int row = 0; row < shapes_.rows[tile]; ++row)
            std::memcpy(static_cast<char*>(rows) + row * stride, &tiles_[tile][row], shapes_.row_bytes[tile]);
    }

    template <int sums, int inputs, int weights>
    void multiply() {
        static_assert(sums != inputs && sums != weights && inputs != weights);
        ASSERT_EQ(shapes_.rows[sums], shapes_.rows[inputs]);
        ASSERT_EQ(shapes_.row_bytes[sums], shapes_.row_bytes[weights]);
        ASSERT_EQ(shapes_.row_bytes[inputs], 4 * shapes_.rows[weights]);
        for (int row = 0; row < shapes_.rows[sums]; ++row) {
            const auto* left = reinterpret_cast<const int8_t*>(&tiles_[inputs][row]);
            for (int step = 0; step < shapes_.rows[weights]; ++step) {
                const auto* right = reinterpret_cast<const int8_t*>(&tiles_[weights][step]);
                int32_t* const own = tiles_[sums][row].data();
                for (int byte = 0; byte < shapes_.row_bytes[sums]; ++byte)
                    own[byte / 4] += left[4 * step + byte % 4] * right[byte];
            }
        }
    }

private:
    Shapes shapes_;
    std::array<std::array<std::array<int32_t, 16>, 16>, 8> tiles_{};
};

}  // namespace taruca::cpu::emulated

#include "backends/cpu/kernels/amx_int16_matmul.h"
#include "backends/cpu/kernels/amx_matmul.h"

namespace taruca::cpu::emulated {
namespace {

constexpr int max_chunks = 3;
constexpr int rows = 3 * square_rows + 5;  // the last run overlaps

// The plain kernels' vectors are narrower, so they take the tile's columns a few at a time.
std::vector<float> sums_of(const MatmulKernels& kernels, int columns, const Tensor& weights) {
    const auto inputs = static_cast<int>(weights.row_length());
    const int strip_columns = columns / tile_vectors;
    const int64_t strip_bytes = packed_column_bytes(weights.type, inputs) * strip_columns;
    Arena memory(1 << 20);
    const PreparedRows prepared{memory.take<std::byte>(max_chunks * rows * kernels.chunk_bytes),
                                rows * kernels.chunk_bytes};
    const std::vector<float> values = read_floats(RandomTensors().exact_inputs(inputs, rows, 16, 0.4F));
    for (int row = 0; row < rows; ++row)
        kernels.prepare(&values[row * inputs], inputs,
                        {prepared.data + row * kernels.chunk_bytes, prepared.chunk_stride});

    std::vector<float> all(rows * tile_columns);
    auto* const packed = memory.take<std::byte>(tile_vectors * strip_bytes);
    std::vector<std::byte> stored(strip_columns * weights.row_bytes());
    for (int first = 0; first < tile_columns; first += columns) {
        for (int strip = 0; strip < tile_vectors; ++strip) {
            weights.read(first + strip * strip_columns, stored);
            if (kernels.pack != nullptr) {
                kernels.pack(stored.data(), inputs, packed + strip * strip_bytes);
            } else {
                pack_strip(weights.type, stored.data(), inputs, strip_columns, packed + strip * strip_bytes);
            }
        }
        const std::span<float> sums = memory.make<float>(rows * columns);
        kernels.multiply({{packed, strip_bytes}, inputs, prepared, rows, sums.data()});
        for (int row = 0; row < rows; ++row)
            std::copy_n(&sums[row * columns], columns, &all[row * tile_columns + first]);
    }
    return all;
}

void expect_same_bits(TensorType type, const MatmulKernels& on_squares) {
    const Kernels& plain = *usable_instruction_sets().front().kernels;
    const Tensor weights = RandomTensors().weights(type, {2 * chunk_values, tile_columns});
    const std::vector<float> expected = sums_of(plain.matmul(type), plain.tile_columns, weights);
    EXPECT_NE(expected.back(), 0);
    EXPECT_TRUE(sums_of(on_squares, tile_columns, weights) == expected) << type_info(type).name;
}

TEST(Amx, GivesTheBitsOfTheVectorKernels) {
    for (const TypeInfo& info : tensor_types) {
        with_type(info.type, []<TensorType type>() {
            if constexpr (is_int16(type)) {
                expect_same_bits(type, {sizeof(Int16Chunk), prepare_int16, multiply_int16_squares, nullptr,
                                        pack_int16_strip<type>});
            } else if constexpr (is_quantized(type)) {
                constexpr Arithmetic arithmetic = PackedChunk<type>::arithmetic;
                if constexpr (arithmetic.block_values >= 32) {
                    expect_same_bits(type, {sizeof(InputChunk<arithmetic>), prepare_quantized<arithmetic>,
                                            multiply_quantized_squares<type>});
                }
            }
        });
    }
}

// The operations' cases have too few rows to bring some types onto a real processor's AMX.
TEST(Amx, EveryInstructionSetHereAgreesOnManyRowsAndAShortChunk) {
    const std::vector<InstructionSet> sets = usable_instruction_sets();
    for (const TypeInfo& info : tensor_types) {
        const int inputs = 2 * chunk_values + std::max(info.block_values, 32);
        const Tensor weights = RandomTensors().weights(info.type, {inputs, tile_columns});
        const auto sums_with = [&](const InstructionSet& set) {
            return sums_of(set.kernels->matmul(info.type), set.kernels->tile_columns, weights);
        };
        const std::vector<float> expected = sums_with(sets.front());
        for (const InstructionSet& set : std::span(sets).subspan(1))
            EXPECT_TRUE(sums_with(set) == expected) << set.name << ", " << info.name;
    }
}

}  // namespace
}  // namespace taruca::cpu::emulated
