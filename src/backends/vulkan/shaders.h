#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace taruca::vulkan {

// The SPIR-V of shaders/NAME.comp. NAME_dots is that with integer dot products, and is empty if the
// compiler lacked them. cmake/vulkan.cmake writes this function.
std::span<const uint32_t> shader_code(std::string_view name);

}  // namespace taruca::vulkan
