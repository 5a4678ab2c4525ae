#pragma once

#include <vulkan/vulkan.h>

namespace taruca::vulkan {

// Some drivers offer cooperative matrices on chips where they are wrong or slow, so only those that are known
// to be sound get to use them. `mixed_dots` is whether dot products of signed with unsigned bytes are native.
constexpr bool has_sound_matrices(VkDriverId driver, bool mixed_dots, int min_subgroup_size) {
    switch (driver) {
        case VK_DRIVER_ID_MESA_RADV:
        case VK_DRIVER_ID_MESA_LLVMPIPE:
            return true;
        case VK_DRIVER_ID_AMD_PROPRIETARY:
        case VK_DRIVER_ID_AMD_OPEN_SOURCE:
            return mixed_dots;  // which came with RDNA 3, as the matrix units did
        case VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS:
        case VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA:
            return min_subgroup_size >= 16;  // Xe2 and later
        default:  // NVIDIA's are right, but on an H100 our kernel is slower with them than with dot products
            return false;
    }
}

}  // namespace taruca::vulkan
