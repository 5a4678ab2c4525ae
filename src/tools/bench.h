#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/work.h"
#include "runtime/model.h"

namespace taruca {

struct BenchCase {
    std::string name;
    bool decodes;   // or else it is a prefill
    int tokens;     // for each sequence
    int depth = 0;  // tokens of context before them
    int sequences = 1;

    // The last step gives one more token.
    int context() const { return depth + tokens + 1; }
};

// From "p512", "g128", "g32@8192", "g32x8" or "g32@1024x4". Throws a usage error.
BenchCase parse_bench_case(std::string_view text);

// `options` with room for the cases and no more. Throws a usage error if its context is set and too short.
ModelOptions fit_to_cases(ModelOptions options, std::span<const BenchCase> cases);

// All the operations of one kind on matrices of the same roles and types, for one repetition.
struct ProfileEntry {
    std::string operation;
    std::string matrices;
    double seconds = 0;
    Work work;
};

// How a step of the CPU would spread over any number of threads.
struct Scaling {
    double serial_share;  // of its time on one thread
    double barriers;
    int64_t least_tasks;  // between two barriers
    double max_speed_up;  // with a thread for each task, if barriers and memory cost nothing
};

struct BenchResult {
    std::vector<double> repetitions;    // seconds
    double seconds;                     // their median
    Work work;                          // of one repetition
    std::vector<ProfileEntry> profile;  // the mean of the repetitions, slowest first; sums to their mean
    std::optional<Scaling> scaling;
};

// Times the engine's steps on random tokens, after a warm-up. The depth is filled once, untimed. A profile
// slows a GPU, whose kernels cannot overlap across a reading of its clock.
BenchResult run_bench_case(Model& model, const BenchCase& bench_case, int repetitions, bool profile);

}  // namespace taruca
