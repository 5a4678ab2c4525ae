#pragma once

#include <sys/sysctl.h>

#include <array>
#include <cstdint>
#include <string>

// The kernel's settings, by the names that sysctl(8) shows. One that is absent gives 0 or nothing.
namespace taruca::macos {

// Of 32 or 64 bits: every Mac is little-endian.
inline uint64_t system_number(const std::string& name) {
    uint64_t value = 0;
    size_t bytes = sizeof value;
    return sysctlbyname(name.c_str(), &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

inline std::string system_text(const std::string& name) {
    std::array<char, 128> text{};
    size_t bytes = text.size() - 1;
    return sysctlbyname(name.c_str(), text.data(), &bytes, nullptr, 0) == 0 ? text.data() : "";
}

}  // namespace taruca::macos
