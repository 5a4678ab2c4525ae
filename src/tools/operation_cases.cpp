#include "tools/operation_cases.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/units.h"
#include "formats/scheme.h"
#include "tools/random_tensors.h"

namespace taruca {
namespace {

constexpr int vocabulary = 101;
constexpr int expert_count = 5;
constexpr int outputs = 75;  // more than one tile, and no whole number of vectors

// Two chunks and a bit, where the type allows a bit.
int awkward_width(TensorType type) {
    const int block = type_info(type).block_values;
    return 512 + (block == 1 ? 37 : block);
}

// How many inputs may share a scale when they meet weights of this type.
int input_block(TensorType type) {
    return is_quantized(type) ? scheme_of(type).block_values : 16;
}

class CaseBuilder {
public:
    ValueId embed(Tensor table) {
        const ValueId output = plan_.add_value(table.row_length());
        plan_.operations.emplace_back(Embed{plan_.matrices.add(std::move(table)), output});
        return output;
    }

    Plan embedding(TensorType type) {
        return finish(embed(random_.weights(type, {awkward_width(type), vocabulary})));
    }

    // A projection with a bias, then one that adds to it beside one of another type.
    Plan projection(TensorType type) {
        const ValueId input = exact_inputs(awkward_width(type), type);
        const ValueId output = plan_.add_value(outputs);
        plan_.operations.emplace_back(Project{{input}, {{linear(type, input, true), output}}});
        plan_.operations.emplace_back(
            Project{{input},
                    {{linear(TensorType::f32, input, false), plan_.add_value(outputs)},
                     {linear(type, input, false), output, true}}});
        return finish(output);
    }

    Plan normalized_projection(TensorType type) {
        const ValueId input = exact_inputs(awkward_width(type), type);
        const ValueId output = plan_.add_value(outputs);
        plan_.operations.emplace_back(Project{with_norm(input), {{linear(type, input, false), output}}});
        return finish(output);
    }

    // The gate and up matrices are of different types, so they need differently prepared inputs.
    Plan gated_projection(TensorType type) {
        const ValueId input = exact_inputs(awkward_width(type), type);
        const ValueId output = plan_.add_value(outputs);
        plan_.operations.emplace_back(GatedProject{with_norm(input), linear(type, input, true),
                                                   linear(TensorType::f32, input, true), output});
        return finish(output);
    }

    Plan routing(bool renormalize) { return finish(route(37, 5, renormalize).weights); }

    Plan experts_gate_and_up(TensorType type) {
        constexpr int hidden = 45;
        const int width = awkward_width(type);
        return experts(random_.weights(type, {width, hidden, expert_count}),
                       random_.weights(type, {width, hidden, expert_count}),
                       random_.weights(TensorType::f32, {hidden, outputs, expert_count}));
    }

    // Each expert's gates all read one input, and `up` changes nothing, so `down` gets exact inputs.
    Plan experts_down(TensorType type) {
        const int width = awkward_width(type) % 256 + 256;
        std::vector<float> gate(int64_t{width} * width * expert_count);
        std::vector<float> up(gate.size());
        for (int64_t row = 0; row < width * expert_count; ++row) {
            gate[row * width + row / width] = 1;
            up[row * width + row % width] = 2;
        }
        return experts(tensor_from_floats("gate", {width, width, expert_count}, gate),
                       tensor_from_floats("up", {width, width, expert_count}, up),
                       random_.weights(type, {width, outputs, expert_count}));
    }

    struct AttentionOptions {
        Cache cache;
        int group;

        std::optional<Rope::Pairing> pairing;
        int rotated_pairs = 0;
        bool norm_by_head = true;
        bool norms = false;
    };

    Plan attention(const AttentionOptions& options) {
        const Cache& cache = options.cache;
        PrepareAttention prepare{.queries = normal_inputs(cache.heads * options.group * cache.key_size),
                                 .keys = normal_inputs(cache.heads * cache.key_size),
                                 .values = normal_inputs(cache.heads * cache.value_size),
                                 .cache = plan_.caches.add(cache)};
        if (options.norms) {
            prepare.query_norm = norm(options.norm_by_head ? cache.key_size : plan_.width(prepare.queries));
            prepare.key_norm = norm(options.norm_by_head ? cache.key_size : plan_.width(*prepare.keys));
        }
        if (options.pairing) {
            Rope rope{*options.pairing, {}, 1.1F};
            for (int pair = 0; pair < options.rotated_pairs; ++pair)
                rope.frequencies.push_back(std::pow(0.6F, pair));
            prepare.rope = plan_.ropes.add(rope);
        }
        const ValueId output = plan_.add_value(cache.heads * options.group * cache.value_size);
        plan_.operations.emplace_back(prepare);
        plan_.operations.emplace_back(Attend{prepare.queries, prepare.cache, 0.25F, output});
        return finish(output);
    }

private:
    ValueId exact_inputs(int width, TensorType type) {
        return embed(random_.exact_inputs(width, vocabulary, input_block(type)));
    }

    // Weights of one size, which keep inputs exact.
    Input with_norm(ValueId input) {
        std::vector<float> weights(plan_.width(input), 1.5F);
        for (size_t index = 0; index < weights.size(); index += 3) weights[index] = -1.5F;
        return {input, Norm{plan_.width(input), 1e-2F,
                            plan_.vectors.add(tensor_from_floats("signs", {std::ssize(weights)}, weights))}};
    }

    ValueId normal_inputs(int width) { return embed(random_.normal({width, vocabulary}, 0, 1)); }
    Norm norm(int size) { return {size, 1e-2F, plan_.vectors.add(random_.normal({size}, 1, 0.2F))}; }

    Linear linear(TensorType type, ValueId input, bool biased) {
        Linear result{plan_.matrices.add(random_.weights(type, {plan_.width(input), outputs}))};
        if (biased) result.bias = plan_.vectors.add(random_.normal({outputs}, 0, 1));
        return result;
    }

    Route route(int experts, int used, bool renormalize) {
        const Route operation{normal_inputs(experts), renormalize, plan_.add_value(used),
                              plan_.add_value(used)};
        plan_.operations.emplace_back(operation);
        return operation;
    }

    Plan experts(const Tensor& gate, const Tensor& up, const Tensor& down) {
        const Route chosen = route(expert_count, 2, true);
        const ValueId input = exact_inputs(static_cast<int>(gate.row_length()),
                                           is_quantized(gate.type) ? gate.type : down.type);
        const ValueId output = normal_inputs(outputs);
        plan_.operations.emplace_back(Experts{with_norm(input),
                                              chosen.choices,
                                              chosen.weights,
                                              {plan_.matrices.add(gate)},
                                              {plan_.matrices.add(up)},
                                              {plan_.matrices.add(down)},
                                              output});
        return finish(output);
    }

    Plan finish(ValueId result) {
        plan_.finish(result);
        return std::move(plan_);
    }

    Plan plan_;
    RandomTensors random_;
};

void add_weight_cases(TensorType type, std::vector<OperationCase>& cases) {
    const auto add = [&](std::string name, Plan (CaseBuilder::*build)(TensorType)) {
        cases.push_back({std::move(name), type, [=] { return (CaseBuilder().*build)(type); }, {23, 1, 7}});
    };
    add("embed", &CaseBuilder::embedding);
    add("project", &CaseBuilder::projection);
    add("project with norm", &CaseBuilder::normalized_projection);
    add("gated_project", &CaseBuilder::gated_projection);
    add("experts, gate and up", &CaseBuilder::experts_gate_and_up);
    add("experts, down", &CaseBuilder::experts_down);
}

// A rounded cache gets keys that no arithmetic has touched: a last-bit difference in a key could round
// it the other way, and the tolerance would have to allow for that.
void add_attention_cases(std::vector<OperationCase>& cases) {
    using enum TensorType;
    using enum Rope::Pairing;
    const auto add = [&](std::string name, TensorType type, CaseBuilder::AttentionOptions options) {
        cases.push_back(
            {std::move(name), type, [=] { return CaseBuilder().attention(options); }, {530, 1, 270}});
    };
    for (const TensorType type : {f32, f16, q8_0, q4_0}) {
        add("attend", type, {.cache = {2, 64, 32}, .group = 3});
        add("attend with window", type, {.cache = {1, 32, 96, 70}, .group = 1});
    }
    add("attend, wide heads", f16, {.cache = {1, 256, 128, 40}, .group = 2});
    add("attend, odd sizes", f16, {.cache = {1, 10, 21, 300}, .group = 29});
    add("prepare_attention, by head", f32,
        {.cache = {2, 22, 22}, .group = 2, .pairing = half, .rotated_pairs = 11, .norms = true});
    add("prepare_attention, whole", f32,
        {.cache = {2, 40, 8},
         .group = 1,
         .pairing = adjacent,
         .rotated_pairs = 13,
         .norm_by_head = false,
         .norms = true});
}

}  // namespace

std::vector<OperationCase> operation_cases() {
    std::vector<OperationCase> cases;
    for (const TypeInfo& info : tensor_types) add_weight_cases(info.type, cases);
    add_attention_cases(cases);
    for (const bool renormalize : {false, true}) {
        cases.push_back({renormalize ? "route, renormalized" : "route",
                         TensorType::f32,
                         [=] { return CaseBuilder().routing(renormalize); },
                         {40}});
    }
    return cases;
}

std::vector<float> run_case(const OperationCase& check, const Plan& plan, const Backend& backend, int chunk,
                            bool together) {
    const std::vector<int>& lengths = check.sequence_lengths;
    const int sequences = static_cast<int>(lengths.size());
    std::vector<int> first_rows(sequences + 1);
    std::partial_sum(lengths.begin(), lengths.end(), first_rows.begin() + 1);

    // Pages are dealt backwards and in turn, so that no sequence's are in order or adjacent.
    const auto most_pages = static_cast<int>(divide_rounding_up(std::ranges::max(lengths), page_positions));
    std::vector<std::vector<Page>> tables(sequences);
    Batch batch;
    for (int sequence = 0; sequence < sequences; ++sequence) {
        for (int page = 0; page * page_positions < lengths[sequence]; ++page) {
            tables[sequence].push_back((most_pages - 1 - page) * sequences + sequence);
        }
        batch.sequences.push_back({tables[sequence], tables[sequence]});
    }
    const int most_rows = std::min(chunk * sequences, first_rows.back());
    const auto executor = backend.load(plan, {most_rows,
                                              most_rows,
                                              {most_pages * sequences, most_pages * sequences},
                                              plan.caches.empty() ? TensorType::f16 : check.type});

    const int64_t width = plan.width(plan.result());
    std::vector<float> results(first_rows.back() * width);
    for (std::vector<int> done(sequences); done != lengths; batch.rows.clear()) {
        for (int sequence = 0; sequence < sequences && (together || batch.rows.empty()); ++sequence) {
            for (const int end = std::min(done[sequence] + chunk, lengths[sequence]); done[sequence] < end;
                 ++done[sequence]) {
                const int row = first_rows[sequence] + done[sequence];
                batch.rows.push_back(
                    text_row(row < 2 ? row : row * row / 3 % vocabulary, sequence, done[sequence], true));
            }
        }
        const float* result = executor->run(batch).data();
        for (const Row& row : batch.rows) {
            std::copy_n(result, width, &results[(first_rows[row.sequence] + row.index) * width]);
            result += width;
        }
    }
    return results;
}

double relative_error(std::span<const float> actual, std::span<const float> expected, int width) {
    double worst = 0;
    for (size_t first = 0; first < expected.size(); first += width) {
        double difference = 0;
        double largest = std::numeric_limits<float>::min();
        for (size_t index = first; index < first + width; ++index) {
            const double own = std::abs(double{actual[index]} - expected[index]);
            if (std::isnan(own)) return std::numeric_limits<double>::infinity();
            difference = std::max(difference, own);
            largest = std::max<double>(largest, std::abs(expected[index]));
        }
        worst = std::max(worst, difference / largest);
    }
    return worst;
}

}  // namespace taruca
