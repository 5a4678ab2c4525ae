#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "plan/activation.h"
#include "plan/batch.h"
#include "plan/fields.h"

// The operations of a plan. Each is as large as a fused kernel wants to be, and applies to every row
// of the batch. backends/reference defines what they compute, and fields.h says what fields() is for.
// Only Embed may read a row's token, which a tensor split renumbers.
namespace taruca {

// Indices into a Plan's lists.
enum class ValueId : int {};   // [rows][width] floats, passed between operations
enum class MatrixId : int {};  // [inputs, outputs], or a stack [inputs, outputs, count], in any tensor type
enum class VectorId : int {};  // small weights, held as floats
enum class RopeId : int {};
enum class CacheId : int {};
enum class StateId : int {};

// RMS norm, or LayerNorm if centered, of each run of `size` values: a whole row, or each head.
// Weights and bias hold one run or several, and repeat along the row.
struct Norm {
    int size;
    float epsilon;
    std::optional<VectorId> weights;
    std::optional<VectorId> bias;
    bool centered = false;

    void fields(auto visit) { visit(size, epsilon, weights, bias, centered); }
};

// A value that is normalised on its way into an operation. The value itself does not change.
struct Input {
    ValueId value;
    std::optional<Norm> norm;

    void fields(auto visit) { visit(value, norm); }
};

// A LoRA's share of a matmul: the row's LoRA scale * scale * up(down(input)). For a stack, both are stacks.
struct Lora {
    AdapterId adapter;
    MatrixId down;  // [inputs, rank]
    MatrixId up;    // [rank, outputs]
    float scale;

    void fields(auto visit) { visit(adapter, down, up, scale); }
};

// What a matrix's input passes through, in this order, if the matrix is stored to expect that.
struct InputTransform {
    std::optional<VectorId> order;  // [matrices in the stack][inputs]: the input that each column takes
    std::optional<VectorId> signs;  // [inputs]
    int hadamard_size = 0;          // if not 0, the orthonormal transform of each run of so many values

    void fields(auto visit) { visit(order, signs, hadamard_size); }
};

// scale * matrix(transform(input)) + updates(input) + bias.
struct Linear {
    MatrixId matrix;
    std::optional<VectorId> bias;   // [matrices in the stack][outputs]
    std::optional<VectorId> scale;  // [matrices in the stack]
    std::vector<Lora> updates;
    std::optional<InputTransform> transform;

    void fields(auto visit) { visit(matrix, bias, scale, updates, transform); }
};

// Gives each row the first of these that applies:
// - with `given_offset`, its ready-made embedding from that offset on, with zeros past the end;
// - scale * the table's row for its token or position;
// - zeros.
struct Embed {
    static constexpr std::string_view name = "embed";
    std::optional<MatrixId> table;
    ValueId output;
    float scale = 1;
    bool by_position = false;
    std::optional<int> given_offset;
    bool accumulate = false;
    int axis = 0;                          // of the position; BERT keeps a token's type in the second
    std::optional<InputTransform> undone;  // on the table's row; it has no order

    void fields(auto visit) {
        visit(table, written(output), scale, by_position, given_offset, accumulate, axis, undone);
    }
};

// For each head, the table's row for a hash of the row's token and those before it. The hash of an n-gram is
// the exclusive or of token * multiplier, from the latest token back. A separator stands for every token
// before it, and for those before the text. The state is {1, multipliers - 1, 1}: the latest numbers.
// Such tables are vast, so a back end may leave them in their files.
struct EmbedNgrams {
    static constexpr std::string_view name = "embed_ngrams";

    struct Head {
        int length;  // of its n-grams
        int64_t first_row;
        int64_t rows;  // the hash is taken modulo this

        void fields(auto visit) { visit(length, first_row, rows); }
    };

    ValueId numbers;  // [1]: the row's token + 1, or 0 if it has none
    MatrixId table;
    std::vector<int64_t> multipliers;
    std::vector<Head> heads;
    Token separator;
    Token placeholder;  // for a row without a token
    StateId state;
    ValueId output;  // [heads][a row of the table]

    // Moves the state on past a row with this number, and gives that row's tokens, the latest first.
    std::vector<Token> advance(std::span<float> latest, float number) const;
    int64_t table_row(const Head& head, std::span<const Token> tokens) const;

    void fields(auto visit) {
        visit(numbers, table, multipliers, heads, separator, placeholder, written(state), written(output));
    }
};

struct Projection {
    Linear linear;
    ValueId output;
    bool accumulate = false;  // add to the output, which is then a residual stream

    void fields(auto visit) { visit(linear, written(output), accumulate); }
};

// Several projections of one input, such as queries, keys and values.
struct Project {
    static constexpr std::string_view name = "project";
    Input input;
    std::vector<Projection> projections;

    void fields(auto visit) { visit(input, projections); }
};

// output = activation(gate(input), up(input)).
struct GatedProject {
    static constexpr std::string_view name = "gated_project";
    Input input;
    Linear gate;
    std::optional<Linear> up;
    ValueId output;
    Activation activation;

    void fields(auto visit) { visit(input, gate, up, written(output), activation); }
};

// Each head goes through its own matrix of a stack. Values past the matrix's inputs are copied.
struct ProjectHeads {
    static constexpr std::string_view name = "project_heads";
    ValueId input;  // [heads][inputs + extra]
    Linear linear;
    ValueId output;  // [heads][outputs + extra]

    void fields(auto visit) { visit(input, linear, written(output)); }
};

// All that is done value by value, in this order: take columns, normalise, scale, cap, gate, store.
// The output may be the input.
struct Combine {
    static constexpr std::string_view name = "combine";
    struct Columns {
        int from;  // in the input
        int to;    // in the output, whose other columns stay as they are
        int count;

        void fields(auto visit) { visit(from, to, count); }
    };
    struct Gate {
        ValueId value;  // if narrower than the columns, each of its values serves an equal run of them
        Function function;

        void fields(auto visit) { visit(value, function); }
    };

    Input input;
    ValueId output;
    std::optional<Columns> columns;  // by default all
    float scale = 1;
    std::optional<VectorId> learned_scale;  // one value
    std::optional<AdapterId> adapter;       // scale by the row's LoRA scale too
    float soft_cap = 0;                     // if not 0, cap * tanh(x / cap)
    std::optional<Gate> gate;
    bool accumulate = false;

    void fields(auto visit) {
        visit(input, written(output), columns, scale, learned_scale, adapter, soft_cap, gate, accumulate);
    }
};

// Attention over a row's own values: the sum of the sources, weighted by softmax(scale * query . source).
struct Blend {
    static constexpr std::string_view name = "blend";
    std::vector<ValueId> sources;
    VectorId query;
    float scale;
    ValueId output;  // not a source

    void fields(auto visit) { visit(sources, query, scale, written(output)); }
};

// In place: multiplies a row by the weights, and then each run of `size` values by
// min(1, limit / (its length + min_length)) * (1 + growth * ln(max(1, (position + 1) / growth_start))).
struct Clip {
    static constexpr std::string_view name = "clip";
    static constexpr float min_length = 1e-6F;
    ValueId value;
    int size;
    float limit;
    std::optional<VectorId> weights;  // a whole row
    float growth = 0;
    int growth_start = 1;

    float factor(const Row& row, float length) const;

    void fields(auto visit) { visit(written(value), size, limit, weights, growth, growth_start); }
};

// output += the row's LoRA scale * direction.
struct Steer {
    static constexpr std::string_view name = "steer";
    AdapterId adapter;
    VectorId direction;
    ValueId output;

    void fields(auto visit) { visit(adapter, direction, written(output)); }
};

// Values here are several residual streams of `size` each, side by side.
// Output stream j = scale * the sum over the input's streams i of weight[j][i] * stream i.
// The output may be the input, unless it accumulates.
struct MixStreams {
    static constexpr std::string_view name = "mix_streams";

    ValueId input;
    ValueId output;
    int size;
    // [output streams][input streams], or for one output stream also one for each value. By default all 1.
    std::optional<Combine::Gate> weights;
    float scale = 1;
    bool accumulate = false;

    void fields(auto visit) { visit(input, written(output), size, weights, scale, accumulate); }
};

// MixStreams' weights for a block of n streams (arXiv 2512.24880). The logits are n to read by, n to write
// by, and [input streams][output streams] to carry by. Each part is scaled, and the bias is added. Then:
//     reading = sigmoid + epsilon        writing = 2 * sigmoid
//     carrying = the softmax for each input + epsilon, then divided by its sum + epsilon for each output,
//                and in each further iteration for each input and again for each output
struct WeighStreams {
    static constexpr std::string_view name = "weigh_streams";

    ValueId logits;   // only the first part, if nothing is written
    VectorId scales;  // one for each part
    VectorId bias;
    float epsilon;
    int iterations;
    ValueId reading;
    std::optional<ValueId> writing;
    std::optional<ValueId> carrying;  // [output streams][input streams]

    void fields(auto visit) {
        visit(logits, scales, bias, epsilon, iterations, written(reading), written(writing),
              written(carrying));
    }
};

// For each stream, sign(d) * sqrt(max(|d|, min_match)), where d = left . right / sqrt(the stream's size).
struct MatchStreams {
    static constexpr std::string_view name = "match_streams";
    static constexpr float min_match = 1e-6F;

    ValueId left;
    ValueId right;
    ValueId output;  // [streams]

    void fields(auto visit) { visit(left, right, written(output)); }
};

// Queries grow by 1 + scale * ln(1 + floor((position + offset) / length)).
struct QueryTemperature {
    float scale;
    int length;
    int offset = 0;

    float factor(const Row& row) const;

    void fields(auto visit) { visit(scale, length, offset); }
};

// Normalises and rotates queries and keys in place, then writes keys and values to the cache.
// Afterwards the three values are in the back end's own form, and only Attend and Select may read the
// queries.
struct PrepareAttention {
    static constexpr std::string_view name = "prepare_attention";
    ValueId queries;                // [heads][key_size]
    std::optional<ValueId> keys;    // [cache heads][key_size]; none if an earlier layer fills the cache
    std::optional<ValueId> values;  // [cache heads][value_size]; none then too, or if the cache is latent
    std::optional<Norm> query_norm;
    std::optional<Norm> key_norm;  // for a latent cache, of the first value_size values alone
    std::optional<Norm> value_norm;
    std::optional<RopeId> rope;
    std::optional<QueryTemperature> temperature;
    CacheId cache;
    bool rope_first = false;  // before the norms, which must then be of each head

    void fields(auto visit) {
        visit(written(queries), written(keys), written(values), query_norm, key_norm, value_norm, rope,
              temperature, written(cache, keys.has_value()), rope_first);
    }
};

// Fills a latent cache of one head that has a stride. An entry is the mean of its run's keys, or with gates
// their sum, weighted column by column by the softmax of gate + bias over the run. It is then normalised, and
// turned as the run's first row is. If the keys are twice as wide as an entry, runs overlap: an entry pools
// the first halves of the run before, if there is one, and the second halves of its own.
struct Compress {
    static constexpr std::string_view name = "compress";

    struct Gates {
        ValueId value;  // as wide as the keys
        VectorId bias;  // [stride][that width]

        void fields(auto visit) { visit(value, bias); }
    };

    ValueId keys;
    std::optional<Gates> gates;
    std::optional<Norm> norm;
    std::optional<RopeId> rope;
    CacheId pending;  // see pending_cache()
    CacheId cache;

    void fields(auto visit) { visit(keys, gates, norm, rope, written(pending), written(cache)); }
};

// An indexer (arXiv 2512.02556). It chooses the visible entries of a latent cache of one head that have the
// largest sum over the query heads of weight * relu(query . key). Ties go to the earlier entry.
struct Select {
    static constexpr std::string_view name = "select";

    ValueId queries;
    std::optional<ValueId> weights;  // [heads]; by default all 1
    CacheId cache;
    ValueId choices;  // indices as floats, in rising order, and then -1 if there are too few

    void fields(auto visit) { visit(queries, weights, cache, written(choices)); }
};

// Which of a cache's visible entries attention keeps.
struct Selection {
    ValueId choices;    // from a Select
    int run = 1;        // choice c stands for so many entries, from c * run on
    bool tail = false;  // it keeps those after the last whole run too

    void fields(auto visit) { visit(choices, run, tail); }
};

// What a score gains, by head and by the key's index less the query's, clamped to the reach.
struct DistanceBias {
    VectorId table;  // [heads][2 * reach + 1]
    int reach;

    void fields(auto visit) { visit(table, reach); }
};

// What a score gains if its key is one of the last `extent` up to the query's own: that distance's profiles,
// weighted by the row's own values for the head.
struct DistanceProfiles {
    ValueId weights;  // [heads][profiles]
    VectorId table;   // [profiles][extent], the furthest first
    int extent;

    void fields(auto visit) { visit(weights, table, extent); }
};

// softmax(scale * queries . keys) . values, over the cache as it is stored, for the indices that
// Plan::visible() gives, or zeros if there are none. Consecutive query heads share a cache head.
struct Attend {
    static constexpr std::string_view name = "attend";
    ValueId queries;
    CacheId cache;
    float scale;
    ValueId output;                 // [heads][value_size]
    float soft_cap = 0;             // if not 0, a score becomes cap * tanh(score / cap)
    std::vector<float> slopes;      // ALiBi: a score then loses its head's slope * the distance in indices
    std::optional<VectorId> sinks;  // [heads]: one more score, which has no value
    std::optional<DistanceBias> distance_bias;
    bool cross = false;                        // see SequenceView::source_length
    std::optional<DistanceProfiles> profiles;  // in place of slopes and distance_bias
    std::optional<ValueId> row_sinks;          // [heads]; in place of sinks
    // These two need gathered caches, which allow none of the options above but sinks.
    std::optional<Selection> selection;
    std::optional<CacheId> nearby;      // of the same shape; all its visible entries join the softmax
    std::optional<RopeId> output_rope;  // turns each head's result

    void fields(auto visit) {
        visit(queries, cache, scale, written(output), soft_cap, slopes, sinks, distance_bias, cross, profiles,
              row_sinks, selection, nearby, output_rope);
    }
};

// A causal convolution of each column with its own taps, in place, and then a function.
// The state is {1, taps - 1, width}: the latest inputs.
struct Convolve {
    static constexpr std::string_view name = "convolve";
    ValueId value;
    VectorId weights;  // [taps][width], the oldest input's first
    std::optional<VectorId> bias;
    Function function;
    StateId state;

    void fields(auto visit) { visit(written(value), weights, bias, function, written(state)); }
};

// A linear recurrence for each head, whose state S is {heads, key size, value size}:
//     step = softplus(steps)        S = exp(rate * step) * S
//     Mamba:       S += key x (step * value)
//     delta rule:  S += key x (sigmoid(beta) * (value - key . S))
//     output = query_scale * query . S + skip * value
struct Scan {
    static constexpr std::string_view name = "scan";
    ValueId queries;  // [key heads][key size]
    ValueId keys;     // [key heads][key size]
    ValueId values;   // [heads][value size]
    ValueId steps;    // [heads], or for the delta rule also [heads][key size], to decay each row of S
    VectorId rates;   // [heads], negative
    std::optional<ValueId> betas;       // [heads]; asks for the delta rule
    std::optional<VectorId> skips;      // [heads]
    std::optional<float> unit_epsilon;  // divide each query and key by sqrt(its sum of squares + this)
    float query_scale = 1;
    bool tiled_heads = false;  // head h takes key head h % key heads; otherwise consecutive heads share one
    StateId state;
    ValueId output;         // [heads][value size]
    float decay_floor = 0;  // if not 0, S = exp(this * sigmoid(-rate * steps)) * S instead

    void fields(auto visit) {
        visit(queries, keys, values, steps, rates, betas, skips, unit_epsilon, query_scale, tiled_heads,
              written(state), written(output), decay_floor);
    }
};

// Chooses each row's experts: those with the largest score + bias, with ties going to the lower index.
// A chosen expert's weight is its score without the bias.
struct Route {
    static constexpr std::string_view name = "route";
    static constexpr float min_total = 1e-20F;  // added to the sum that renormalising divides by
    enum class Score { softmax, sigmoid, root_of_softplus };
    // Only the best groups' experts can be chosen. A group is worth the sum of its `ranked_by` best.
    struct Groups {
        int count;
        int used;
        int ranked_by = 2;

        void fields(auto visit) { visit(count, used, ranked_by); }
    };

    ValueId logits;    // [experts]
    bool renormalize;  // make the chosen weights sum to 1
    ValueId choices;   // [experts used] indices, as floats, best first
    ValueId weights;   // [experts used]
    Score score = Score::softmax;
    std::optional<VectorId> bias;
    std::optional<Groups> groups;
    float scale = 1;     // of the weights, last
    bool given = false;  // the choices are there already, and it only weighs them
    // SparseMixer (arXiv 2409.12136), with no bias or groups: a weight is instead the softmax of its logit m
    // and those of its rivals. These are the logits s not yet chosen with m - s <= this * max(|s|, m).
    std::optional<float> rival_gap;

    void fields(auto visit) {
        visit(logits, renormalize, written(choices, !given), written(weights), score, bias, groups, scale,
              given, rival_gap);
    }
};

// output += the sum, in the order of the choices, of weight * down(activation(gate(input), up(input))).
struct Experts {
    static constexpr std::string_view name = "experts";
    Input input;
    ValueId choices;
    ValueId weights;
    Linear gate;
    std::optional<Linear> up;
    Linear down;
    ValueId output;
    Activation activation;
    bool weigh_input = false;  // the weight multiplies the expert's input instead
    bool accumulate = true;    // if false, output = the sum

    void fields(auto visit) {
        visit(input, choices, weights, gate, up, down, written(output), activation, weigh_input, accumulate);
    }
};

class Peer;

// Shows values to the host in mid-pass, which may fill others. This is how a plan that is one share of a
// model meets the rest of it. See peer.h.
struct Exchange {
    static constexpr std::string_view name = "exchange";
    std::vector<ValueId> sent;
    std::vector<ValueId> received;
    std::shared_ptr<Peer> peer;

    void fields(auto visit) { visit(sent, written(received), peer); }
};

// Drops the rows that want no logits, from the batch and from these values. Plan::finish() adds it
// after the last write to a page, since nothing later can affect other rows.
struct KeepOutputRows {
    static constexpr std::string_view name = "keep_output_rows";
    std::vector<ValueId> values;

    void fields(auto visit) { visit(written(values)); }
};

using Operation = std::variant<Embed, EmbedNgrams, Project, GatedProject, ProjectHeads, Combine, Blend, Clip,
                               Steer, MixStreams, WeighStreams, MatchStreams, PrepareAttention, Compress,
                               Select, Attend, Convolve, Scan, Route, Experts, Exchange, KeepOutputRows>;

std::string_view name_of(const Operation& operation);

// Each in the order of the operation's members.
std::vector<ValueId> values_of(const Operation& operation);  // that it reads or writes
std::vector<ValueId> outputs_of(const Operation& operation);
std::vector<MatrixId> matrices_of(const Operation& operation);  // adapters' and tables too
std::vector<const Linear*> linears_of(const Operation& operation);
std::vector<AdapterId> adapters_of(const Operation& operation);
std::vector<CacheId> caches_of(const Operation& operation);  // all users of one must stay on one device
std::vector<StateId> states_of(const Operation& operation);

// Whether it fills that cache, and does not just read it.
bool writes_cache(const Operation& operation, CacheId cache);

}  // namespace taruca
