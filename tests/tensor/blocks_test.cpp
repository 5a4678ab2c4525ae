// The expected values come from the gguf package, by way of tests/oracle/make_expected_blocks.py.
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "os/file.h"
#include "support/support.h"
#include "tensor/hadamard.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

constexpr size_t count = 512;

std::vector<float> floats_at(const std::string& bytes, size_t offset) {
    std::vector<float> values(count);
    std::memcpy(values.data(), &bytes.at(offset), count * sizeof(float));
    return values;
}

TEST(Blocks, EveryTypeUnpacksExactlyAsTheGgufPackageDoes) {
    for (const TypeInfo& info : tensor_types) {
        // The package lacks the later ones. See formats/gguf_test.cpp and e2e/test_integer_folders.py.
        if (info.type == TensorType::f32 || info.type > TensorType::nvfp4) continue;
        const std::string file = read_file(fmt::format("tests/data/blocks/{}.unpacked", info.name));
        const size_t size = byte_count(info.type, count);
        ASSERT_EQ(file.size(), size + count * sizeof(float));
        std::vector<float> values(count);
        dequantize(info.type, std::as_bytes(std::span(file)).first(size), values);
        EXPECT_EQ(values, floats_at(file, size)) << info.name;
    }
}

TEST(Blocks, QuantizingGivesTheGgufPackagesBytes) {
    for (const TensorType type : {TensorType::q8_0, TensorType::q4_0}) {
        const std::string file =
            read_file(fmt::format("tests/data/blocks/{}.quantized", type_info(type).name));
        std::string bytes(byte_count(type, count), '\0');
        quantize(type, floats_at(file, 0), std::as_writable_bytes(std::span(bytes)));
        EXPECT_EQ(bytes, file.substr(count * sizeof(float))) << type_info(type).name;
    }
}

TEST(Hadamard, MultipliesEachRunBySylvestersMatrix) {
    for (const auto& [head_size, run] : {std::pair{64, 64U}, std::pair{96, 32U}}) {
        std::vector<float> values(192);
        values[run + 5] = 1;
        hadamard_transform(values, head_size);
        for (unsigned index = 0; index < values.size(); ++index) {
            const float sign = std::popcount(index % run & 5U) % 2 == 0 ? 1 : -1;
            EXPECT_FLOAT_EQ(values[index], index / run == 1 ? sign / std::sqrt(run) : 0) << index;
        }
    }
}

TEST(Blocks, QuantizingDoesNotHideNan) {
    for (const TensorType type : {TensorType::q8_0, TensorType::q4_0}) {
        std::vector<float> values(32, 1.0F);
        values[5] = NAN;
        EXPECT_TRUE(std::isnan(read_floats(converted(tensor_from_floats("", {32}, values), type))[5]));
    }
}

}  // namespace
}  // namespace taruca
