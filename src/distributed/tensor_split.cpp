// Every rank runs every block, on its own heads or columns. A matmul over those gives only a term of the
// true value, and the ranks add their terms up just before something needs it. Whatever is linear passes
// terms on, so routed and shared experts need one reduction between them.
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

#include "distributed/partition.h"
#include "distributed/share.h"

namespace taruca::distributed {
namespace {

// An Embed that starts here gives a ready-made row zeros.
constexpr int past_any_embedding = std::numeric_limits<int>::max() / 2;

class TensorSplitter {
public:
    TensorSplitter(const Plan& plan, std::span<const double> shares, Channel channel)
        : whole_(plan), source_(plan), channel_(channel), partition_(partition_plan(plan, shares)) {
        for (const auto& [value, columns] : partition_.values)
            source_.values[value].width = static_cast<int>(total(own(columns)));
        share_.all_reduce = std::make_shared<AllReduce>(channel);
        if (!partition_.tokens.empty())
            share_.tokens = own(partition_.tokens).empty() ? Range{} : own(partition_.tokens).front();
        if (partition_.undivided.empty()) return;
        share_.notes.push_back(
            fmt::format("every rank holds and runs the whole of {} block(s), such as that of {}: they have "
                        "too few heads or quantized blocks to divide",
                        partition_.undivided.size(), partition_.undivided.front()));
    }

    Share split() && {
        std::vector<PassDraft> passes;
        for (const Pass& pass : whole_.passes) {
            Share::Route& route = share_.routes.emplace_back();
            route.stages.push_back({static_cast<int>(passes.size()), false});
            for (int rank = 1; rank < channel_.size(); ++rank) route.helpers.push_back(rank);
            pass_ = {{}, pass.result, pass.hidden, pass.encoder};
            for (origin_ = pass.begin; origin_ < pass.end; ++origin_)
                std::visit([this](auto operation) { rewrite(std::move(operation)); },
                           whole_.operations[origin_]);
            origin_ = -1;
            end_pass();
            passes.push_back(std::move(pass_));
        }
        share_.plan = rebuild(source_, std::move(passes));
        return std::move(share_);
    }

private:
    enum class Axis { inputs, outputs, stack };

    const Ranges& own(const Partition::ByRank& ranges) const { return ranges[channel_.rank()]; }
    bool is_divided(ValueId value) const { return partition_.values.contains(value); }
    const Ranges& columns(ValueId value) const { return own(partition_.values.at(value)); }
    bool lacks(ValueId value) const { return is_divided(value) && columns(value).empty(); }

    // Of the `count` heads that the whole value has.
    Ranges heads(ValueId value, int64_t count) const {
        return rescaled(columns(value), whole_.width(value), count);
    }

    void emit(Operation operation) {
        share_.origins.push_back(std::holds_alternative<Exchange>(operation) ? -1 : origin_);
        pass_.operations.push_back(std::move(operation));
    }

    void reduce(ValueId value) {
        if (terms_.erase(value) > 0) emit(Exchange{{value}, {value}, share_.all_reduce});
    }

    // The output becomes a term. Returns whether this rank is to add to it: what was there counts only once.
    bool start_term(ValueId output, bool accumulate) {
        assert(!is_divided(output));
        const bool was_a_term = !terms_.insert(output).second;
        return accumulate && (was_a_term || channel_.rank() == 0);
    }

    void add_empty_term(ValueId output, bool accumulate) {
        if (!start_term(output, accumulate)) emit(Embed{.output = output});
    }

    void cut(MatrixId& id, Axis axis, const Ranges& ranges) {
        const auto [entry, is_new] = cuts_.try_emplace({id, axis, ranges});
        const auto pick = axis == Axis::inputs    ? pick_columns
                          : axis == Axis::outputs ? pick_rows
                                                  : pick_matrices;
        if (is_new) entry->second = source_.matrices.add(pick(whole_.matrices[id], ranges));
        id = entry->second;
    }

    void cut(VectorId& id, const Ranges& ranges, int64_t period) {
        id = source_.vectors.add(pick_values(whole_.vectors[id], ranges, period));
    }

    void cut(std::optional<VectorId>& id, const Ranges& ranges, int64_t period) {
        if (id) cut(*id, ranges, period);
    }

    void cut_outputs(Linear& linear, const Ranges& outputs) {
        cut(linear.bias, outputs, whole_.matrices[linear.matrix].shape[1]);
        cut(linear.matrix, Axis::outputs, outputs);
        for (Lora& update : linear.updates) cut(update.up, Axis::outputs, outputs);
    }

    // The rank with the first input adds the bias.
    void cut_inputs(Linear& linear, const Ranges& inputs) {
        if (inputs.front().first != 0) linear.bias.reset();
        cut(linear.matrix, Axis::inputs, inputs);
        for (Lora& update : linear.updates) cut(update.down, Axis::inputs, inputs);
    }

    bool spans_ranks(const std::optional<Norm>& norm, ValueId value) const {
        if (!norm) return false;
        return std::ranges::any_of(partition_.values.at(value), [&](const Ranges& ranges) {
            return std::ranges::any_of(ranges, [&](Range range) {
                return range.first % norm->size != 0 || range.count % norm->size != 0;
            });
        });
    }

    // The columns that no earlier rank has, and where they lie in this one's.
    std::vector<Combine::Columns> columns_held_first(ValueId value) const {
        std::vector<bool> held(whole_.width(value));
        std::vector<Combine::Columns> runs;
        for (int rank = 0; rank <= channel_.rank(); ++rank) {
            runs.clear();
            for (int place = 0; const Range& range : partition_.values.at(value)[rank]) {
                for (auto column = static_cast<int>(range.first); column < range.end(); ++column, ++place) {
                    if (held[column]) continue;
                    held[column] = true;
                    const bool continues = !runs.empty() && runs.back().from + runs.back().count == place &&
                                           runs.back().to + runs.back().count == column;
                    if (!continues) runs.push_back({place, column, 0});
                    ++runs.back().count;
                }
            }
        }
        return runs;
    }

    // A norm over more columns than a rank has. They are put together, normalised and taken apart again.
    void normalize_together(const Norm& norm, ValueId input, ValueId output) {
        const ValueId all = source_.add_value(whole_.width(input));
        add_empty_term(all, false);
        for (const Combine::Columns& run : columns_held_first(input)) emit(Combine{{input}, all, run});
        reduce(all);
        if (lacks(input)) return;
        emit(Combine{{all, norm}, all});
        for (int place = 0; const Range& range : columns(input)) {
            emit(Combine{
                {all}, output, {{static_cast<int>(range.first), place, static_cast<int>(range.count)}}});
            place += static_cast<int>(range.count);
        }
    }

    // Makes the norm fit this rank's columns, or else applies it to them now and takes it away.
    void cut(std::optional<Norm>& norm, ValueId value) {
        if (spans_ranks(norm, value)) return normalize_together(*std::exchange(norm, {}), value, value);
        if (!norm || lacks(value)) return;
        cut(norm->weights, columns(value), whole_.width(value));
        cut(norm->bias, columns(value), whole_.width(value));
    }

    void replicate(Operation operation) {
        for (const ValueId value : values_of(operation)) reduce(value);
        emit(std::move(operation));
    }

    void rewrite(auto operation) { replicate(std::move(operation)); }

    void rewrite(KeepOutputRows keep) {
        if (pass_.hidden && pass_.hidden->all_rows) reduce(pass_.hidden->value);
        emit(std::move(keep));
    }

    // A rank sees other ranks' tokens as negative, and so gives zeros for them.
    void rewrite(Embed embed) {
        if (lacks(embed.output)) return;
        if (!embed.table || embed.by_position || partition_.tokens.empty()) return replicate(embed);
        if (own(partition_.tokens).empty()) {
            embed.table.reset();
        } else {
            cut(*embed.table, Axis::outputs, own(partition_.tokens));
        }
        if (embed.given_offset && channel_.rank() != 0) embed.given_offset = past_any_embedding;
        embed.accumulate = start_term(embed.output, embed.accumulate);
        emit(embed);
    }

    void rewrite(Project project) {
        const ValueId input = project.input.value;
        reduce(input);
        for (auto& [linear, output, accumulate] : project.projections) {
            if (lacks(input)) {
                add_empty_term(output, accumulate);
            } else if (is_divided(input)) {
                cut_inputs(linear, columns(input));
                accumulate = start_term(output, accumulate);
            } else if (!is_divided(output)) {
                reduce(output);
            } else if (!lacks(output)) {
                cut_outputs(linear, columns(output));
            }
        }
        std::erase_if(project.projections,
                      [&](const Projection& one) { return lacks(input) || lacks(one.output); });
        if (!project.projections.empty()) emit(std::move(project));
    }

    void rewrite(GatedProject project) {
        if (!is_divided(project.output)) return replicate(std::move(project));
        reduce(project.input.value);
        if (lacks(project.output)) return;
        cut_outputs(project.gate, columns(project.output));
        if (project.up) cut_outputs(*project.up, columns(project.output));
        emit(std::move(project));
    }

    void rewrite(ProjectHeads project) {
        if (!is_divided(project.input)) return replicate(std::move(project));
        if (lacks(project.input)) return;
        Linear& linear = project.linear;
        const Tensor& stack = whole_.matrices[linear.matrix];
        const int64_t count = stack.row_count() / stack.shape[1];
        const Ranges own_heads = heads(project.input, count);
        cut(linear.bias, rescaled(own_heads, 1, stack.shape[1]), stack.row_count());
        cut(linear.scale, own_heads, count);
        cut(linear.matrix, Axis::stack, own_heads);
        for (Lora& update : linear.updates) {
            cut(update.down, Axis::stack, own_heads);
            cut(update.up, Axis::stack, own_heads);
        }
        emit(std::move(project));
    }

    void rewrite(Combine combine) {
        ValueId& input = combine.input.value;
        if (is_divided(input)) {
            if (spans_ranks(combine.input.norm, input)) {
                const ValueId normalized = source_.add_value(source_.width(input));
                normalize_together(*std::exchange(combine.input.norm, {}), input, normalized);
                input = normalized;
            } else {
                cut(combine.input.norm, input);
            }
            if (!lacks(combine.output)) emit(combine);
            return;
        }
        if (combine.gate) reduce(combine.gate->value);
        const bool is_linear = !combine.input.norm && combine.soft_cap == 0 && !combine.columns;
        if (!is_linear || !terms_.contains(input)) return replicate(combine);
        combine.accumulate = start_term(combine.output, combine.accumulate);
        emit(combine);
    }

    void rewrite(PrepareAttention prepare) {
        if (!is_divided(prepare.queries)) return replicate(prepare);
        const Cache& cache = whole_.caches[prepare.cache];
        cut(prepare.query_norm, prepare.queries);
        // A latent cache has one head, so every rank keeps all of it.
        if (prepare.keys && !cache.latent) cut(prepare.key_norm, *prepare.keys);
        if (prepare.values) cut(prepare.value_norm, *prepare.values);
        if (lacks(prepare.queries)) return;
        if (prepare.keys) source_.caches[prepare.cache].heads = source_.width(*prepare.keys) / cache.key_size;
        emit(prepare);
    }

    void rewrite(Attend attend) {
        if (!is_divided(attend.queries)) return replicate(std::move(attend));
        if (lacks(attend.queries)) return;
        const int count = whole_.width(attend.queries) / whole_.caches[attend.cache].key_size;
        const Ranges own_heads = heads(attend.queries, count);
        cut(attend.sinks, own_heads, count);
        if (attend.distance_bias) {
            const int length = 2 * attend.distance_bias->reach + 1;
            cut(attend.distance_bias->table, rescaled(own_heads, 1, length), count * length);
        }
        if (const std::vector<float> all = attend.slopes; !all.empty())
            attend.slopes.assign(all.begin() + own_heads.front().first,
                                 all.begin() + own_heads.front().end());
        emit(std::move(attend));
    }

    void rewrite(Convolve convolve) {
        if (!is_divided(convolve.value)) return replicate(convolve);
        if (lacks(convolve.value)) return;
        cut(convolve.weights, columns(convolve.value), whole_.width(convolve.value));
        cut(convolve.bias, columns(convolve.value), whole_.width(convolve.value));
        source_.states[convolve.state].columns = source_.width(convolve.value);
        emit(convolve);
    }

    void rewrite(Scan scan) {
        if (!is_divided(scan.values)) return replicate(scan);
        if (lacks(scan.values)) return;
        const int count = whole_.states[scan.state].heads;
        const Ranges own_heads = heads(scan.values, count);
        cut(scan.rates, own_heads, count);
        cut(scan.skips, own_heads, count);
        source_.states[scan.state].heads = static_cast<int>(total(own_heads));
        emit(scan);
    }

    // Each rank has the same columns of every expert, so the work is even whatever the router chooses.
    void rewrite(Experts experts) {
        const auto division = partition_.experts.find(experts.down.matrix);
        if (division == partition_.experts.end()) return replicate(std::move(experts));
        for (const ValueId value : {experts.input.value, experts.choices, experts.weights}) reduce(value);
        const Ranges& hidden = own(division->second);
        if (hidden.empty()) return add_empty_term(experts.output, experts.accumulate);
        cut_outputs(experts.gate, hidden);
        if (experts.up) cut_outputs(*experts.up, hidden);
        cut_inputs(experts.down, hidden);
        experts.accumulate = start_term(experts.output, experts.accumulate);
        emit(std::move(experts));
    }

    void end_pass() {
        if (pass_.hidden) reduce(pass_.hidden->value);
        reduce(pass_.result);
        if (const ValueId part = pass_.result; is_divided(part)) {
            std::vector<int> widths;
            for (const Ranges& ranges : partition_.values.at(part))
                widths.push_back(static_cast<int>(total(ranges)));
            Exchange gather{.peer = make_gatherer(channel_, widths)};
            if (!lacks(part)) gather.sent = {part};
            if (channel_.rank() == 0)
                gather.received = {pass_.result = source_.add_value(whole_.width(part))};
            emit(std::move(gather));
        }
        if (channel_.rank() != 0) end_without_result(source_, pass_, share_.origins);
        terms_.clear();
    }

    const Plan& whole_;
    Plan source_;  // with this rank's widths, and its parts of the weights added
    Channel channel_;
    Partition partition_;
    std::map<std::tuple<MatrixId, Axis, Ranges>, MatrixId> cuts_;
    std::set<ValueId> terms_;  // the values of which each rank has only a term
    PassDraft pass_;
    int origin_ = -1;
    Share share_;
};

}  // namespace

Share split_by_tensor(const Plan& plan, std::span<const double> shares, Channel channel) {
    return TensorSplitter(plan, shares, channel).split();
}

}  // namespace taruca::distributed
