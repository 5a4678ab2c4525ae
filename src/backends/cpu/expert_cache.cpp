#include "backends/cpu/expert_cache.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/log.h"
#include "os/weight_file.h"

namespace taruca::cpu {
namespace {

using Stacks = std::vector<MatrixId>;

// One to compute with, and one to read into meanwhile.
constexpr int min_slots = 2;
// While experts wait for slots, those present are used in so many turns, each of which frees its slots.
constexpr int turns = 4;

// Each keeps one read in flight, and packs it.
int reading_threads(int threads) {
    return std::clamp(threads, 8, 16);
}

Stacks stacks_of(const Experts& experts) {
    if (!experts.up) return {experts.gate.matrix, experts.down.matrix};
    return {experts.gate.matrix, experts.up->matrix, experts.down.matrix};
}

// The stacks of each Experts operation, if they are used in no other way.
std::vector<Stacks> cacheable_layers(const Plan& plan) {
    std::set<Stacks> distinct;
    std::multiset<MatrixId> uses;
    for (const Operation& operation : plan.operations) {
        const auto* experts = std::get_if<Experts>(&operation);
        if (experts != nullptr && !distinct.insert(stacks_of(*experts)).second) continue;
        for (const MatrixId matrix : matrices_of(operation)) uses.insert(matrix);
    }
    std::vector<Stacks> layers;
    std::ranges::copy_if(distinct, std::back_inserter(layers), [&](const Stacks& stacks) {
        return std::ranges::all_of(stacks, [&](MatrixId matrix) { return uses.count(matrix) == 1; });
    });
    return layers;
}

int expert_count(const Plan& plan, const Stacks& stacks) {
    const Tensor& stack = plan.matrices[stacks[0]];
    return static_cast<int>(stack.row_count() / stack.shape[1]);
}

int64_t layer_bytes(const Plan& plan, const Kernels& kernels, const Stacks& stacks, int slots) {
    int64_t bytes = 0;
    for (const MatrixId id : stacks)
        bytes += Arena::bytes_for<std::byte>(Matrix(plan.matrices[id], kernels, 1, slots).shards[0].bytes());
    return bytes;
}

int64_t largest_piece_bytes(const Plan& plan, const Kernels& kernels) {
    int64_t bytes = 0;
    for (const Stacks& stacks : cacheable_layers(plan)) {
        for (const MatrixId id : stacks) {
            const Tensor& tensor = plan.matrices[id];
            const Matrix matrix(tensor, kernels);
            const int64_t tile_bytes = tensor.row_bytes() * kernels.tile_columns;
            bytes = std::max(bytes, std::clamp(direct_piece_bytes, tile_bytes, tile_bytes * matrix.tiles));
        }
    }
    return bytes;
}

// A matrix that is stored transposed is held whole while its pieces are read. Those in flight are neighbours,
// but for a matrix at either end, and one whose prefetch has been begun.
int64_t staging_bytes(const Plan& plan, const Kernels& kernels, int threads) {
    int64_t matrix_bytes = 0;
    for (const Stacks& stacks : cacheable_layers(plan)) {
        for (const MatrixId id : stacks)
            matrix_bytes = std::max(matrix_bytes, plan.matrices[id].bytes() / expert_count(plan, stacks));
    }
    const int64_t piece_bytes = largest_piece_bytes(plan, kernels);
    return reading_threads(threads) * (DirectReads::bytes_needed(piece_bytes) + piece_bytes) +
           3 * matrix_bytes;
}

// The layers take turns to gain a slot, for as long as there is room.
std::vector<int> share_out_slots(const Plan& plan, const Kernels& kernels, std::span<const Stacks> layers,
                                 int64_t room) {
    std::vector<int> slots(layers.size());
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        slots[layer] = std::min(min_slots, expert_count(plan, layers[layer]));
        room -= layer_bytes(plan, kernels, layers[layer], slots[layer]);
    }
    assert(room >= 0);
    for (bool gained = true; std::exchange(gained, false);) {
        for (size_t layer = 0; layer < layers.size(); ++layer) {
            const int64_t cost = layer_bytes(plan, kernels, layers[layer], slots[layer] + 1) -
                                 layer_bytes(plan, kernels, layers[layer], slots[layer]);
            if (cost > room || slots[layer] == expert_count(plan, layers[layer])) continue;
            room -= cost;
            ++slots[layer];
            gained = true;
        }
    }
    return slots;
}

}  // namespace

int64_t ExpertCache::expert_bytes(const Plan& plan, const Kernels& kernels) {
    int64_t bytes = 0;
    for (const Stacks& stacks : cacheable_layers(plan))
        bytes += layer_bytes(plan, kernels, stacks, expert_count(plan, stacks));
    return bytes;
}

int64_t ExpertCache::min_bytes(const Plan& plan, const Kernels& kernels, int threads) {
    int64_t bytes = 0;
    for (const Stacks& stacks : cacheable_layers(plan))
        bytes += layer_bytes(plan, kernels, stacks, std::min(min_slots, expert_count(plan, stacks)));
    return bytes == 0 ? 0 : bytes + staging_bytes(plan, kernels, threads);
}

ExpertCache::ExpertCache(const Plan& plan, const Kernels& kernels, int threads, uint64_t bytes)
    : plan_(plan), memory_(static_cast<int64_t>(bytes)), reader_(reading_threads(threads)) {
    const std::vector<Stacks> layers = cacheable_layers(plan);
    const std::vector<int> slots = share_out_slots(
        plan, kernels, layers, static_cast<int64_t>(bytes) - staging_bytes(plan, kernels, threads));
    layers_.reserve(layers.size());
    for (size_t index = 0; index < layers.size(); ++index) {
        const int experts = expert_count(plan, layers[index]);
        layers_.push_back({layers[index], ExpertSlots(experts, slots[index]), std::vector<bool>(experts),
                           std::vector<bool>(experts)});
        for (const MatrixId id : layers[index]) {
            Matrix matrix(plan.matrices[id], kernels, 1, slots[index]);
            matrix.shards[0].data = memory_.take<std::byte>(matrix.shards[0].bytes());
            matrix.slot_of = layers_.back().slots.table().data();
            matrices_.emplace(id, matrix);
        }
    }
}

ExpertCache::~ExpertCache() {
    if (counts_.needed == 0) return;
    const auto percent = [&](int64_t count) { return divide_rounding_up(200 * count / counts_.needed, 2); };
    log_info("of {} experts needed, {}% were in the cache and {}% more were prefetched; {} were read",
             counts_.needed, percent(counts_.held), percent(counts_.prefetched), counts_.read);
}

std::optional<int> ExpertCache::layer_of(const Experts& experts) const {
    const auto found = std::ranges::find(layers_, stacks_of(experts), &Layer::stacks);
    return found == layers_.end() ? std::nullopt : std::optional<int>(found - layers_.begin());
}

void ExpertCache::begin(int layer, Rows choices) {
    Layer& own = layers_[layer];
    current_ = layer;
    uses_.assign(own.reading.size(), 0);
    asked_.assign(own.reading.size(), false);
    missing_.clear();
    taken_.clear();
    collect(false);  // while nothing is in use, so that a failed prefetch is merely read again

    for (int row = 0; row < choices.count; ++row) {
        for (const float expert : choices.whole(row)) ++uses_[static_cast<int>(expert)];
    }
    own.slots.observe(uses_, choices.count);
    for (int expert = 0; expert < std::ssize(uses_); ++expert) {
        if (uses_[expert] == 0) {
            if (own.reading[expert]) reader_.drop({layer, expert});
            continue;
        }
        ++counts_.needed;
        if (own.reading[expert]) reader_.hurry({layer, expert});
        if (own.slots.holds(expert)) {
            ++(own.prefetched[expert] ? counts_.prefetched : counts_.held);
        } else {
            missing_.push_back(expert);
        }
    }
    own.prefetched.assign(own.prefetched.size(), false);
    // If they must share slots, those that come last remain, so the best should.
    std::ranges::sort(missing_, std::greater(), [&](int expert) { return own.slots.worth(expert); });
    collect(false);
    read_missing();
}

std::span<const int> ExpertCache::take() {
    const Layer& own = layers_[current_];
    for (const int expert : taken_) uses_[expert] = 0;
    taken_.clear();
    for (bool wait = false; taken_.empty(); wait = true) {
        collect(wait);
        read_missing();
        for (int expert = 0; expert < std::ssize(uses_); ++expert) {
            if (uses_[expert] > 0 && own.slots.holds(expert) && !own.reading[expert])
                taken_.push_back(expert);
        }
    }
    if (!missing_.empty())
        taken_.resize(std::min<size_t>(taken_.size(), divide_rounding_up(own.slots.size(), turns)));
    return taken_;
}

void ExpertCache::expect(int layer, std::span<const int> experts) {
    if (layer == current_) return;
    Layer& own = layers_[layer];
    const auto is_busy = [&](int holder) {
        return own.reading[holder] || std::ranges::find(experts, holder) != experts.end();
    };
    for (const int expert : experts) {
        if (own.slots.holds(expert)) continue;
        if (!own.slots.admit(expert, is_busy)) return;
        start_reading(layer, expert, true);
    }
}

void ExpertCache::start_reading(int layer, int expert, bool prefetch) {
    Layer& own = layers_[layer];
    std::vector<Piece> pieces;
    for (const MatrixId id : own.stacks) {
        std::ranges::copy(cut_into_pieces(plan_.matrices[id], matrices_.at(id), expert,
                                          own.slots.table()[expert], direct_piece_bytes),
                          std::back_inserter(pieces));
    }
    own.reading[expert] = true;
    own.prefetched[expert] = prefetch;
    reader_.start({layer, expert}, pieces, prefetch);
}

void ExpertCache::read_missing() {
    Layer& own = layers_[current_];
    const auto is_busy = [&](int holder) { return own.reading[holder] || uses_[holder] > 0; };
    for (; !missing_.empty() && own.slots.admit(missing_.back(), is_busy); missing_.pop_back()) {
        asked_[missing_.back()] = true;
        start_reading(current_, missing_.back(), false);
    }
}

// A slot that was not filled whole is emptied, so no later step can compute with it.
void ExpertCache::collect(bool wait) {
    std::exception_ptr error;
    for (const ExpertReader::Arrival& arrival : reader_.take_arrivals(wait)) {
        const auto [layer, expert] = arrival.key;
        layers_[layer].reading[expert] = false;
        counts_.read += arrival.whole;
        if (arrival.whole) continue;
        layers_[layer].slots.evict(expert);
        if (layer != current_ || uses_[expert] == 0) continue;
        missing_.push_back(expert);  // a prefetch or an earlier step's read gets another try
        if (arrival.error && asked_[expert]) error = arrival.error;
    }
    if (error) std::rethrow_exception(error);
}

}  // namespace taruca::cpu
