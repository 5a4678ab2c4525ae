#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

// The operations of a plan. Each is as large as a fused kernel wants to be, and applies to every row
// of the batch. backends/reference defines what they compute.
namespace taruca {

// Indices into a Plan's lists.
enum class ValueId : int {};   // [rows][width] floats, passed between operations
enum class MatrixId : int {};  // [inputs, outputs] or [inputs, outputs, experts], in any tensor type
enum class VectorId : int {};  // a norm's weights or a bias
enum class RopeId : int {};
enum class CacheId : int {};

// RMS norm. It applies to each run of as many values as it has weights: a whole row, or each head.
struct Norm {
    VectorId weights;
    float epsilon;
};

// A value that is normalised on its way into an operation. The value itself does not change.
struct Input {
    ValueId value;
    std::optional<Norm> norm;
};

struct Linear {
    MatrixId matrix;
    std::optional<VectorId> bias;
};

// output = the token's row of the table.
struct Embed {
    static constexpr std::string_view name = "embed";
    MatrixId table;
    ValueId output;
};

struct Projection {
    Linear linear;
    ValueId output;
    bool accumulate = false;  // add to the output, which is then a residual stream
};

// Several projections of one input, such as queries, keys and values.
struct Project {
    static constexpr std::string_view name = "project";
    Input input;
    std::vector<Projection> projections;
};

// output = SiLU(gate(input)) * up(input).
struct GatedProject {
    static constexpr std::string_view name = "gated_project";
    Input input;
    Linear gate;
    Linear up;
    ValueId output;
};

// Normalises and rotates queries and keys in place, then writes keys and values to the cache.
// Afterwards the three values are in the back end's own form, and only Attend may read the queries.
struct PrepareAttention {
    static constexpr std::string_view name = "prepare_attention";
    ValueId queries;  // [heads][key_size]
    ValueId keys;     // [cache heads][key_size]
    ValueId values;   // [cache heads][value_size]
    std::optional<Norm> query_norm;
    std::optional<Norm> key_norm;
    std::optional<RopeId> rope;
    CacheId cache;
};

// softmax(scale * queries . keys) . values, over the cache as it is stored, up to a row's last_visible.
// Consecutive query heads share a cache head.
struct Attend {
    static constexpr std::string_view name = "attend";
    ValueId queries;
    CacheId cache;
    float scale;
    int window = 0;  // if not 0, a row sees only the indices above its own minus this
    ValueId output;  // [heads][value_size]
};

// Chooses each row's experts: softmax, then the largest, with ties going to the lower index.
struct Route {
    static constexpr std::string_view name = "route";
    ValueId logits;    // [experts]
    bool renormalize;  // make the chosen weights sum to 1
    ValueId choices;   // [experts used] indices, as floats, best first
    ValueId weights;   // [experts used]
};

// output += the sum, in the order of the choices, of weight * down(SiLU(gate(input)) * up(input)).
struct Experts {
    static constexpr std::string_view name = "experts";
    Input input;
    ValueId choices;
    ValueId weights;
    MatrixId gate;
    MatrixId up;
    MatrixId down;
    ValueId output;
};

// Drops the rows that want no logits, from the batch and from these values. Plan::finish() adds it
// after the last write to a cache, since nothing later can affect other rows.
struct KeepOutputRows {
    static constexpr std::string_view name = "keep_output_rows";
    std::vector<ValueId> values;
};

using Operation =
    std::variant<Embed, Project, GatedProject, PrepareAttention, Attend, Route, Experts, KeepOutputRows>;

std::string_view name_of(const Operation& operation);

// Every value that the operation reads or writes.
std::vector<ValueId> values_of(const Operation& operation);

}  // namespace taruca
