#include "tools/moments.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/units.h"

namespace taruca {
namespace {

// Over the median. A few rows can be a thousand times the others, and would be all that the quantizer cared
// for.
constexpr double max_row_power = 16;
constexpr double max_first_row_power = 64;

// Every later token attends to a text's first, so its errors count as those of this share of the text.
constexpr double first_token_share = 0.2;

// The most columns to relate, or 0 for none.
struct Spans {
    int usual;
    int for_each_of_a_stack;  // whose matrices see few tokens each
};
constexpr Spans span_choices[] = {{2048, 512}, {1024, 256}, {1024, 0}, {512, 0}, {256, 0}, {0, 0}};

}  // namespace

MomentCollector::MomentCollector(const Plan& plan, const Table<MatrixId, InputSquares*>& counted,
                                 int step_rows, uint64_t bytes, ThreadPool& pool)
    : pool_(pool) {
    uint64_t square_bytes = 0;
    uint64_t step_values = 0;
    leads_.resize(plan.matrices.size());
    std::vector<bool> seen(plan.matrices.size());
    for (const Operation& operation : plan.operations) {
        const auto* experts = std::get_if<Experts>(&operation);
        Group* group = nullptr;
        for (const Linear* linear : linears_of(operation)) {
            const auto index = static_cast<size_t>(linear->matrix);
            if (counted[linear->matrix] == nullptr || linear->transform || seen[index]) continue;
            seen[index] = true;
            const Tensor& matrix = plan.matrices[linear->matrix];
            const bool is_down = experts != nullptr && linear == &experts->down;
            if (group == nullptr || is_down || group->width != matrix.row_length()) {
                const auto count = static_cast<int>(counted[linear->matrix]->counts.size());
                group = leads_[linear->matrix] =
                    &groups_.emplace_back(Group{.width = matrix.row_length(),
                                                .count = count,
                                                .pooled = count == 1 || (experts != nullptr && !is_down),
                                                .squares = std::vector<double>(count * matrix.row_length())});
                group->first_squares = group->squares;
            }
            group->names.push_back(matrix.name);
            // At most the caller's sums, the group's two, and those in the result.
            square_bytes += group->squares.size() * (3 * sizeof(double) + 2 * sizeof(float));
            const int64_t uses = group->pooled ? 1 : is_down ? plan.width(experts->choices) : group->count;
            step_values = std::max<uint64_t>(step_values, step_rows * uses * group->width);
        }
    }
    rows_.reserve(step_values);
    // Correlations::add() makes a second copy of a step's rows.
    make_correlations(square_bytes + 2 * sizeof(float) * step_values, bytes);
}

void MomentCollector::make_correlations(uint64_t taken, uint64_t bytes) {
    const auto for_each_group = [&](const Spans& spans, const auto& use) {
        for (Group& group : groups_) {
            const int span = group.pooled ? spans.usual : spans.for_each_of_a_stack;
            if (span > 0 && group.width % 32 == 0) use(group, span, group.pooled ? 1 : group.count);
        }
    };
    const auto bytes_to_factor = [&](const Spans& spans) {
        uint64_t largest = 1;
        for_each_group(spans, [&](const Group& group, int span, int count) {
            const auto side = static_cast<int>(std::min<int64_t>(span, group.width));
            largest = std::max(largest, Correlations::bytes(group.width, span, count) / 2 +
                                            Correlations::feedback_scratch_bytes(side));
        });
        return largest;
    };
    const auto bytes_for = [&](const Spans& spans) {
        uint64_t total = taken + bytes_to_factor(spans);
        for_each_group(spans, [&](const Group& group, int span, int count) {
            total += Correlations::bytes(group.width, span, count);
        });
        return total;
    };
    const Spans* spans = span_choices;
    while (spans->usual > 0 && bytes_for(*spans) > bytes) ++spans;
    if (bytes_for(*spans) < bytes_for(span_choices[0])) {
        log_warning("with {} more memory, the calibration would be better",
                    format_size(bytes_for(span_choices[0]) - bytes));
    }
    // More threads get only what is left over, or their number would change the result.
    const uint64_t spare = bytes - std::min(bytes, bytes_for(*spans));
    factoring_threads_ =
        static_cast<int>(std::min<uint64_t>(pool_.size(), 1 + spare / bytes_to_factor(*spans)));
    for_each_group(*spans, [](Group& group, int span, int count) {
        group.correlations.emplace(group.width, span, count);
    });
}

void MomentCollector::start_text(int64_t tokens) {
    add_waiting();
    for (Group& group : groups_) group.first_weight = first_token_share * static_cast<double>(tokens);
}

void MomentCollector::add(MatrixId matrix, int place, std::span<const float> input) {
    Group* const group = leads_[matrix];
    if (group != waiting_) add_waiting();
    waiting_ = group;
    if (group == nullptr) return;
    // Each of a row's experts is shown it in turn.
    const bool is_repeat = group->pooled && group->count > 1 && !rows_.empty() &&
                           std::ranges::equal(input, std::span(rows_).last(input.size()));
    if (!is_repeat) rows_.insert(rows_.end(), input.begin(), input.end());
    uses_.push_back({static_cast<int>(rows_.size() / input.size()) - 1, place});
}

// Those of a text's first token. The experts' down matrices are shown each expert's rows in turn.
std::vector<bool> MomentCollector::find_first_rows(const Group& group) {
    std::vector<bool> is_first(rows_.size() / group.width);
    if (group.first_weight == 0) return is_first;
    if (group.pooled) first_experts_.clear();
    for (const auto [row, place] : uses_) {
        is_first[row] = group.pooled ? row == 0 : std::erase(first_experts_, place) > 0;
        if (group.pooled && group.count > 1 && row == 0) first_experts_.push_back(place);
    }
    return is_first;
}

void MomentCollector::add_waiting() {
    if (rows_.empty()) return;
    Group& group = *waiting_;
    const auto row_at = [&](int64_t row) { return std::span(rows_).subspan(row * group.width, group.width); };
    std::vector<double> powers(rows_.size() / group.width);
    pool_.for_each(std::ssize(powers), [&](int64_t row, int) {
        for (const double value : row_at(row)) powers[row] += value * value;
    });
    // The caller reports this, once its own sums show which matrix it was.
    if (std::ranges::all_of(powers, [](double power) { return std::isfinite(power); })) {
        std::vector<double> sorted = powers;
        std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
        const std::vector<bool> is_first = find_first_rows(group);
        for (int64_t row = 0; row < std::ssize(powers); ++row) {
            const double limit =
                (is_first[row] ? max_first_row_power : max_row_power) * sorted[sorted.size() / 2];
            const double weight =
                (is_first[row] ? group.first_weight : 1) * (powers[row] > limit ? limit / powers[row] : 1);
            if (weight == 1) continue;
            for (float& value : row_at(row)) value *= static_cast<float>(std::sqrt(weight));
        }
        std::vector<int> places(powers.size());
        for (const auto [row, place] : uses_) {
            double* sum = &(is_first[row] ? group.first_squares : group.squares)[place * group.width];
            for (const double value : row_at(row)) *sum++ += value * value;
            if (!group.pooled) places[row] = place;
        }
        if (group.correlations) group.correlations->add(rows_, places, pool_);
    }
    group.first_weight = 0;
    rows_.clear();
    uses_.clear();
}

MomentsByName MomentCollector::finish() {
    add_waiting();
    std::vector<std::pair<Group*, std::shared_ptr<InputMoments>>> results;
    for (Group& group : groups_) results.emplace_back(&group, std::make_shared<InputMoments>());
    ThreadPool(factoring_threads_).for_each(std::ssize(results), [&](int64_t index, int) {
        auto& [group, moments] = results[index];
        moments->squares.assign(group->squares.begin(), group->squares.end());
        moments->first_squares.assign(group->first_squares.begin(), group->first_squares.end());
        if (group->correlations) moments->feedback = group->correlations->feedback(group->names.front());
        group->correlations.reset();
    });
    MomentsByName by_name;
    for (const auto& [group, moments] : results) {
        for (const std::string& name : group->names) by_name[name] = moments;
    }
    return by_name;
}

}  // namespace taruca
