// Runs the AMX matmul on an emulation of its five instructions, over plain vectors as wide as AVX-512's.
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <random>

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

#include "backends/cpu/kernels/amx_matmul.h"

namespace taruca::cpu::emulated {
namespace {

template <TensorType type>
void expect_same_bits(int length) {
    constexpr Arithmetic arithmetic = PackedChunk<type>::arithmetic;
    constexpr int rows = 2 * matrix_unit_rows;
    constexpr int strip_bytes = PackedChunk<type>::bytes;
    std::mt19937 random(length);
    std::vector<std::byte> packed(tile_vectors * strip_bytes);
    for (std::byte& byte : packed) byte = static_cast<std::byte>(random());
    const Tile tile{packed.data(), strip_bytes};
    ChunkScales<arithmetic> scales;
    Panel<arithmetic> panel;
    PackedChunk<type>(tile).unpack_scales(length, scales);
    PackedChunk<type>(tile).unpack_levels(length, panel);
    // Random bits would make some of these NaN.
    for (int block = 0; block < arithmetic.blocks_in_chunk(); ++block) {
        for (int vector = 0; vector < tile_vectors; ++vector)
            scales.scales[block][vector] = scales.offsets[block][vector] =
                to_floats(lane_numbers() + 1 + block + vector);
    }
    std::vector<InputChunk<arithmetic>> inputs(rows);
    for (auto& input : inputs) {
        std::array<float, chunk_values> values;
        for (float& value : values) value = static_cast<float>(random() % 2001) - 1000;
        prepare_quantized<arithmetic>(values.data(), length, {reinterpret_cast<std::byte*>(&input), 0});
    }

    alignas(vector_bytes) std::array<float, rows * tile_columns> expected{};
    alignas(vector_bytes) std::array<float, rows * tile_columns> actual{};
    Prefetcher prefetcher(tile, 1, 1, 1, false);
    for (int row = 0; row < rows; row += max_quantized_rows) {
        RegisterTile<arithmetic, max_quantized_rows, tile_vectors>(scales, &inputs[row], 0)
            .multiply(panel, length, &expected[row * tile_columns], prefetcher);
    }
    multiply_on_matrix_unit(panel, scales, length, inputs.data(), rows, actual.data(), prefetcher);
    EXPECT_NE(expected.back(), 0);
    EXPECT_TRUE(actual == expected) << type_info(type).name << " of length " << length;
}

TEST(Amx, GivesTheBitsOfTheVectorKernels) {
    for (const TypeInfo& info : tensor_types) {
        with_type(info.type, []<TensorType type>() {
            if constexpr (is_quantized(type)) {
                constexpr int block_values = scheme_of(type).block_values;
                if constexpr (block_values >= 32)
                    expect_same_bits<type>(block_values == 256 ? 256 : 256 - block_values);
            }
        });
    }
}

}  // namespace
}  // namespace taruca::cpu::emulated
