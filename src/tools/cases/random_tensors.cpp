#include "tools/cases/random_tensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backends/gpu/weight_layout.h"
#include "tensor/blocks.h"
#include "tensor/quantize.h"
#include "tensor/scheme.h"

namespace taruca {
namespace {

// Blocks of very different sizes would hide each other's errors.
bool has_moderate_values(TensorType type, std::span<const std::byte> block) {
    std::vector<float> values(type_info(type).block_values);
    dequantize(type, block, values);
    return std::ranges::all_of(values, [](float value) { return std::abs(value) <= 4; }) &&
           std::ranges::any_of(values, [](float value) { return std::abs(value) >= 0.25F; });
}

// Sets as many bytes to `filler` as leave the block moderate, which spares its scales.
std::vector<std::byte> filled(TensorType type, std::vector<std::byte> block, std::byte filler) {
    for (std::byte& byte : block) {
        const std::byte original = std::exchange(byte, filler);
        if (!has_moderate_values(type, block)) byte = original;
    }
    return block;
}

bool has_subnormal_scales(TensorType type, std::span<const std::byte> bytes) {
    Block block{};
    with_type(type, [&]<TensorType known>() {
        if constexpr (is_quantized(known) && gpu::has_layout(known))
            read_block<known>(bytes.data(), 0, block);
    });
    const int exponent_bits = scheme_of(type).scale_format == ScaleFormat::e4m3 ? 0x78 : 0x7C00;
    return ((block.scale | block.offset) & exponent_bits) == 0;
}

}  // namespace

std::vector<std::byte> RandomTensors::random_block(TensorType type) {
    std::vector<std::byte> block(type_info(type).block_bytes);
    do {
        for (std::byte& byte : block) byte = static_cast<std::byte>(generator_());
        if (scheme_of(type).has_zero_points && generator_() % 2 == 0)
            block[3] |= std::byte{zero_point_mark >> 8};
    } while (!has_moderate_values(type, block));
    return block;
}

Tensor RandomTensors::weights(TensorType type, std::vector<int64_t> shape) {
    if (type == TensorType::f32) return normal(std::move(shape), 0, 1);
    if (!is_quantized(type)) {
        // With no finer steps than these, they stay exact as 16-bit integers.
        std::vector<float> values = read_floats(normal(shape, 0, 1));
        for (float& value : values) value = std::round(value * 1024) / 1024;
        return converted(tensor_from_floats("random", std::move(shape), values), type);
    }

    constexpr std::array<uint8_t, 6> fillers{0x00, 0xFF, 0x7F, 0x80, 0x77, 0xAA};
    std::vector<std::vector<std::byte>> blocks(61);
    for (size_t index = 0; index < blocks.size(); ++index) {
        blocks[index] = random_block(type);
        if (index < fillers.size()) blocks[index] = filled(type, blocks[index], std::byte{fillers[index]});
    }
    const Tensor outline{"", type, shape};
    std::vector<std::byte> bytes;
    for (size_t row = 0; row < outline.row_count(); ++row) {
        for (int64_t first = 0; first < outline.row_length(); first += type_info(type).block_values) {
            const auto& block = blocks[row < fillers.size() ? row : generator_() % blocks.size()];
            bytes.insert(bytes.end(), block.begin(), block.end());
        }
    }
    return tensor_from_bytes("random", type, std::move(shape), std::move(bytes));
}

Tensor RandomTensors::subnormal_weights(TensorType type, std::vector<int64_t> shape) {
    if (!is_quantized(type)) return converted(normal(std::move(shape), 0, 1e-5F), type);
    std::vector<std::byte> bytes;
    std::vector<std::byte> block(type_info(type).block_bytes);
    for (const Tensor outline{"", type, shape}; std::ssize(bytes) < static_cast<int64_t>(outline.bytes());) {
        for (std::byte& byte : block) byte = static_cast<std::byte>(generator_());
        if (has_subnormal_scales(type, block)) bytes.insert(bytes.end(), block.begin(), block.end());
    }
    return tensor_from_bytes("subnormal", type, std::move(shape), std::move(bytes));
}

Tensor RandomTensors::normal(std::vector<int64_t> shape, float mean, float deviation) {
    std::vector<float> values(Tensor{"", TensorType::f32, shape}.bytes() / sizeof(float));
    std::normal_distribution<float> distribution(mean, deviation);
    for (float& value : values) value = distribution(generator_);
    return tensor_from_floats("random", std::move(shape), values);
}

Tensor RandomTensors::exact_inputs(int64_t width, int64_t rows, int block, float blur) {
    std::vector<float> values;
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t index = 0; index < width; ++index) {
            float level = static_cast<float>(generator_() % 253) - 126;
            level += blur * (static_cast<float>(generator_() % 3) - 1);
            const int64_t length = std::min<int64_t>(block, width - index / block * block);
            if (index % block == row * 13 % length) level = level < 0 ? -127 : 127;
            if (row < 2) level = row == 0 ? 127 : -127;
            values.push_back(std::ldexp(level, -10 - static_cast<int>((row + index / block) % 3)));
        }
    }
    return tensor_from_floats("inputs", {width, rows}, values);
}

}  // namespace taruca
