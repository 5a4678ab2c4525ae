#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plan/backend.h"

// Small plans of awkward sizes that hold every back end to the reference. `taruca ops` and the tests
// both run them.
namespace taruca {

// For relative_error(): float32 sums of some hundred terms, in another order. Back ends may round a
// matmul's inputs to 8 or 16 bits, so those inputs are always multiples of exact ones, which rounding leaves
// alone.
constexpr double operation_tolerance = 2e-5;

// The CPU's f16 cache holds 16-bit integers, and its attention rounds queries and weights to those too. So it
// is held to the result of an f32 cache, within two last places of an f16.
constexpr double int16_tolerance = 0x1p-9;

struct OperationCase {
    std::string operation;
    TensorType type;  // of the weights, or for attention of the cache
    std::function<Plan()> build;
    std::vector<int> sequence_lengths;
    bool given_rows = false;  // some rows are ready-made embeddings
    int source_length = 0;    // so many rows of each sequence are an encoder's, and share one step
    bool some_rows = false;   // only some rows want logits
};

std::vector<OperationCase> operation_cases();

// Whether the back end takes the whole plan. A GPU leaves some operations and options to the CPU.
bool can_run_case(const Plan& plan, const Backend& backend);

// What a back end's results must match.
struct Standard {
    TensorType type;  // for the reference's run
    double tolerance;
};

Standard standard_for(const Plan& plan, TensorType type, const Backend& backend);

// The result for every row of every sequence, with zeros for those that want none, and then any hidden value,
// which must be as wide. A step takes up to `chunk` rows from each sequence, or, when not `together`, from
// one.
std::vector<float> run_case(const OperationCase& check, const Plan& plan, const Backend& backend, int chunk,
                            bool together);

// The same, with a chunk for each step. The last is repeated.
std::vector<float> run_case(const OperationCase& check, const Plan& plan, const Backend& backend,
                            std::span<const int> chunks, bool together);

// The largest difference in any row, over that row's largest expected value. NaN gives infinity.
double relative_error(std::span<const float> actual, std::span<const float> expected, int width);

}  // namespace taruca
