#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "backends/reference/paged_cache.h"
#include "base/units.h"
#include "formats/dequantize.h"

namespace taruca {
namespace {

using Floats = std::vector<float>;

double dot(std::span<const float> left, std::span<const float> right) {
    double sum = 0;
    for (size_t index = 0; index < left.size(); ++index) sum += double{left[index]} * right[index];
    return sum;
}

void softmax(std::span<double> scores) {
    const double largest = std::ranges::max(scores);
    for (double& score : scores) score = std::exp(score - largest);
    const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
    for (double& score : scores) score /= sum;
}

// SiLU(gate) * up.
Floats swiglu(Floats gate, const Floats& up) {
    for (size_t index = 0; index < gate.size(); ++index) {
        gate[index] = gate[index] / (1 + std::exp(-double{gate[index]})) * up[index];
    }
    return gate;
}

void rotate(const Rope& rope, int position, std::span<float> head) {
    const size_t pairs = rope.frequencies.size();
    const bool adjacent = rope.pairing == Rope::Pairing::adjacent;
    for (size_t pair = 0; pair < pairs; ++pair) {
        const double angle = static_cast<float>(position) * rope.frequencies[pair];
        float& first = head[adjacent ? 2 * pair : pair];
        float& second = head[adjacent ? 2 * pair + 1 : pair + pairs];
        const double turned_first = first * std::cos(angle) - second * std::sin(angle);
        const double turned_second = first * std::sin(angle) + second * std::cos(angle);
        first = turned_first * rope.magnitude;
        second = turned_second * rope.magnitude;
    }
}

// Each operation is defined on one row at a time, so a row's result cannot depend on its company.
class ReferenceExecutor : public Executor {
public:
    ReferenceExecutor(const Plan& plan, const Capacity& capacity)
        : plan_(plan), capacity_(capacity), cache_(plan, capacity), seconds_(plan.operations.size()) {
        for (const Tensor& matrix : plan.matrices) {
            matrix.read(0, matrices_.emplace_back(matrix.bytes()));
        }
        for (const Tensor& vector : plan.vectors) vectors_.add(read_floats(vector));
        for (const Buffer& buffer : plan.buffers) {
            buffers_.emplace_back(buffer_length(buffer, capacity) * sizeof(float));
        }
    }

    static size_t buffer_length(const Buffer& buffer, const Capacity& capacity) {
        return static_cast<size_t>(buffer.width) *
               (buffer.output_rows_only ? capacity.output_rows : capacity.rows);
    }

    std::span<const float> run(const Batch& batch) override {
        assert(std::ssize(batch.rows) <= capacity_.rows);
        batch_ = batch;
        for (size_t index = 0; index < plan_.operations.size(); ++index) {
            const Stopwatch stopwatch;
            std::visit([this](const auto& operation) { apply(operation); }, plan_.operations[index]);
            seconds_[index] += stopwatch.seconds();
        }
        return {at(plan_.result, 0).data(), batch_.rows.size() * plan_.width(plan_.result)};
    }

    void copy_page(Page from, Page to) override { cache_.copy_page(from, to); }

    std::span<const double> operation_seconds() const override { return seconds_; }

private:
    std::span<float> at(ValueId id, size_t row) {
        const Value& value = plan_.values[id];
        return {buffers_[value.buffer].as<float>() + row * value.width, static_cast<size_t>(value.width)};
    }

    // Rows count on through the experts of a stacked matrix.
    void read_row(MatrixId matrix, int64_t row, std::span<float> values) const {
        const Tensor& tensor = plan_.matrices[matrix];
        const int64_t row_bytes = tensor.row_bytes();
        dequantize(tensor.type, std::span(matrices_[matrix]).subspan(row * row_bytes, row_bytes), values);
    }

    Floats multiply(const Linear& linear, std::span<const float> input, int expert = 0) const {
        Floats weights(input.size());
        Floats output(plan_.matrices[linear.matrix].shape[1]);
        for (size_t index = 0; index < output.size(); ++index) {
            read_row(linear.matrix, expert * output.size() + index, weights);
            output[index] = dot(weights, input) + (linear.bias ? vectors_[*linear.bias][index] : 0);
        }
        return output;
    }

    void normalize(const std::optional<Norm>& norm, std::span<float> values) const {
        if (!norm) return;
        const Floats& weights = vectors_[norm->weights];
        for (size_t start = 0; start < values.size(); start += weights.size()) {
            const auto run = values.subspan(start, weights.size());
            const double scale = 1 / std::sqrt(dot(run, run) / run.size() + norm->epsilon);
            for (size_t index = 0; index < run.size(); ++index) run[index] *= scale * weights[index];
        }
    }

    Floats read_input(const Input& input, size_t row) {
        const auto stored = at(input.value, row);
        Floats values(stored.begin(), stored.end());
        normalize(input.norm, values);
        return values;
    }

    template <class RowOperation>
    void apply(const RowOperation& operation) {
        for (size_t row = 0; row < batch_.rows.size(); ++row) apply(operation, row);
    }

    void apply(const Embed& embed, size_t row) {
        const Token token = batch_.rows[row].token;
        assert(token >= 0 && token < plan_.matrices[embed.table].row_count());
        read_row(embed.table, token, at(embed.output, row));
    }

    void apply(const Project& project, size_t row) {
        const Floats input = read_input(project.input, row);
        for (const Projection& projection : project.projections) {
            const Floats product = multiply(projection.linear, input);
            const auto output = at(projection.output, row);
            for (size_t index = 0; index < output.size(); ++index) {
                output[index] = projection.accumulate ? output[index] + product[index] : product[index];
            }
        }
    }

    void apply(const GatedProject& project, size_t row) {
        const Floats input = read_input(project.input, row);
        std::ranges::copy(swiglu(multiply(project.gate, input), multiply(project.up, input)),
                          at(project.output, row).begin());
    }

    void apply(const PrepareAttention& prepare, size_t row) {
        const Row& place = batch_.rows[row];
        const auto queries = at(prepare.queries, row);
        const auto keys = at(prepare.keys, row);
        normalize(prepare.query_norm, queries);
        normalize(prepare.key_norm, keys);
        if (prepare.rope) {
            const size_t size = plan_.caches[prepare.cache].key_size;
            for (const auto heads : {queries, keys}) {
                for (size_t start = 0; start < heads.size(); start += size) {
                    rotate(plan_.ropes[*prepare.rope], place.position, heads.subspan(start, size));
                }
            }
        }
        cache_.write({prepare.cache, batch_.page_of(place, place.index), place.index}, keys,
                     at(prepare.values, row));
    }

    void apply(const Attend& attend, size_t row) {
        const Row& place = batch_.rows[row];
        const Cache& cache = plan_.caches[attend.cache];
        const int heads = plan_.width(attend.queries) / cache.key_size;
        const int first = attend.window == 0 ? 0 : std::max(0, place.index - attend.window + 1);
        const auto slot = [&](int index) {
            return PagedCache::Slot{attend.cache, batch_.page_of(place, index), index};
        };
        Floats key(cache.key_size);
        Floats value(cache.value_size);
        for (int head = 0; head < heads; ++head) {
            const int cache_head = head / (heads / cache.heads);
            const auto query = at(attend.queries, row).subspan(head * key.size(), key.size());
            std::vector<double> scores;
            for (int index = first; index <= place.last_visible; ++index) {
                cache_.read_key(slot(index), cache_head, key);
                scores.push_back(attend.scale * dot(query, key));
            }
            softmax(scores);
            std::vector<double> sum(value.size());
            for (int index = first; index <= place.last_visible; ++index) {
                cache_.read_value(slot(index), cache_head, value);
                for (size_t at = 0; at < sum.size(); ++at) sum[at] += scores[index - first] * value[at];
            }
            std::ranges::copy(sum, at(attend.output, row).begin() + head * sum.size());
        }
    }

    void apply(const Route& route, size_t row) {
        const auto logits = at(route.logits, row);
        const auto choices = at(route.choices, row);
        const auto weights = at(route.weights, row);
        std::vector<double> scores(logits.begin(), logits.end());
        softmax(scores);
        // Selection, not a sort: NaN has no order, and must still give valid choices.
        std::vector<int> remaining(logits.size());
        std::iota(remaining.begin(), remaining.end(), 0);
        double chosen_sum = 0;
        for (float& choice : choices) {
            const auto best = std::ranges::max_element(remaining, {}, [&](int one) { return logits[one]; });
            choice = static_cast<float>(*best);
            chosen_sum += scores[*best];
            remaining.erase(best);
        }
        for (size_t rank = 0; rank < choices.size(); ++rank) {
            weights[rank] = scores[static_cast<int>(choices[rank])] / (route.renormalize ? chosen_sum : 1);
        }
    }

    void apply(const Experts& experts, size_t row) {
        const Floats input = read_input(experts.input, row);
        const auto choices = at(experts.choices, row);
        const auto output = at(experts.output, row);
        std::vector<double> sum(output.size());
        for (size_t rank = 0; rank < choices.size(); ++rank) {
            const int expert = static_cast<int>(choices[rank]);
            const double weight = at(experts.weights, row)[rank];
            const Floats hidden =
                swiglu(multiply({experts.gate}, input, expert), multiply({experts.up}, input, expert));
            const Floats product = multiply({experts.down}, hidden, expert);
            for (size_t index = 0; index < sum.size(); ++index) sum[index] += weight * product[index];
        }
        for (size_t index = 0; index < sum.size(); ++index) output[index] += sum[index];
    }

    void apply(const KeepOutputRows& keep) {
        size_t kept = 0;
        for (size_t row = 0; row < batch_.rows.size(); ++row) {
            if (!batch_.rows[row].wants_logits) continue;
            if (kept != row) {
                for (const ValueId id : keep.values) std::ranges::copy(at(id, row), at(id, kept).begin());
                batch_.rows[kept] = batch_.rows[row];
            }
            ++kept;
        }
        assert(kept <= static_cast<size_t>(capacity_.output_rows));
        batch_.rows.resize(kept);
    }

    const Plan& plan_;
    Capacity capacity_;
    PagedCache cache_;
    Table<MatrixId, std::vector<std::byte>> matrices_;  // as stored
    Table<VectorId, Floats> vectors_;
    std::vector<Memory> buffers_;
    std::vector<double> seconds_;
    Batch batch_;  // the rows that are still being computed
};

class ReferenceBackend : public Backend {
public:
    std::string description() const override { return "reference"; }

    bool supports(TensorType) const override { return true; }

    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        Footprint footprint{.page = PagedCache::page_bytes(plan, capacity.cache_type)};
        for (const Tensor& matrix : plan.matrices) footprint.weights += matrix.bytes();
        for (const Tensor& vector : plan.vectors) {
            footprint.weights += vector.row_count() * vector.row_length() * sizeof(float);
        }
        for (const Buffer& buffer : plan.buffers) {
            footprint.scratch += ReferenceExecutor::buffer_length(buffer, capacity) * sizeof(float);
        }
        return footprint;
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        return std::make_unique<ReferenceExecutor>(plan, capacity);
    }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() {
    return std::make_unique<ReferenceBackend>();
}

}  // namespace taruca
