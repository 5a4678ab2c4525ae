#pragma once

#include <array>
#include <span>
#include <vector>

#include "models/blocks/tower.h"

// The layers of tower.h, for more rows than a run should hold: a photograph has 16,384 patches. The host
// keeps the stream, and feeds each layer twice, a few rows at a time: first to fill the cache, and then to
// attend. Scratch memory is thus the same for any image.
namespace taruca {

constexpr int tower_step_rows = 512;

// Rows that the host holds between passes.
struct TowerRows {
    int width;
    std::vector<float> values;                  // [rows][width]
    std::vector<std::array<int, 3>> positions;  // by default a row's index

    int count() const { return static_cast<int>(values.size() / width); }
    std::span<float> row(int index) { return std::span(values).subspan(int64_t{index} * width, width); }
};

// Ends a pass, and returns its number.
int finish_pass(const Scope& scope, ValueId result);

// [rows][the width of the pass's result]. The pass must not attend.
std::vector<float> run_in_steps(Executor& executor, int pass, const TowerRows& rows);

class SteppedLayer {
public:
    // Appends the two passes.
    SteppedLayer(const Scope& layer, const TowerOptions& options);

    void run(Executor& executor, TowerRows& stream) const;

private:
    int fill_pass_;
    int attend_pass_;
};

}  // namespace taruca
