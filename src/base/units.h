#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace taruca {

// Bytes from "6G", "1.5 GiB", "512mb" or "4096". Every unit is a power of 1024.
uint64_t parse_size(std::string_view text);

// Such as "1.50 GiB".
std::string format_size(uint64_t bytes);

constexpr int64_t divide_rounding_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
    return divide_rounding_up(value, multiple) * multiple;
}

class Stopwatch {
public:
    double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point start_ = Clock::now();
};

}  // namespace taruca
