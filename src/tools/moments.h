#pragma once

#include <list>
#include <optional>

#include "formats/gguf/calibration.h"
#include "plan/plan.h"
#include "quant/correlations.h"

namespace taruca {

// Gathers the second moments of matrices' inputs, as an executor shows them.
class MomentCollector {
public:
    // For the matrices that are `counted`, in steps of up to `step_rows`. It relates fewer columns if `bytes`
    // would not hold the sums.
    MomentCollector(const Plan& plan, const Table<MatrixId, InputSquares*>& counted, int step_rows,
                    uint64_t bytes, ThreadPool& pool);

    // Call it before the step that starts a text of so many tokens.
    void start_text(int64_t tokens);
    void add(MatrixId matrix, int place, std::span<const float> input);
    MomentsByName finish();

private:
    // Matrices that take one input.
    struct Group {
        std::vector<std::string> names;
        int64_t width;
        int count;    // in each one's stack
        bool pooled;  // those of a stack take their inputs from one source, and share its correlations
        std::vector<double> squares;
        std::vector<double> first_squares;
        double first_weight = 0;  // for the next token, if that starts a text
        std::optional<Correlations> correlations;
    };

    struct Use {
        int row;
        int place;
    };

    void make_correlations(uint64_t taken, uint64_t bytes);
    std::vector<bool> find_first_rows(const Group& group);
    void add_waiting();

    ThreadPool& pool_;
    int factoring_threads_ = 1;
    std::list<Group> groups_;
    Table<MatrixId, Group*> leads_;  // null but for each group's first matrix
    Group* waiting_ = nullptr;
    std::vector<float> rows_;  // of that group, in this step
    std::vector<Use> uses_;
    std::vector<int> first_experts_;  // that a text's first token chose, in the layer under way
};

}  // namespace taruca
