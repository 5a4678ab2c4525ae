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
    std::span<const float> row(int index) const {
        return std::span(values).subspan(int64_t{index} * width, width);
    }
};

// Ends a pass, and returns its number.
int finish_pass(const Scope& scope, ValueId result);

// [rows][the width of the pass's result]. The pass must not attend, nor read a row's index.
std::vector<float> run_in_steps(Executor& executor, int pass, const TowerRows& rows);

TowerRows run_pass(Executor& executor, int pass, const TowerRows& rows);  // likewise

TowerRows side_by_side(const TowerRows& left, const TowerRows& right);

struct SteppedOptions {
    CacheId cache;
    Activation activation;
    std::optional<RopeId> rope;
    bool rms = false;            // its norms are RMS norms
    bool norms_after = false;    // ln1 and ln2 are of the blocks' results, and not of their inputs
    bool value_norm = false;     // of each head, without weights
    std::optional<float> scale;  // of scores; by default 1 / sqrt(the head's size)
};

Input tower_norm(const Scope& scope, std::string_view name, ValueId value, bool rms);

// Beyond tower_layer()'s tensors, it applies any of these that a layer has: ffn_gate, attn_q_norm and
// attn_k_norm (of a head or of all), attn_post_norm and ffn_post_norm, the scales ls1 and ls2, and
// clipped_linear.h's.
class SteppedLayer {
public:
    // Appends the two passes.
    SteppedLayer(const Scope& layer, const SteppedOptions& options);
    SteppedLayer(int fill_pass, int attend_pass) : fill_pass_(fill_pass), attend_pass_(attend_pass) {}

    // `windows` are the lengths of the runs of rows that see only each other. By default all see all. The
    // executor must have the pages for the longest, and for a step.
    void run(Executor& executor, TowerRows& stream, std::span<const int> windows = {}) const;

private:
    int fill_pass_;
    int attend_pass_;
};

}  // namespace taruca
