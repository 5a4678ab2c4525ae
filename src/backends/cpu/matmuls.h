#pragma once

#include <span>

#include "backends/cpu/step.h"

// Matmuls, spread over the threads: first their input is prepared, then tiles are handed out.
namespace taruca::cpu {

// Rows to multiply, with the norm that they pass through. Values past a matrix's inputs are ignored.
struct Source {
    Rows rows;
    std::optional<Norm> norm;
};

// How rows meet a stack of matrices. A slot is one row's use of one matrix, and each matrix's slots are
// consecutive. Without a grouping, each row is a slot of the one matrix.
struct Grouping {
    std::span<const int> firsts;    // the first slot of each matrix, and then the total
    std::span<const int> places;    // [source rows][slots of each]; if empty, the source's rows are slots
    std::span<const int> rows;      // by slot: its row in the batch
    const float* scales = nullptr;  // by slot: multiplies its input
    bool side_by_side = false;      // each matrix fills its share of the output's columns, not of its rows
};

// output = linear(source), or activation(linear(source), up(source)).
struct Matmul {
    const Linear* linear;
    Rows output;
    bool accumulate = false;
    const Activation* activation = nullptr;
    const Linear* up = nullptr;
};

void multiply(Step& step, const Source& source, std::span<const Matmul> matmuls,
              const Grouping& grouping = {});

// To the step's observer, as multiply() does.
void show_inputs(const Step& step, const Source& source, MatrixId matrix, const Grouping& grouping);

// What each of the matmuls' linear layers adds to the scratch that multiply() takes.
int64_t multiply_scratch_bytes(const Sizes& sizes, const Linear& linear, int64_t slots);

}  // namespace taruca::cpu
