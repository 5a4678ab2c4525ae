#include "models/map_weights.h"

#include <gtest/gtest.h>

#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr int64_t inputs = 64;
constexpr int64_t outputs = 8;

template <class Item>
ByteTensor stored(ByteTensor::Format format, const std::vector<int64_t>& shape,
                  const std::vector<Item>& items) {
    return {format, shape, [=](int64_t first, std::span<std::byte> bytes) {
                std::ranges::copy(
                    std::as_bytes(std::span(items).subspan(first * shape[0])).first(bytes.size()),
                    bytes.begin());
            }};
}

void map_doubled(const Mapping& model) {
    model.put("doubled.weight",
              map_values(model.take("layer.weight"), [](float value) { return 2 * value; }));
}

std::vector<float> doubled(const HuggingFaceFolder& folder) {
    const Checkpoint mapped = map_weights(folder, {.name = "doubling", .map = map_doubled});
    EXPECT_EQ(mapped.tensors.size(), 1);
    return read_floats(mapped.tensors.at("doubled.weight"));
}

TEST(MapWeights, AMatrixThatBecomesFloatsLeavesItsActivationOrder) {
    using enum ByteTensor::Format;
    // The inputs take turns in two groups, whose scales are 1 and 4. Every zero point is 1.
    std::vector<int32_t> groups(inputs);
    for (int input = 0; input < inputs; ++input) groups[input] = input % 2;
    std::vector<float> scales(outputs, 1);
    scales.resize(2 * outputs, 4);
    HuggingFaceFolder folder;
    folder.config.values.set("quantization_config.quant_method", "gptq");
    folder.checkpoint.tensors["layer.scales"] = tensor_from_floats("layer.scales", {outputs, 2}, scales);
    folder.checkpoint.byte_tensors = {
        {"layer.qweight",
         stored(i32, {outputs, inputs / 8}, std::vector<int32_t>(outputs * inputs / 8, 0x76543210))},
        {"layer.qzeros", stored(i32, {1, 2}, std::vector<int32_t>(2))},
        {"layer.g_idx", stored(i32, {inputs}, groups)}};

    std::vector<float> expected(inputs * outputs);
    for (int index = 0; index < inputs * outputs; ++index)
        expected[index] = static_cast<float>(2 * (index % 8 - 1) * (index % 2 == 0 ? 1 : 4));
    EXPECT_EQ(doubled(folder), expected);
}

TEST(MapWeights, AMatrixThatBecomesFloatsTakesInItsScale) {
    using enum ByteTensor::Format;
    HuggingFaceFolder folder;
    folder.checkpoint.tensors["layer.weight_scale_2"] = tensor_from_floats("", {1}, std::vector{3.0F});
    // NVFP4, whose codes and block scales all stand for 1.
    folder.checkpoint.byte_tensors = {
        {"layer.weight",
         stored(integer, {inputs / 2, outputs}, std::vector<uint8_t>(inputs / 2 * outputs, 0x22))},
        {"layer.weight_scale",
         stored(e4m3, {inputs / 16, outputs}, std::vector<uint8_t>(inputs / 16 * outputs, 0x38))}};
    EXPECT_EQ(doubled(folder), std::vector<float>(inputs * outputs, 6));
}

}  // namespace
}  // namespace taruca
