#include "runtime/quantize_plan.h"

#include <map>
#include <optional>

#include "formats/quantize.h"

namespace taruca {

void quantize_plan(Plan& plan, TensorType type) {
    Table<MatrixId, std::optional<TensorType>> targets;
    targets.assign(plan.matrices.size(), type);
    std::map<ValueId, MatrixId> made_by;
    for (const Operation& operation : plan.operations) {
        if (const auto* project = std::get_if<Project>(&operation)) {
            for (const Projection& one : project->projections) made_by[one.output] = one.linear.matrix;
        }
        // A router is small, and a slight error in it picks another expert.
        if (const auto* route = std::get_if<Route>(&operation)) targets[made_by.at(route->logits)].reset();
    }
    // The output matrix's errors reach the logits undamped.
    targets[made_by.at(plan.result())] = TensorType::q8_0;

    for (size_t index = 0; Tensor & matrix : plan.matrices) {
        const std::optional<TensorType> target = targets.at(index++);
        if (target && matrix.row_length() % type_info(*target).block_values == 0 &&
            byte_count(*target, matrix.row_length()) < matrix.row_bytes()) {
            matrix = converted(std::move(matrix), *target);
        }
    }
}

}  // namespace taruca
