// A block fans out into heads or hidden columns, works on each alone, and sums them up again. The values in
// between form a region, which is found by following the operations and knows no architecture.
#include "distributed/partition.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/units.h"

namespace taruca::distributed {
namespace {

// Kernels work on so many columns at once, so cuts fall on its multiples if there are enough of those.
constexpr int64_t usual_block = 32;
constexpr int64_t min_blocks = 8;

// Deals out equal parts. Those left over go to the ranks that have so far had too little.
class Dealer {
public:
    explicit Dealer(std::span<const double> shares) : shares_(shares), owed_bytes_(shares.size()) {}

    std::vector<Range> deal(int64_t parts, int64_t bytes) {
        constexpr double rounding = 1e-9;
        const double part_bytes = static_cast<double>(bytes) / static_cast<double>(parts);
        std::vector<Range> ranges(shares_.size());
        std::vector<size_t> short_ranks;
        int64_t left = parts;
        for (size_t rank = 0; rank < ranges.size(); ++rank) {
            const double due = shares_[rank] * static_cast<double>(parts);
            left -= ranges[rank].count = static_cast<int64_t>(due + rounding);
            const double lacking = due - static_cast<double>(ranges[rank].count);
            owed_bytes_[rank] += lacking * part_bytes;
            if (lacking > rounding) short_ranks.push_back(rank);
        }
        std::ranges::stable_sort(short_ranks, std::greater(), [&](size_t rank) { return owed_bytes_[rank]; });
        for (const size_t rank : std::span(short_ranks).first(left)) {
            ranges[rank].count += 1;
            owed_bytes_[rank] -= part_bytes;
        }
        for (size_t rank = 1; rank < ranges.size(); ++rank) ranges[rank].first = ranges[rank - 1].end();
        return ranges;
    }

private:
    std::span<const double> shares_;
    std::vector<double> owed_bytes_;
};

struct Heads {
    int64_t count;
    int64_t key_count;
    bool tiled = false;  // see Scan

    bool operator==(const Heads&) const = default;
};

struct Region {
    std::vector<ValueId> values;
    std::vector<Heads> heads;  // as each of its operations sees them; none if every column stands alone
    bool is_block = false;     // and not just some projection's output
    bool whole = false;        // some operation needs all of its columns
    bool is_result = false;
    int64_t bytes = 0;
    std::string name;
};

// What a linear layer's inputs can be cut into.
int64_t block_of(const Plan& plan, const Linear& linear) {
    int64_t block = type_info(plan.matrices[linear.matrix].type).block_values;
    for (const Lora& update : linear.updates)
        block = std::lcm(block, type_info(plan.matrices[update.down].type).block_values);
    return block;
}

int64_t with_usual_block(int64_t block, int64_t width) {
    return width % usual_block == 0 && width >= min_blocks * usual_block ? std::lcm(block, usual_block)
                                                                         : block;
}

// The key head of each equal run of these query heads.
Ranges key_heads_for(Range heads, int64_t sharing) {
    const int64_t in_first = std::min(sharing - heads.first % sharing, heads.count);
    const int64_t run =
        in_first == heads.count ? heads.count : std::gcd(in_first, std::gcd(heads.count, sharing));
    Ranges key_heads;
    for (int64_t head = heads.first; head < heads.end(); head += run) append(key_heads, {head / sharing, 1});
    return key_heads;
}

class Partitioner {
public:
    Partitioner(const Plan& plan, std::span<const double> shares)
        : plan_(plan), ranks_(std::ssize(shares)), dealer_(shares) {
        for (int id = 0; id < std::ssize(plan.values); ++id) {
            traits_.add({.region = id});
            regions_.push_back({{ValueId{id}}});
        }
    }

    Partition partition() && {
        for_each_field(plan_.operations, [](const InputTransform&, bool) {
            fail(
                ErrorKind::unsupported,
                "weights in activation order, or rotated ones, cannot be split by tensor; use --split layer");
        });
        for (const Operation& operation : plan_.operations)
            std::visit([this](const auto& known) { study(known); }, operation);
        for (const Pass& pass : plan_.passes) {
            region_of(pass.result).is_result = true;
            if (pass.hidden) region_of(pass.hidden->value).whole = true;
        }
        for (const auto& [one, other] : alike_)
            region_of(one).whole |= traits_[one].by_key_head != traits_[other].by_key_head;
        divide_tokens();
        for (const Operation& operation : plan_.operations) {
            // A sum over the ranks' columns gives whole values.
            if (const auto* project = std::get_if<Project>(&operation);
                project != nullptr && partition_.values.contains(project->input.value)) {
                for (const Projection& projection : project->projections)
                    region_of(projection.output).whole = true;
            }
            for (const ValueId value : values_of(operation)) divide(std::exchange(region_of(value), {}));
            if (const auto* experts = std::get_if<Experts>(&operation)) divide(*experts);
        }
        return std::move(partition_);
    }

private:
    struct Traits {
        int region;
        bool by_key_head = false;
        int64_t block = 0;  // if it is summed over
        int64_t stack = 0;  // if each of so many heads has its own matrix
    };

    Region& region_of(ValueId value) { return regions_[traits_[value].region]; }

    Region& join(const std::vector<ValueId>& values) {
        for (const ValueId value : values) {
            const int low = std::min(traits_[value].region, traits_[values.front()].region);
            const int high = std::max(traits_[value].region, traits_[values.front()].region);
            if (low == high) continue;
            Region& kept = regions_[low];
            const Region merged = std::exchange(regions_[high], {});
            for (const ValueId member : merged.values) traits_[member].region = low;
            kept.values.insert(kept.values.end(), merged.values.begin(), merged.values.end());
            kept.heads.insert(kept.heads.end(), merged.heads.begin(), merged.heads.end());
            kept.is_block |= merged.is_block;
            kept.whole |= merged.whole;
            kept.bytes += merged.bytes;
            if (kept.name.empty()) kept.name = merged.name;
        }
        return region_of(values.front());
    }

    void count(ValueId value, const Linear& linear) {
        Region& region = region_of(value);
        region.bytes += plan_.matrices[linear.matrix].bytes();
        if (region.name.empty()) region.name = plan_.matrices[linear.matrix].name;
    }

    // That suits any operation. Its caches stay whole too.
    void keep_whole(const Operation& operation) {
        const std::vector<ValueId> values = values_of(operation);
        for (const ValueId value : values) region_of(value).whole = true;
        for (const CacheId cache : caches_of(operation))
            join({values.front(), cache_users_.try_emplace(cache, values.front()).first->second});
    }

    void study(const auto& operation) { keep_whole(operation); }
    void study(const KeepOutputRows& /*keep*/) {}

    // Mere zeros suit any columns.
    void study(const Embed& embed) { region_of(embed.output).whole |= embed.table || embed.given_offset; }

    void study(const Project& project) {
        const ValueId input = project.input.value;
        region_of(input).whole |= project.input.norm.has_value();
        for (const Projection& projection : project.projections) {
            traits_[input].block =
                std::lcm(std::max<int64_t>(traits_[input].block, 1), block_of(plan_, projection.linear));
            count(input, projection.linear);
            count(projection.output, projection.linear);
            // What is added to the logits is cut as they are.
            const bool is_result = std::ranges::count(plan_.passes, projection.output, &Pass::result) > 0;
            region_of(projection.output).whole |= projection.accumulate && !is_result;
        }
    }

    void study(const GatedProject& project) {
        region_of(project.input.value).whole = true;
        region_of(project.output).is_block = true;
        for (const Linear* linear : {&project.gate, project.up ? &*project.up : nullptr}) {
            if (linear != nullptr) count(project.output, *linear);
        }
    }

    void study(const ProjectHeads& project) {
        join(values_of(project));
        const Tensor& stack = plan_.matrices[project.linear.matrix];
        traits_[project.input].stack = stack.row_count() / stack.shape[1];
        count(project.output, project.linear);
    }

    void study(const Combine& combine) {
        if (combine.columns) return keep_whole(combine);
        join(values_of(combine));
        for (const ValueId value : values_of(combine)) alike_.emplace_back(value, combine.output);
    }

    void study(const PrepareAttention& prepare) {
        for (const auto& value : {prepare.keys, prepare.values}) {
            if (value) traits_[*value].by_key_head = true;
        }
        study_attention(values_of(prepare), prepare.cache);
    }

    // Every rank makes the same selection. A nearby cache has its queries prepared with it.
    void study(const Attend& attend) {
        std::vector<ValueId> values = values_of(attend);
        if (attend.selection) std::erase(values, attend.selection->choices);
        study_attention(std::move(values), attend.cache);
    }

    // The queries come first. All layers that use a cache are divided alike.
    void study_attention(std::vector<ValueId> values, CacheId id) {
        const Cache& cache = plan_.caches[id];
        const Heads heads{plan_.width(values.front()) / cache.key_size, cache.heads};
        values.push_back(cache_users_.try_emplace(id, values.front()).first->second);
        Region& region = join(values);
        region.heads.push_back(heads);
        region.is_block = true;
    }

    void study(const Convolve& convolve) { region_of(convolve.value).is_block = true; }

    void study(const Scan& scan) {
        traits_[scan.queries].by_key_head = traits_[scan.keys].by_key_head = true;
        const RecurrentState& state = plan_.states[scan.state];
        Region& region = join(values_of(scan));
        region.heads.push_back({state.heads, plan_.width(scan.keys) / state.rows, scan.tiled_heads});
        region.is_block = true;
    }

    // Tables and output matrices are cut alike, so one that is both is held once.
    void divide_tokens() {
        for (const Operation& operation : plan_.operations) {
            const auto* embed = std::get_if<Embed>(&operation);
            if (embed == nullptr || !embed->table || embed->by_position) continue;
            const int64_t rows = plan_.matrices[*embed->table].row_count();
            if (vocabulary_ != 0 && vocabulary_ != rows) {
                vocabulary_ = 0;
                return;
            }
            vocabulary_ = rows;
        }
        if (vocabulary_ == 0) return;
        const int64_t block = vocabulary_ >= min_blocks * usual_block ? usual_block : 1;
        for (const Range part : dealer_.deal(divide_rounding_up(vocabulary_, block), 0)) {
            const int64_t first = std::min(part.first * block, vocabulary_);
            append(partition_.tokens.emplace_back(),
                   {first, std::min(part.end() * block, vocabulary_) - first});
        }
    }

    void divide(const Experts& experts) {
        if (partition_.experts.contains(experts.down.matrix)) return;
        const Tensor& down = plan_.matrices[experts.down.matrix];
        const int64_t block = with_usual_block(block_of(plan_, experts.down), down.row_length());
        if (down.row_length() == block) return partition_.undivided.push_back(down.name);
        for (const Range part : dealer_.deal(down.row_length() / block, 3 * down.bytes()))
            append(partition_.experts[experts.down.matrix].emplace_back(),
                   {part.first * block, part.count * block});
    }

    void divide(const Region& region) {
        if (region.is_block) {
            if (region.whole || region.is_result || !divide_block(region))
                partition_.undivided.push_back(region.name);
            return;
        }
        const auto is_logits = [&](ValueId value) {
            return plan_.width(value) == vocabulary_ && traits_[value].block == 0;
        };
        if (!region.is_result || region.whole || !std::ranges::all_of(region.values, is_logits)) return;
        for (const ValueId value : region.values) partition_.values[value] = partition_.tokens;
    }

    std::optional<Heads> find_heads(const Region& region) const {
        int64_t columns = 0;
        for (const ValueId value : region.values) columns = std::gcd(columns, plan_.width(value));
        const Heads heads = region.heads.empty() ? Heads{columns, columns} : region.heads.front();
        if (std::ranges::count(region.heads, heads) != std::ssize(region.heads)) return std::nullopt;
        for (const ValueId value : region.values) {
            const Traits& traits = traits_[value];
            if (traits.stack != 0 && traits.stack != heads.count) return std::nullopt;
            // Several ranks may hold a key head, and a sum would count each.
            if (traits.by_key_head ? traits.block != 0 : plan_.width(value) % heads.count != 0)
                return std::nullopt;
        }
        return heads;
    }

    // How many heads go together. Unless there are too few key heads, each stays on one rank.
    int64_t heads_in_a_part(int64_t heads, int64_t sharing, int64_t multiple) const {
        int64_t best = 0;
        for (int64_t size = multiple; size <= heads; size += multiple) {
            if (heads % size != 0 || (size % sharing != 0 && sharing % size != 0)) continue;
            if (best != 0 && (best >= sharing || sharing == heads || heads / size < ranks_)) break;
            best = size;
        }
        return best == 0 ? heads : best;
    }

    bool divide_block(const Region& region) {
        const std::optional<Heads> heads = find_heads(region);
        if (!heads) return false;
        int64_t multiple = 1;
        for (const ValueId value : region.values) {
            if (traits_[value].block == 0) continue;
            const int64_t block = region.heads.empty()
                                      ? with_usual_block(traits_[value].block, plan_.width(value))
                                      : traits_[value].block;
            multiple = std::lcm(multiple, block / std::gcd(block, plan_.width(value) / heads->count));
        }
        // Tiled heads are dealt by their key head, of which each tile has one.
        const int64_t dealt = heads->tiled ? heads->key_count : heads->count;
        const int64_t sharing = dealt / heads->key_count;
        const int64_t size = heads_in_a_part(dealt, sharing, multiple);
        if (size == dealt) return false;

        for (const Range part : dealer_.deal(dealt / size, region.bytes)) {
            const Range own{part.first * size, part.count * size};
            Ranges own_heads;
            for (int64_t tile = 0; tile < heads->count; tile += dealt)
                append(own_heads, {tile + own.first, own.count});
            const Ranges own_key_heads = key_heads_for(own, sharing);
            for (const ValueId value : region.values) {
                partition_.values[value].push_back(
                    traits_[value].by_key_head ? rescaled(own_key_heads, heads->key_count, plan_.width(value))
                                               : rescaled(own_heads, heads->count, plan_.width(value)));
            }
        }
        return true;
    }

    const Plan& plan_;
    int64_t ranks_;
    Dealer dealer_;
    Table<ValueId, Traits> traits_;
    std::vector<Region> regions_;
    std::map<CacheId, ValueId> cache_users_;
    std::vector<std::pair<ValueId, ValueId>> alike_;  // that meet column by column
    int64_t vocabulary_ = 0;                          // if all tables agree on it
    Partition partition_;
};

}  // namespace

Partition partition_plan(const Plan& plan, std::span<const double> shares) {
    return Partitioner(plan, shares).partition();
}

}  // namespace taruca::distributed
