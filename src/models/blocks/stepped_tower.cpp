#include "models/blocks/stepped_tower.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/units.h"
#include "models/blocks/clipped_linear.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/row_arithmetic.h"
#include "plan/backend.h"

namespace taruca {
namespace {

// Feeds the rows of some windows, from row `first` on, as a sequence for each. Appends any results.
void feed(Executor& executor, int pass, const TowerRows& rows, int first, std::span<const int> windows,
          std::vector<float>* results) {
    std::vector<Page> pages;
    for (const int length : windows) pages.resize(pages.size() + divide_rounding_up(length, page_positions));
    std::iota(pages.begin(), pages.end(), 0);
    Batch batch{.pass = pass};
    const auto run_batch = [&] {
        const std::span<const float> step = executor.run(batch);
        if (results != nullptr) {
            results->reserve(step.size() / batch.rows.size() * rows.count());
            results->insert(results->end(), step.begin(), step.end());
        }
        batch.rows.clear();
        batch.sequences.clear();
    };
    for (std::span<const Page> unused = pages; const int length : windows) {
        const auto own = unused.first(divide_rounding_up(length, page_positions));
        unused = unused.subspan(own.size());
        for (int index = 0; index < length; ++index, ++first) {
            if (index == 0 || batch.rows.empty()) batch.sequences.push_back({.tables = {.full = own}});
            const int sequence = static_cast<int>(batch.sequences.size()) - 1;
            Row& row = batch.rows.emplace_back(text_row(-1, sequence, index, results != nullptr));
            if (!rows.positions.empty()) row.position = rows.positions[first];
            if (results != nullptr) row.last_visible = length - 1;
            row.embedding = std::span(rows.values).subspan(int64_t{first} * rows.width, rows.width);
            if (std::ssize(batch.rows) == tower_step_rows) run_batch();
        }
    }
    if (!batch.rows.empty()) run_batch();
}

std::optional<Norm> optional_qk_norm(const Scope& layer, std::string_view name,
                                     const SteppedOptions& options) {
    if (!layer.has_tensor(name)) return std::nullopt;
    const int head_size = layer.plan().caches[options.cache].key_size;
    return layer.norm(
        name, layer.tensor(name).row_length() == head_size ? head_size : layer.size("embedding_length"));
}

// A block's result, through its norm or its scales if the layer has those.
Branch finished(const Scope& layer, const Branch& block, std::string_view norm, std::string_view scales) {
    if (layer.has_tensor(norm)) return normed(layer, norm, block);
    if (!layer.has_tensor(scales)) return block;
    const ValueId result = evaluate(layer, block);
    const VectorId factors = layer.vector(fmt::format("{}.weight", scales), {layer.plan().width(result)});
    return [=](Destination to) { multiply_into(layer, to, constant_rows(layer, result, factors), result); };
}

Branch tower_feed_forward(const Scope& layer, const Input& input, const Activation& activation) {
    if (!is_clipped(layer, "ffn_down"))
        return feed_forward(layer, input, {.activation = activation, .gated = layer.has_tensor("ffn_gate")});
    const int64_t hidden_width = layer.tensor("ffn_down").row_length();
    const ValueId gate = clipped_dense(layer, "ffn_gate", input, hidden_width);
    const ValueId hidden = clipped_dense(layer, "ffn_up", input, hidden_width);
    multiply_into(layer, {hidden, false}, {hidden}, gate, activation.function);
    return clipped_linear(layer, "ffn_down", {hidden}, layer.plan().width(input.value));
}

// What a block reads.
Input block_input(const Scope& layer, std::string_view norm, ValueId stream, const SteppedOptions& options) {
    return options.norms_after ? Input{stream} : tower_norm(layer, norm, stream, options.rms);
}

Branch block_result(const Scope& layer, std::string_view norm, const Branch& block,
                    const SteppedOptions& options) {
    if (!options.norms_after) return block;
    return [=, input = tower_norm(layer, norm, evaluate(layer, block), options.rms)](Destination to) {
        layer.append(Combine{.input = input, .output = to.value, .accumulate = to.accumulate});
    };
}

int add_fill_pass(const Scope& layer, const SteppedOptions& options) {
    const int width = layer.size("embedding_length");
    layer.split("attn_qkv", {{"attn_q", width}, {"attn_k", width}, {"attn_v", width}});
    const Input input = block_input(layer, "ln1", given_rows(layer, width), options);
    // The operation needs queries, which nothing here will read. The stream has their shape.
    PrepareAttention prepare{.queries = input.value,
                             .keys = clipped_dense(layer, "attn_k", input, width),
                             .values = clipped_dense(layer, "attn_v", input, width),
                             .key_norm = optional_qk_norm(layer, "attn_k_norm", options),
                             .rope = options.rope,
                             .cache = options.cache};
    if (options.value_norm)
        prepare.value_norm = layer.unweighted_norm(layer.plan().caches[options.cache].value_size);
    layer.append(prepare);
    return finish_pass(layer, given_rows(layer, 1));  // nor does any row want a result
}

int add_attend_pass(const Scope& layer, const SteppedOptions& options) {
    const int width = layer.size("embedding_length");
    const Residual x{given_rows(layer, width)};
    const ValueId queries =
        clipped_dense(layer, "attn_q", block_input(layer, "ln1", x.value, options), width);
    const auto usual_scale = static_cast<float>(1 / std::sqrt(layer.plan().caches[options.cache].key_size));
    const Attend attend{.queries = queries,
                        .cache = options.cache,
                        .scale = options.scale.value_or(usual_scale),
                        .output = layer.plan().add_value(width)};
    layer.append(PrepareAttention{.queries = queries,
                                  .query_norm = optional_qk_norm(layer, "attn_q_norm", options),
                                  .rope = options.rope,
                                  .cache = options.cache});
    layer.append(attend);
    const Branch attended = clipped_linear(layer, "attn_out", {attend.output}, width);
    x += finished(layer, block_result(layer, "ln1", attended, options), "attn_post_norm", "ls1");
    const Branch fed =
        tower_feed_forward(layer, block_input(layer, "ln2", x.value, options), options.activation);
    x += finished(layer, block_result(layer, "ln2", fed, options), "ffn_post_norm", "ls2");
    return finish_pass(layer, x.value);
}

}  // namespace

int finish_pass(const Scope& scope, ValueId result) {
    scope.plan().finish(result);
    return static_cast<int>(scope.plan().passes.size()) - 1;
}

std::vector<float> run_in_steps(Executor& executor, int pass, const TowerRows& rows) {
    std::vector<float> results;
    // Each step is a sequence of its own, since there may be more rows than the executor has pages for.
    for (int first = 0; first < rows.count(); first += tower_step_rows)
        feed(executor, pass, rows, first, std::array{std::min(rows.count() - first, tower_step_rows)},
             &results);
    return results;
}

TowerRows run_pass(Executor& executor, int pass, const TowerRows& rows) {
    std::vector<float> values = run_in_steps(executor, pass, rows);
    return {static_cast<int>(values.size() / rows.count()), std::move(values)};
}

TowerRows side_by_side(const TowerRows& left, const TowerRows& right) {
    TowerRows both{left.width + right.width};
    for (int row = 0; row < left.count(); ++row) {
        for (const std::span<const float> part : {left.row(row), right.row(row)})
            both.values.insert(both.values.end(), part.begin(), part.end());
    }
    return both;
}

Input tower_norm(const Scope& scope, std::string_view name, ValueId value, bool rms) {
    return rms ? rms_norm(scope, name, {value}) : layer_norm(scope, name, {value});
}

SteppedLayer::SteppedLayer(const Scope& layer, const SteppedOptions& options)
    : fill_pass_(add_fill_pass(layer, options)), attend_pass_(add_attend_pass(layer, options)) {}

void SteppedLayer::run(Executor& executor, TowerRows& stream, std::span<const int> windows) const {
    const std::array all{stream.count()};
    if (windows.empty()) windows = all;
    std::vector<float> results;
    for (int first = 0; !windows.empty();) {
        // As many as a step's pages hold, or one.
        size_t count = 0;
        for (int64_t positions = 0; count < windows.size(); ++count) {
            positions += round_up(windows[count], page_positions);
            if (count > 0 && positions > tower_step_rows) break;
        }
        const std::span<const int> together = windows.first(count);
        feed(executor, fill_pass_, stream, first, together, nullptr);
        feed(executor, attend_pass_, stream, first, together, &results);
        first = std::accumulate(together.begin(), together.end(), first);
        windows = windows.subspan(count);
    }
    stream.values = std::move(results);
}

}  // namespace taruca
