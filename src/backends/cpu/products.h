#pragma once

#include <span>
#include <vector>

#include "backends/cpu/weights.h"

// Matrix products, spread over the threads: first their input is prepared, then tiles are handed out.
namespace taruca::cpu {

// An operation's input, with the norm that it passes through, if any.
struct Source {
    Rows rows;
    const float* norm_weights = nullptr;
    int norm_size = 0;
    float epsilon = 0;
};

// Applies the source's norm to each `norm_size` of `values`. `output` may be `values` itself.
void normalize(const Kernels& kernels, const Source& source, std::span<const float> values, float* output);

// A matrix and the rows that it multiplies.
struct Factor {
    const Matrix* matrix = nullptr;
    const float* bias = nullptr;
    PreparedRows prepared{};  // set by prepare()
    int expert = 0;

    // The same, for one expert and its rows.
    Factor for_expert(int index, int first_row) const {
        return {matrix,
                bias,
                {prepared.data + int64_t{first_row} * matrix->kernels.chunk_bytes, prepared.chunk_stride},
                index};
    }
};

// Where each row goes among the prepared rows: `copies` places for each. By default, just its own.
struct Scatter {
    std::span<const int> places;
    int copies = 1;
};

// Prepares the source's rows for each factor, once for each distinct form.
void prepare(Workspace& workspace, const Source& source, std::span<Factor> factors, Scatter scatter = {});
int64_t prepare_scratch_bytes(const Matrix& matrix, int64_t rows, int threads);

// output = factor, or SiLU(gate) * factor.
struct Product {
    Factor factor;
    Factor gate;  // none if it has no matrix
    Rows output;
    bool accumulate = false;
};

void multiply(Workspace& workspace, std::span<const Product> products);
int64_t multiply_scratch_bytes(const Kernels& kernels, int64_t products, int threads);

}  // namespace taruca::cpu
