#include "backends/reference/definitions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/arithmetic.h"
#include "tensor/hadamard.h"
#include "tensor/quantize.h"

namespace taruca::reference {
namespace {

void store(std::span<const float> values, std::span<float> output, bool accumulate) {
    for (size_t index = 0; index < values.size(); ++index) {
        output[index] = accumulate ? output[index] + values[index] : values[index];
    }
}

Floats activate_all(const Activation& activation, Floats gates, const Floats& ups) {
    for (size_t index = 0; index < gates.size(); ++index) {
        gates[index] = activate(activation, gates[index], ups.empty() ? std::optional<double>() : ups[index]);
    }
    return gates;
}

// The indices of the `count` largest, best first. Selection, not a sort: NaN has no order, and must still
// give valid choices.
std::vector<int> choose(std::vector<int> candidates, std::span<const double> worth, size_t count) {
    std::vector<int> chosen;
    while (chosen.size() < count) {
        const auto best = std::ranges::max_element(candidates, {}, [&](int one) { return worth[one]; });
        chosen.push_back(*best);
        candidates.erase(best);
    }
    return chosen;
}

std::vector<int> count_from(int first, size_t count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

std::vector<int> experts_of_best_groups(const Route::Groups& groups, std::span<const double> worth) {
    const int size = static_cast<int>(worth.size()) / groups.count;
    std::vector<double> group_worth(groups.count);
    for (int group = 0; group < groups.count; ++group) {
        for (const int expert : choose(count_from(group * size, size), worth, groups.ranked_by))
            group_worth[group] += worth[expert];
    }
    const std::vector<int> best = choose(count_from(0, groups.count), group_worth, groups.used);
    std::vector<int> experts = count_from(0, worth.size());
    std::erase_if(experts, [&](int expert) { return std::ranges::count(best, expert / size) == 0; });
    return experts;
}

}  // namespace

Definitions::Definitions(const Plan& plan, const Capacity& capacity, const HostPages& pages,
                         const Batch& batch)
    : plan_(plan), batch_(batch), cache_(plan, capacity.cache_type, pages) {
    for (const Tensor& matrix : plan.matrices) matrix.read(0, matrices_.emplace_back(matrix.bytes()));
    for (const Tensor& vector : plan.vectors) vectors_.add(read_floats(vector));
    for (const Buffer& buffer : plan.buffers) buffers_.emplace_back(capacity.floats(buffer) * sizeof(float));
}

std::span<float> Definitions::at(ValueId id, size_t row) const {
    const Value& value = plan_.values[id];
    return {buffers_[value.buffer].as<float>() + row * value.width, static_cast<size_t>(value.width)};
}

// Rows count on through the layers of a stack.
void Definitions::read_row(MatrixId matrix, int64_t row, std::span<float> values) const {
    const Tensor& tensor = plan_.matrices[matrix];
    const int64_t row_bytes = tensor.row_bytes();
    dequantize(tensor.type, std::span(matrices_[matrix]).subspan(row * row_bytes, row_bytes), values);
}

Floats Definitions::multiply(MatrixId matrix, std::span<const float> input, int layer) const {
    Floats weights(input.size());
    Floats output(plan_.matrices[matrix].shape[1]);
    for (size_t index = 0; index < output.size(); ++index) {
        read_row(matrix, layer * output.size() + index, weights);
        output[index] = dot(weights, input);
    }
    return output;
}

Floats Definitions::multiply(const Linear& linear, std::span<const float> input, size_t row,
                             int layer) const {
    Floats taken(input.begin(), input.end());
    if (const auto& transform = linear.transform) {
        for (size_t index = 0; index < taken.size(); ++index) {
            const float place = element(transform->order, layer * taken.size() + index, index);
            taken[index] = input[static_cast<size_t>(place)] * element(transform->signs, index, 1);
        }
        if (transform->hadamard_size > 0) hadamard_transform(taken, transform->hadamard_size);
    }
    Floats output = multiply(linear.matrix, taken, layer);
    for (float& value : output) value *= element(linear.scale, layer, 1);
    for (const Lora& update : linear.updates) {
        const float lora_scale = batch_.lora_scale(batch_.rows[row], update.adapter) * update.scale;
        const Floats added = multiply(update.up, multiply(update.down, input, layer), layer);
        for (size_t index = 0; index < output.size(); ++index) output[index] += lora_scale * added[index];
    }
    for (size_t index = 0; index < output.size(); ++index)
        output[index] += element(linear.bias, layer * output.size() + index, 0);
    return output;
}

// The vector repeats without end.
float Definitions::element(std::optional<VectorId> vector, size_t index, float otherwise) const {
    return vector ? vectors_[*vector][index % vectors_[*vector].size()] : otherwise;
}

void Definitions::normalize(const std::optional<Norm>& norm, std::span<float> values) const {
    if (!norm) return;
    for (size_t start = 0; start < values.size(); start += norm->size) {
        const auto run = values.subspan(start, norm->size);
        const double mean = norm->centered ? std::accumulate(run.begin(), run.end(), 0.0) / norm->size : 0;
        for (float& value : run) value -= mean;
        const double scale = 1 / std::sqrt(dot(run, run) / norm->size + norm->epsilon);
        for (size_t index = start; index < start + norm->size; ++index) {
            values[index] =
                values[index] * scale * element(norm->weights, index, 1) + element(norm->bias, index, 0);
        }
    }
}

Floats Definitions::read_input(const Input& input, size_t row) const {
    const auto stored = at(input.value, row);
    Floats values(stored.begin(), stored.end());
    normalize(input.norm, values);
    return values;
}

void Definitions::apply(const Embed& embed, size_t row) {
    const Row& place = batch_.rows[row];
    const int key = embed.by_position ? place.position[embed.axis] : place.token;
    Floats values(plan_.width(embed.output));
    if (embed.given_offset && !place.embedding.empty()) {
        for (size_t index = 0; index < values.size() && *embed.given_offset + index < place.embedding.size();
             ++index) {
            values[index] = place.embedding[*embed.given_offset + index];
        }
    } else if (embed.table && key >= 0) {
        assert(key < plan_.matrices[*embed.table].row_count());
        read_row(*embed.table, key, values);
        if (const auto& transform = embed.undone) {
            hadamard_transform(values, transform->hadamard_size);
            for (size_t index = 0; index < values.size(); ++index)
                values[index] *= element(transform->signs, index, 1);
        }
        for (float& value : values) value *= embed.scale;
    }
    store(values, at(embed.output, row), embed.accumulate);
}

void Definitions::apply(const EmbedNgrams& embed, size_t row) {
    load_state(embed.state, row);
    const std::vector<Token> tokens = embed.advance(state_, at(embed.numbers, row)[0]);
    const size_t size = plan_.matrices[embed.table].row_length();
    for (size_t index = 0; const EmbedNgrams::Head& head : embed.heads)
        read_row(embed.table, embed.table_row(head, tokens),
                 at(embed.output, row).subspan(index++ * size, size));
    save_state(embed.state, row);
}

void Definitions::apply(const Project& project, size_t row) {
    const Floats input = read_input(project.input, row);
    for (const Projection& projection : project.projections) {
        store(multiply(projection.linear, input, row), at(projection.output, row), projection.accumulate);
    }
}

void Definitions::apply(const GatedProject& project, size_t row) {
    const Floats input = read_input(project.input, row);
    const Floats ups = project.up ? multiply(*project.up, input, row) : Floats();
    store(activate_all(project.activation, multiply(project.gate, input, row), ups), at(project.output, row),
          false);
}

void Definitions::apply(const ProjectHeads& project, size_t row) {
    const Tensor& stack = plan_.matrices[project.linear.matrix];
    const auto heads = static_cast<int>(stack.row_count() / stack.shape[1]);
    const size_t size = plan_.width(project.input) / heads;
    auto output = at(project.output, row).begin();
    for (int head = 0; head < heads; ++head) {
        const auto input = at(project.input, row).subspan(head * size, size);
        output =
            std::ranges::copy(multiply(project.linear, input.first(stack.shape[0]), row, head), output).out;
        output = std::ranges::copy(input.subspan(stack.shape[0]), output).out;
    }
}

void Definitions::apply(const Combine& combine, size_t row) {
    const auto [from, to, count] = plan_.columns(combine);
    const auto taken = at(combine.input.value, row).subspan(from, count);
    Floats values(taken.begin(), taken.end());
    normalize(combine.input.norm, values);
    const double scale = combine.scale * element(combine.learned_scale, 0, 1) *
                         (combine.adapter ? batch_.lora_scale(batch_.rows[row], *combine.adapter) : 1);
    for (int index = 0; index < count; ++index) {
        values[index] = soft_cap(combine.soft_cap, values[index] * scale);
        if (!combine.gate) continue;
        const auto gates = at(combine.gate->value, row);
        values[index] *= evaluate(combine.gate->function, gates[index / (count / gates.size())]);
    }
    store(values, at(combine.output, row).subspan(to), combine.accumulate);
}

void Definitions::apply(const Blend& blend, size_t row) {
    std::vector<double> weights(blend.sources.size());
    for (size_t source = 0; source < weights.size(); ++source)
        weights[source] = blend.scale * dot(vectors_[blend.query], at(blend.sources[source], row));
    softmax(weights);
    const auto output = at(blend.output, row);
    for (size_t index = 0; index < output.size(); ++index) {
        double sum = 0;
        for (size_t source = 0; source < weights.size(); ++source)
            sum += weights[source] * at(blend.sources[source], row)[index];
        output[index] = sum;
    }
}

void Definitions::apply(const Clip& clip, size_t row) {
    const auto values = at(clip.value, row);
    for (size_t index = 0; index < values.size(); ++index) values[index] *= element(clip.weights, index, 1);
    for (size_t start = 0; start < values.size(); start += clip.size) {
        const auto run = values.subspan(start, clip.size);
        const float factor = clip.factor(batch_.rows[row], std::sqrt(dot(run, run)));
        for (float& value : run) value *= factor;
    }
}

void Definitions::apply(const Steer& steer, size_t row) {
    Floats values = vectors_[steer.direction];
    for (float& value : values) value *= batch_.lora_scale(batch_.rows[row], steer.adapter);
    store(values, at(steer.output, row), true);
}

void Definitions::apply(const MixStreams& mix, size_t row) {
    const auto input = at(mix.input, row);
    const size_t size = mix.size;
    const size_t streams = input.size() / size;
    Floats sums(plan_.width(mix.output));
    for (size_t index = 0; index < sums.size(); ++index) {
        double sum = 0;
        for (size_t stream = 0; stream < streams; ++stream) {
            const size_t source = stream * size + index % size;
            double weight = 1;
            if (mix.weights) {
                const auto weights = at(mix.weights->value, row);
                const bool by_value = sums.size() == size && weights.size() == input.size();
                weight = evaluate(mix.weights->function,
                                  weights[by_value ? source : index / size * streams + stream]);
            }
            sum += weight * input[source];
        }
        sums[index] = mix.scale * sum;
    }
    store(sums, at(mix.output, row), mix.accumulate);
}

void Definitions::apply(const WeighStreams& weigh, size_t row) {
    const int streams = plan_.width(weigh.reading);
    const auto logit = [&](int part, int index) {
        index += part * streams;
        return double{at(weigh.logits, row)[index]} * vectors_[weigh.scales][part] +
               vectors_[weigh.bias][index];
    };
    for (int stream = 0; stream < streams; ++stream) {
        at(weigh.reading, row)[stream] = evaluate(Function::sigmoid, logit(0, stream)) + weigh.epsilon;
        if (weigh.writing)
            at(*weigh.writing, row)[stream] = 2 * evaluate(Function::sigmoid, logit(1, stream));
    }
    if (!weigh.carrying) return;

    std::vector<std::vector<double>> shares(streams);  // [input][output]
    for (int from = 0; from < streams; ++from) {
        for (int to = 0; to < streams; ++to) shares[from].push_back(logit(2, from * streams + to));
        softmax(shares[from]);
        for (double& share : shares[from]) share += weigh.epsilon;
    }
    for (int turn = 1; turn < 2 * weigh.iterations; ++turn) {
        const auto share = [&](int line, int other) -> double& {
            return turn % 2 == 1 ? shares[other][line] : shares[line][other];
        };
        for (int line = 0; line < streams; ++line) {
            double sum = weigh.epsilon;
            for (int other = 0; other < streams; ++other) sum += share(line, other);
            for (int other = 0; other < streams; ++other) share(line, other) /= sum;
        }
    }
    for (int index = 0; index < streams * streams; ++index)
        at(*weigh.carrying, row)[index] = shares[index % streams][index / streams];
}

void Definitions::apply(const MatchStreams& match, size_t row) {
    const size_t size = plan_.width(match.left) / plan_.width(match.output);
    for (size_t first = 0; float& result : at(match.output, row)) {
        const double product =
            dot(at(match.left, row).subspan(first, size), at(match.right, row).subspan(first, size)) /
            std::sqrt(size);
        const double root = std::sqrt(std::max<double>(std::abs(product), MatchStreams::min_match));
        result = product == 0 ? 0 : std::copysign(root, product);
        first += size;
    }
}

PagedCache::Slot Definitions::slot(CacheId cache, size_t row, int entry) const {
    return {cache, batch_.page_of(plan_.caches[cache].kind, batch_.rows[row], entry), entry};
}

void Definitions::apply(const PrepareAttention& prepare, size_t row) {
    const Row& place = batch_.rows[row];
    const Cache& cache = plan_.caches[prepare.cache];
    const auto queries = at(prepare.queries, row);
    const auto keys = prepare.keys ? at(*prepare.keys, row) : std::span<float>();
    const auto values = prepare.values ? at(*prepare.values, row) : std::span<float>();
    const auto rotate_heads = [&] {
        for (const auto heads : {queries, keys}) {
            for (size_t start = 0; prepare.rope && start < heads.size(); start += cache.key_size)
                rotate(plan_.ropes[*prepare.rope], place, heads.subspan(start, cache.key_size));
        }
    };
    if (prepare.rope_first) rotate_heads();
    normalize(prepare.query_norm, queries);
    normalize(prepare.key_norm, cache.latent && prepare.keys ? keys.first(cache.value_size) : keys);
    normalize(prepare.value_norm, values);
    if (!prepare.rope_first) rotate_heads();
    if (prepare.temperature) {
        for (float& query : queries) query *= prepare.temperature->factor(place);
    }
    if (!prepare.keys || !cache.is_written_at(place.index)) return;
    cache_.write(slot(prepare.cache, row, place.index / cache.stride), keys, values);
}

void Definitions::apply(const Compress& compress, size_t row) {
    const Row& place = batch_.rows[row];
    const Cache& cache = plan_.caches[compress.cache];
    const int width = plan_.width(compress.keys);
    Floats own = read_input({compress.keys}, row);
    for (int column = 0; compress.gates && column < width; ++column) {
        own.push_back(at(compress.gates->value, row)[column] +
                      vectors_[compress.gates->bias][place.index % cache.stride * width + column]);
    }
    own.insert(own.end(), place.position.begin(), place.position.end());
    cache_.write(slot(compress.pending, row, place.index), own, {});
    if (!cache.is_written_at(place.index)) return;

    std::vector<Floats> pooled;
    for (int index = plan_.caches[compress.pending].first_visible(place.index); index <= place.index; ++index)
        pooled.push_back(cache_.key(slot(compress.pending, row, index), 0));
    const size_t run_start = pooled.size() - cache.stride;
    Floats entry(cache.key_size);
    for (int column = 0; column < cache.key_size; ++column) {
        const auto source = [&](size_t index) {
            return column + (index < run_start ? 0 : width - cache.key_size);
        };
        std::vector<double> weights(pooled.size());
        for (size_t index = 0; compress.gates && index < pooled.size(); ++index)
            weights[index] = pooled[index][width + source(index)];
        softmax(weights);
        double sum = 0;
        for (size_t index = 0; index < pooled.size(); ++index)
            sum += weights[index] * pooled[index][source(index)];
        entry[column] = sum;
    }
    normalize(compress.norm, entry);
    Row first = place;
    std::ranges::copy(std::span(pooled[run_start]).last(3), first.position.begin());
    if (compress.rope) rotate(plan_.ropes[*compress.rope], first, entry);
    cache_.write(slot(compress.cache, row, place.index / cache.stride), entry, {});
}

void Definitions::apply(const Select& select, size_t row) {
    const auto queries = at(select.queries, row);
    std::vector<double> scores(plan_.visible(select.cache, batch_.rows[row]).size());
    for (int entry = 0; entry < std::ssize(scores); ++entry) {
        const Floats key = cache_.key(slot(select.cache, row, entry), 0);
        for (size_t head = 0; head < queries.size() / key.size(); ++head) {
            scores[entry] += (select.weights ? at(*select.weights, row)[head] : 1) *
                             std::max(dot(queries.subspan(head * key.size(), key.size()), key), 0.0);
        }
    }
    const auto choices = at(select.choices, row);
    std::vector<int> chosen =
        choose(count_from(0, scores.size()), scores, std::min(choices.size(), scores.size()));
    std::ranges::sort(chosen);
    chosen.resize(choices.size(), -1);
    std::ranges::copy(chosen, choices.begin());
}

std::vector<PagedCache::Slot> Definitions::attended(const Attend& attend, size_t row) const {
    const Row& place = batch_.rows[row];
    const auto [first, last] = plan_.visible(attend, place, batch_.sequences[place.sequence].source_length);
    std::vector<PagedCache::Slot> slots;
    for (int entry = first; entry <= last; ++entry) {
        if (attend.selection) {
            const auto [choices, run, tail] = *attend.selection;
            const int choice = entry / run;
            const bool is_whole = (choice + 1) * run <= last + 1;
            if (is_whole ? std::ranges::count(at(choices, row), static_cast<float>(choice)) == 0 : !tail)
                continue;
        }
        slots.push_back(slot(attend.cache, row, entry));
    }
    if (!attend.nearby) return slots;
    const IndexRange nearby = plan_.visible(*attend.nearby, place);
    for (int entry = nearby.first; entry <= nearby.last; ++entry)
        slots.push_back(slot(*attend.nearby, row, entry));
    return slots;
}

void Definitions::apply(const Attend& attend, size_t row) {
    const Row& place = batch_.rows[row];
    const Cache& cache = plan_.caches[attend.cache];
    const int heads = plan_.width(attend.queries) / cache.key_size;
    const std::vector<PagedCache::Slot> slots = attended(attend, row);
    const int own = place.index / cache.stride;
    for (int head = 0; head < heads; ++head) {
        const int cache_head = head / (heads / cache.heads);
        const auto query = at(attend.queries, row).subspan(head * cache.key_size, cache.key_size);
        const double slope = attend.slopes.empty() ? 0 : attend.slopes[head];
        std::vector<double> scores;
        for (const PagedCache::Slot& entry : slots) {
            const int index = entry.index;
            const double score = attend.scale * dot(query, cache_.key(entry, cache_head));
            scores.push_back(soft_cap(attend.soft_cap, score) - slope * std::abs(own - index));
            if (attend.profiles && index <= own && own - index < attend.profiles->extent) {
                const auto [weights, table, extent] = *attend.profiles;
                const int count = plan_.width(weights) / heads;
                for (int profile = 0; profile < count; ++profile) {
                    scores.back() += double{at(weights, row)[head * count + profile]} *
                                     vectors_[table][(profile + 1) * extent - 1 - (own - index)];
                }
            }
            if (!attend.distance_bias) continue;
            const auto [table, reach] = *attend.distance_bias;
            scores.back() +=
                vectors_[table][head * (2 * reach + 1) + reach + std::clamp(index - own, -reach, reach)];
        }
        if (attend.sinks) scores.push_back(vectors_[*attend.sinks][head]);
        if (attend.row_sinks) scores.push_back(at(*attend.row_sinks, row)[head]);
        if (!scores.empty()) softmax(scores);
        std::vector<double> sum(cache.value_size);
        for (size_t index = 0; index < slots.size(); ++index) {
            const Floats value = cache_.value(slots[index], cache_head);
            for (size_t at = 0; at < sum.size(); ++at) sum[at] += scores[index] * value[at];
        }
        const auto output = at(attend.output, row).subspan(head * sum.size(), sum.size());
        std::ranges::copy(sum, output.begin());
        if (attend.output_rope) rotate(plan_.ropes[*attend.output_rope], place, output);
    }
}

void Definitions::load_state(StateId state, size_t row) {
    const int sequence = batch_.rows[row].sequence;
    if (row > 0 && batch_.rows[row - 1].sequence == sequence) return;
    state_.assign(plan_.states[state].floats(), 0);
    const Page page = batch_.sequences[sequence].state;
    if (page != no_page) std::ranges::copy(cache_.state(state, page), state_.begin());
}

void Definitions::save_state(StateId state, size_t row) const {
    const Page page = batch_.rows[row].saved_state;
    if (page != no_page) std::ranges::copy(state_, cache_.state(state, page).begin());
}

void Definitions::apply(const Convolve& convolve, size_t row) {
    load_state(convolve.state, row);
    const auto values = at(convolve.value, row);
    const Floats& weights = vectors_[convolve.weights];
    state_.insert(state_.end(), values.begin(), values.end());
    for (size_t column = 0; column < values.size(); ++column) {
        double sum = element(convolve.bias, column, 0);
        for (size_t tap = column; tap < weights.size(); tap += values.size())
            sum += weights[tap] * state_[tap];
        values[column] = evaluate(convolve.function, sum);
    }
    state_.erase(state_.begin(), state_.begin() + std::ssize(values));
    save_state(convolve.state, row);
}

void Definitions::apply(const Scan& scan, size_t row) {
    load_state(scan.state, row);
    const auto [heads, key_size, value_size] = plan_.states[scan.state];
    const auto steps = at(scan.steps, row);
    for (int head = 0; head < heads; ++head) {
        const auto head_of = [&, size = key_size](ValueId value) {
            const auto stored = at(value, row).subspan(plan_.key_head(scan, head) * size, size);
            const double length = scan.unit_epsilon ? std::sqrt(dot(stored, stored) + *scan.unit_epsilon) : 1;
            std::vector<double> result(stored.begin(), stored.end());
            for (double& one : result) one /= length;
            return result;
        };
        const auto query = head_of(scan.queries);
        const auto key = head_of(scan.keys);
        const auto step = [&, size = key_size, by_head = std::ssize(steps) == heads](int index) {
            return steps[by_head ? head : head * size + index];
        };
        const double rate = vectors_[scan.rates][head];
        std::vector<double> decays(key_size);
        for (int index = 0; index < key_size; ++index) {
            decays[index] = std::exp(
                scan.decay_floor == 0 ? rate * evaluate(Function::softplus, step(index))
                                      : scan.decay_floor * evaluate(Function::sigmoid, -rate * step(index)));
        }
        const double gain = scan.betas ? evaluate(Function::sigmoid, at(*scan.betas, row)[head])
                                       : evaluate(Function::softplus, step(0));

        for (int column = 0; column < value_size; ++column) {
            float* const cells = &state_[int64_t{head} * key_size * value_size + column];
            const double value = at(scan.values, row)[head * value_size + column];
            double recalled = 0;
            for (int index = 0; scan.betas && index < key_size; ++index)
                recalled += key[index] * decays[index] * cells[index * value_size];
            double output = element(scan.skips, head, 0) * value;
            for (int index = 0; index < key_size; ++index) {
                float& cell = cells[index * value_size];
                cell = cell * decays[index] + key[index] * gain * (value - recalled);
                output += scan.query_scale * query[index] * cell;
            }
            at(scan.output, row)[head * value_size + column] = output;
        }
    }
    save_state(scan.state, row);
}

void Definitions::apply(const Route& route, size_t row) {
    const auto logits = at(route.logits, row);
    std::vector<double> scores(logits.begin(), logits.end());
    std::vector<double> worth = scores;  // logits rank alike, and do not round to equal scores
    if (route.score == Route::Score::softmax) {
        softmax(scores);
    } else if (route.score == Route::Score::sigmoid) {
        for (double& score : scores) score = evaluate(Function::sigmoid, score);
    } else {
        for (double& score : scores) score = std::sqrt(evaluate(Function::softplus, score));
    }
    for (size_t expert = 0; (route.bias || route.groups) && expert < worth.size(); ++expert)
        worth[expert] = scores[expert] + element(route.bias, expert, 0);

    const auto weights = at(route.weights, row);
    const auto choices = at(route.choices, row);
    const std::vector<int> chosen = route.given
                                        ? std::vector<int>(choices.begin(), choices.end())
                                        : choose(route.groups ? experts_of_best_groups(*route.groups, worth)
                                                              : count_from(0, worth.size()),
                                                 worth, weights.size());
    for (auto expert = chosen.begin(); route.rival_gap && expert != chosen.end(); ++expert) {
        const float own = logits[*expert];
        double sum = 0;
        for (int other = 0; other < std::ssize(logits); ++other) {
            const bool is_near =
                own - logits[other] <= *route.rival_gap * std::max(std::abs(logits[other]), own);
            if (is_near && std::find(chosen.begin(), expert, other) == expert)
                sum += std::exp(double{logits[other]} - own);
        }
        scores[*expert] = 1 / sum;
    }
    double total = Route::min_total;
    for (const int expert : chosen) total += scores[expert];
    for (size_t rank = 0; rank < chosen.size(); ++rank) {
        choices[rank] = static_cast<float>(chosen[rank]);
        weights[rank] = scores[chosen[rank]] / (route.renormalize ? total : 1) * route.scale;
    }
}

void Definitions::apply(const Experts& experts, size_t row) {
    const auto choices = at(experts.choices, row);
    Floats sum(plan_.width(experts.output));
    for (size_t rank = 0; rank < choices.size(); ++rank) {
        const int expert = static_cast<int>(choices[rank]);
        const float weight = at(experts.weights, row)[rank];
        Floats input = read_input(experts.input, row);
        for (float& value : input) value *= experts.weigh_input ? weight : 1;
        const Floats hidden = activate_all(experts.activation, multiply(experts.gate, input, row, expert),
                                           experts.up ? multiply(*experts.up, input, row, expert) : Floats());
        const Floats matmul = multiply(experts.down, hidden, row, expert);
        for (size_t index = 0; index < sum.size(); ++index)
            sum[index] += (experts.weigh_input ? 1 : weight) * matmul[index];
    }
    store(sum, at(experts.output, row), experts.accumulate);
}

}  // namespace taruca::reference
