#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace taruca {

// The number formats that Taruca computes with. The values are GGUF's ids.
enum class TensorType : uint32_t {
    f32 = 0,
    f16 = 1,
    q4_0 = 2,
    q4_1 = 3,
    q5_0 = 6,
    q5_1 = 7,
    q8_0 = 8,
    q2_k = 10,
    q3_k = 11,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    iq2_xxs = 16,
    iq2_xs = 17,
    iq3_xxs = 18,
    iq1_s = 19,
    iq4_nl = 20,
    iq3_s = 21,
    iq2_s = 22,
    iq4_xs = 23,
    iq1_m = 29,
    bf16 = 30,
    tq1_0 = 34,
    tq2_0 = 35,
    mxfp4 = 39,
    nvfp4 = 40,
    q1_0 = 41,
    q2_0 = 42,
    q6_0 = 133,
    iq2_k = 137,
    iq3_k = 138,
    iq4_k = 139,
    iq5_k = 140,
    iq6_k = 141,
    pq2_0 = 142,
    ptq1_0 = 143,
    iq4_ks = 144,
    iq2_ks = 145,
    iq4_kss = 146,
    iq5_ks = 152,
    iq2_kt = 153,
    iq3_kt = 154,
    iq4_kt = 155,
    iq3_ks = 156,
    iq2_kl = 157,
    iq1_kt = 158,

    // GGUF has no ids for the integers of quantized folders. These are named by their bits and their block.
    sym4_32 = 1 << 16,
    int2_64,
    int3_64,
    int4_32,
    int4_64,
    int4_128,
    int5_64,
    int6_64,
    int8_32,
    int8_64,
    int8_128,
};

struct TypeInfo {
    TensorType type;
    std::string_view name;
    int block_values;
    int block_bytes;
    int row_scale_bytes = 0;  // a Tensor has these at the start of each block, and a file once for each row
};

inline constexpr auto tensor_types = std::to_array<TypeInfo>({
    {TensorType::f32, "f32", 1, 4},
    {TensorType::f16, "f16", 1, 2},
    {TensorType::bf16, "bf16", 1, 2},
    {TensorType::q8_0, "q8_0", 32, 34},
    {TensorType::q4_0, "q4_0", 32, 18},
    {TensorType::q4_1, "q4_1", 32, 20},
    {TensorType::q5_0, "q5_0", 32, 22},
    {TensorType::q5_1, "q5_1", 32, 24},
    {TensorType::q2_k, "q2_k", 256, 84},
    {TensorType::q3_k, "q3_k", 256, 110},
    {TensorType::q4_k, "q4_k", 256, 144},
    {TensorType::q5_k, "q5_k", 256, 176},
    {TensorType::q6_k, "q6_k", 256, 210},
    {TensorType::iq1_s, "iq1_s", 256, 50},
    {TensorType::iq1_m, "iq1_m", 256, 56},
    {TensorType::iq2_xxs, "iq2_xxs", 256, 66},
    {TensorType::iq2_xs, "iq2_xs", 256, 74},
    {TensorType::iq2_s, "iq2_s", 256, 82},
    {TensorType::iq3_xxs, "iq3_xxs", 256, 98},
    {TensorType::iq3_s, "iq3_s", 256, 110},
    {TensorType::iq4_nl, "iq4_nl", 32, 18},
    {TensorType::iq4_xs, "iq4_xs", 256, 136},
    {TensorType::tq1_0, "tq1_0", 256, 54},
    {TensorType::tq2_0, "tq2_0", 256, 66},
    {TensorType::mxfp4, "mxfp4", 32, 17},
    {TensorType::nvfp4, "nvfp4", 64, 36},
    {TensorType::q1_0, "q1_0", 128, 18},
    {TensorType::q2_0, "q2_0", 64, 18},
    {TensorType::pq2_0, "pq2_0", 128, 34},
    {TensorType::ptq1_0, "ptq1_0", 128, 28},
    {TensorType::q6_0, "q6_0", 32, 26},
    {TensorType::iq2_k, "iq2_k", 256, 76},
    {TensorType::iq3_k, "iq3_k", 256, 110},
    {TensorType::iq4_k, "iq4_k", 256, 144},
    {TensorType::iq5_k, "iq5_k", 256, 176},
    {TensorType::iq6_k, "iq6_k", 256, 212},
    {TensorType::iq2_ks, "iq2_ks", 256, 72, 2},
    {TensorType::iq2_kl, "iq2_kl", 256, 88, 2},
    {TensorType::iq3_ks, "iq3_ks", 256, 104, 2},
    {TensorType::iq4_kss, "iq4_kss", 256, 132, 4},
    {TensorType::iq4_ks, "iq4_ks", 256, 140, 4},
    {TensorType::iq5_ks, "iq5_ks", 256, 172, 4},
    {TensorType::iq1_kt, "iq1_kt", 256, 60, 4},
    {TensorType::iq2_kt, "iq2_kt", 256, 72, 4},
    {TensorType::iq3_kt, "iq3_kt", 256, 104, 4},
    {TensorType::iq4_kt, "iq4_kt", 256, 132, 4},
    {TensorType::sym4_32, "sym4_32", 32, 18},
    {TensorType::int2_64, "int2_64", 64, 20},
    {TensorType::int3_64, "int3_64", 64, 28},
    {TensorType::int4_32, "int4_32", 32, 20},
    {TensorType::int4_64, "int4_64", 64, 36},
    {TensorType::int4_128, "int4_128", 128, 68},
    {TensorType::int5_64, "int5_64", 64, 44},
    {TensorType::int6_64, "int6_64", 64, 52},
    {TensorType::int8_32, "int8_32", 32, 36},
    {TensorType::int8_64, "int8_64", 64, 68},
    {TensorType::int8_128, "int8_128", 128, 132},
});

constexpr const TypeInfo& type_info(TensorType type) {
    const TypeInfo* info = tensor_types.data();
    while (info->type != type) ++info;
    return *info;
}

// `values` must be a whole number of blocks.
constexpr int64_t byte_count(TensorType type, int64_t values) {
    return values / type_info(type).block_values * type_info(type).block_bytes;
}

constexpr bool is_quantized(TensorType type) {
    return type_info(type).block_values > 1;
}

constexpr bool has_gguf_id(TensorType type) {
    return type < TensorType::sym4_32;
}

// Calls `action.template operator()<type>()`, which turns a run-time type into a template argument.
template <size_t index = 0, class Action>
constexpr auto with_type(TensorType type, const Action& action) {
    if constexpr (index + 1 < tensor_types.size()) {
        constexpr TensorType candidate = tensor_types[index].type;
        if (type != candidate) return with_type<index + 1>(type, action);
    }
    return action.template operator()<tensor_types[index].type>();
}

// In either case: "q4_0" or "Q4_0".
std::optional<TensorType> find_tensor_type(std::string_view name);

}  // namespace taruca
