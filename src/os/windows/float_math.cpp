// The functions of floats that logits depend on. mingw-w64's round otherwise than glibc's, so these take
// their place, with the polynomials that glibc has from Arm's Optimized Routines. Each works in doubles, and
// rounds once.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace taruca {
namespace {

// `quarters` is how many quarter turns to add.
float sine_after(float angle, int quarters) {
    if (!std::isfinite(angle)) return angle - angle;
    // Each of the first two parts of pi / 2 has 24 bits, so that its multiples are exact in a long double.
    constexpr long double parts[] = {0x1.921fb4p0L, 0x1.4442dp-24L, 0x1.8469898cc51701b839a2p-48L};
    constexpr float largest = 0x1p39F;
    if (std::abs(angle) > largest)
        return static_cast<float>(quarters == 0 ? std::sin(1.0L * angle) : std::cos(1.0L * angle));
    const auto turns = static_cast<int64_t>(angle * 0x1.45f306dc9c883p-1 + (angle < 0 ? -0.5 : 0.5));
    long double rest = angle;
    if (std::abs(angle) < 120) {
        rest -= turns * static_cast<long double>(0x1.921fb54442d18p0);  // glibc makes do with a double here
    } else {
        for (const long double part : parts) rest -= turns * part;
    }

    const auto x = static_cast<double>(rest);
    const double square = x * x;
    const int64_t quadrant = turns + quarters;
    const double value =
        quadrant % 2 == 0
            ? x * (1 + square * (-0x1.555545995a603p-3 +
                                 square * (0x1.1107605230bc4p-7 - square * 0x1.994eb3774cf24p-13)))
            : 1 + square * (-0x1.ffffffd0c621cp-2 +
                            square * (0x1.55553e1068f19p-5 +
                                      square * (-0x1.6c087e89a359dp-10 + square * 0x1.99343027bf8c3p-16)));
    return static_cast<float>((quadrant & 2) == 0 ? value : -value);
}

// 2 to the power of each 32nd.
constexpr std::array<double, 32> powers_of_two = [] {
    std::array<double, 32> powers{};
    for (int step = 0; step < 32; ++step) {
        long double sum = 1;
        for (int term = 30; term > 0; --term) sum = 1 + sum * (0x1.62e42fefa39ef358p-1L * step / 32) / term;
        powers[step] = static_cast<double>(sum);
    }
    return powers;
}();

}  // namespace
}  // namespace taruca

extern "C" float sinf(float angle) {
    return taruca::sine_after(angle, 0);
}

extern "C" float cosf(float angle) {
    return taruca::sine_after(angle, 1);
}

// The compiler joins a sine and a cosine into sincosf(). The library has that in one object with sincos(), so
// the linker must redirect it.
extern "C" void __wrap_sincosf(float angle, float* sine, float* cosine) {
    *sine = taruca::sine_after(angle, 0);
    *cosine = taruca::sine_after(angle, 1);
}

extern "C" float expf(float power) {
    if (!(std::abs(power) < 110)) return power < 0 ? 0 : power * HUGE_VALF;
    const long double steps = power * static_cast<long double>(32 * 0x1.71547652b82fep0);
    const auto whole = static_cast<int>(static_cast<double>(steps) + (power < 0 ? -0.5 : 0.5));
    const double x = static_cast<double>(steps - whole) / 32;
    const double near_one =
        1 + x * (0x1.62e42ff0c52d6p-1 + x * (0x1.ebfce50fac4f3p-3 + x * 0x1.c6af84b912394p-5));
    const auto octaves = std::bit_cast<double>(static_cast<uint64_t>(1023 + (whole >> 5)) << 52);
    return static_cast<float>(near_one * taruca::powers_of_two[whole & 31] * octaves);
}

// The product is exact. If the sum is not, its last bit is made odd, so that rounding it again does no harm.
extern "C" float fmaf(float left, float right, float addend) {
    const double product = static_cast<double>(left) * right;
    const double sum = product + addend;
    const double share = sum - product;
    const double error = (product - (sum - share)) + (addend - share);
    auto bits = std::bit_cast<uint64_t>(sum);
    if (std::isfinite(sum) && error != 0 && bits % 2 == 0) bits += (error > 0) == (sum > 0) ? 1 : -1;
    return static_cast<float>(std::bit_cast<double>(bits));
}
