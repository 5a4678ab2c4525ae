#pragma once

#include "tools/cases/operation_cases.h"
#include "tools/cases/random_tensors.h"

namespace taruca::cases {

constexpr int vocabulary = 101;

// A small plan in the making. Its inputs are rows of tables, looked up by token.
class CaseBuilder {
public:
    ValueId embed(Tensor table) {
        const ValueId output = plan.add_value(table.row_length());
        append(Embed{plan.matrices.add(std::move(table)), output});
        return output;
    }
    ValueId normal_inputs(int width, float deviation = 1) {
        return embed(random.normal({width, vocabulary}, 0, deviation));
    }
    VectorId vector(int size, float mean, float deviation) {
        return plan.vectors.add(random.normal({size}, mean, deviation));
    }
    Norm norm(int size) { return {size, 1e-2F, vector(size, 1, 0.2F)}; }

    void append(Operation operation) { plan.operations.push_back(std::move(operation)); }

    // One value that holds all of an operation's outputs.
    ValueId side_by_side(ValueId left, ValueId right) {
        const int middle = plan.width(left);
        const ValueId both = plan.add_value(middle + plan.width(right));
        append(Combine{.input = {left}, .output = both, .columns = {{0, 0, middle}}});
        append(Combine{.input = {right}, .output = both, .columns = {{0, middle, plan.width(right)}}});
        return both;
    }

    Plan finish(ValueId result, std::optional<Hidden> hidden = {}) {
        plan.finish(result, hidden);
        return std::move(plan);
    }

    Plan plan;
    RandomTensors random;
};

using Cases = std::vector<OperationCase>;

void add_matmul_cases(Cases& cases);
void add_attention_cases(Cases& cases);
void add_sparse_cases(Cases& cases);
void add_row_cases(Cases& cases);
void add_stream_cases(Cases& cases);

}  // namespace taruca::cases
