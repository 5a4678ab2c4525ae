#include <fmt/format.h>

#include "formats/gguf/gguf.h"

namespace taruca {
namespace {

struct NamedId {
    uint32_t id;
    const char* name;
};

// Ids that no TensorType has, only so that an error can name them.
constexpr auto llama_cpp_types = std::to_array<NamedId>({
    {4, "q4_2"},
    {5, "q4_3"},
    {9, "q8_1"},
    {15, "q8_k"},
    {24, "i8"},
    {25, "i16"},
    {26, "i32"},
    {27, "i64"},
    {28, "f64"},
    {31, "q4_0_4_4"},
    {32, "q4_0_4_8"},
    {33, "q4_0_8_8"},
    {37, "iq4_nl_4_8"},
    {38, "iq4_nl_8_8"},
    {43, "f8_e4m3"},
});
constexpr auto ik_llama_cpp_types = std::to_array<NamedId>({
    {36, "i2_s"},        {97, "q8_0_x4"},    {98, "q8_1_x4"},     {99, "q8_2_x4"},   {134, "iq1_bn"},
    {135, "iq2_bn"},     {136, "q8_k64"},    {147, "q8_k16"},     {148, "q8_k32"},   {149, "q8_kr8"},
    {150, "q8_k128"},    {151, "q8_kv"},     {202, "q4_0_r8"},    {206, "q5_0_r4"},  {208, "q8_0_r8"},
    {210, "q2_k_r4"},    {211, "q3_k_r4"},   {212, "q4_k_r4"},    {213, "q5_k_r4"},  {214, "q6_k_r4"},
    {216, "iq2_xxs_r4"}, {217, "iq2_xs_r4"}, {218, "iq3_xxs_r4"}, {219, "iq1_s_r4"}, {220, "iq4_nl_r4"},
    {221, "iq3_s_r4"},   {222, "iq2_s_r4"},  {223, "iq4_xs_r8"},  {229, "iq1_m_r4"}, {230, "bf16_r16"},
    {233, "q6_0_r4"},    {335, "iq2_bn_r4"}, {337, "iq2_k_r4"},   {338, "iq3_k_r4"}, {339, "iq4_k_r4"},
    {340, "iq5_k_r4"},   {344, "iq4_ks_r4"}, {352, "iq5_ks_r4"},  {353, "mxfp4_r8"}, {397, "q8_k_r16"},
    {398, "q8_kv_r8"},   {399, "q8_k_r8"},
});

}  // namespace

std::optional<TensorType> gguf_tensor_type(uint32_t id) {
    for (const TypeInfo& info : tensor_types) {
        if (static_cast<uint32_t>(info.type) == id && has_gguf_id(info.type)) return info.type;
    }
    return std::nullopt;
}

std::string gguf_type_name(uint32_t id) {
    if (const auto type = gguf_tensor_type(id)) return std::string(type_info(*type).name);
    for (const NamedId& type : llama_cpp_types) {
        if (type.id == id) return type.name;
    }
    for (const NamedId& type : ik_llama_cpp_types) {
        if (type.id == id) return fmt::format("{} (ik_llama.cpp)", type.name);
    }
    return fmt::format("unknown type {}", id);
}

}  // namespace taruca
