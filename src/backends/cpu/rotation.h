#pragma once

#include <span>
#include <vector>

#include "backends/cpu/workspace.h"
#include "plan/batch.h"
#include "plan/plan.h"

namespace taruca::cpu {

// RoPE for the rows of a batch. Cosines and sines are found once, and serve every layer and head.
class Rotation {
public:
    Rotation(const Rope& rope, int max_rows);

    static int64_t bytes_needed(const Rope& rope, int max_rows);

    void set_row(int row, const Row& place);
    void set_rows(Workspace& workspace, std::span<const Row> rows);
    void keep_output_rows(std::span<const Row> rows);  // of those that were set
    void rotate(const Kernels& kernels, int row, int head_size, std::span<float> heads) const;

private:
    const Rope& rope_;
    int entries_;
    // [rows]{cosines[entries], sines[entries]}, as the pairing's kernel takes them.
    std::vector<float> table_;
};

}  // namespace taruca::cpu
