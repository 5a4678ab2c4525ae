#include "backends/cpu/instruction_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <string>

#include "base/error.h"
#include "os/process.h"

namespace taruca::cpu {

// clang-format off
namespace scalar { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avxvnni { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels, matrix_kernels, zen_kernels; }
namespace armv8 { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels, matrix_kernels; }
// clang-format on

namespace {

struct Candidate {
    InstructionSet set;
    bool usable;
};

std::vector<Candidate> candidates() {
    std::vector<Candidate> list{{{"scalar", &scalar::kernels}, true}};
#if defined(__x86_64__)
    // The built-in also checks that the system saves the registers. Not every compiler's knows the two
    // others.
    unsigned a = 0;
    unsigned c = 0;
    unsigned unused = 0;
    const bool has_f16c = __get_cpuid(1, &unused, &unused, &c, &unused) != 0 && (c & bit_F16C) != 0;
    const bool has_avx2 = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avxvnni =
        __get_cpuid_count(7, 1, &a, &unused, &unused, &unused) != 0 && (a & bit_AVXVNNI) != 0;
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    list.push_back({{"avx2", &avx2::kernels}, has_avx2});
    list.push_back({{"avxvnni", &avxvnni::kernels}, has_avx2 && has_avxvnni});
    list.push_back({{"avx512", __builtin_cpu_is("amd") ? &avx512::zen_kernels : &avx512::kernels},
                    has_avx2 && has_avx512});
    list.push_back({{"amx", &avx512::matrix_kernels}, list.back().usable && enable_matrix_unit()});
#elif defined(__aarch64__)
    list.push_back({{"armv8", &armv8::kernels}, true});
    list.push_back({{"neon", &neon::kernels}, has_arm_dot_product()});
    list.push_back({{"i8mm", &neon::matrix_kernels}, list.back().usable && enable_matrix_unit()});
#endif
    return list;
}

}  // namespace

std::vector<InstructionSet> usable_instruction_sets(std::string_view cap) {
    std::vector<InstructionSet> usable;
    std::string names;
    for (const Candidate& candidate : candidates()) {
        if (candidate.usable) usable.push_back(candidate.set);
        if (candidate.set.name == cap) return usable;
        names += fmt::format("{}{}", names.empty() ? "" : ", ", candidate.set.name);
    }
    if (!cap.empty()) fail("TARUCA_ISA is '{}', but this build's instruction sets are {}", cap, names);
    return usable;
}

}  // namespace taruca::cpu
