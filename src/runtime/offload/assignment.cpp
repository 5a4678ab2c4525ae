#include "runtime/offload/assignment.h"

#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "text/tokenizer/pattern.h"

namespace taruca {
namespace {

// Operations that move together. They go to the GPU in this order.
struct Unit {
    enum class Kind { dense, experts, table };

    Kind kind;
    int depth;  // layers from the end; 0 for the output

    auto operator<=>(const Unit&) const = default;
};

// The number in "blk.7.ffn_up.weight".
std::optional<int> layer_in(std::string_view name) {
    constexpr std::string_view marker = "blk.";
    const size_t start = name.find(marker);
    if (start == std::string_view::npos) return std::nullopt;
    int layer = 0;
    std::from_chars(name.data() + start + marker.size(), name.data() + name.size(), layer);
    return layer;
}

int count_layers(const Plan& plan) {
    int layers = 0;
    for (const Tensor& matrix : plan.matrices)
        layers = std::max(layers, layer_in(matrix.name).value_or(-1) + 1);
    return layers;
}

// An operation without weights goes with the matmul before it. A table that is also the output matrix
// goes with that.
std::vector<Unit> find_units(const Plan& plan, int layers) {
    std::set<MatrixId> multiplied;
    for (const Operation& operation : plan.operations) {
        for (const Linear* linear : linears_of(operation)) multiplied.insert(linear->matrix);
    }
    std::vector<Unit> units;
    Unit latest{Unit::Kind::dense, layers};
    for (const Operation& operation : plan.operations) {
        const std::vector<MatrixId> matrices = matrices_of(operation);
        if (matrices.empty()) {
            units.push_back(latest);
        } else if (std::holds_alternative<Embed>(operation)) {
            units.push_back(
                {multiplied.contains(matrices.front()) ? Unit::Kind::dense : Unit::Kind::table, 0});
        } else {
            latest.depth = layers - layer_in(plan.matrices[matrices.front()].name).value_or(layers);
            const bool experts = std::holds_alternative<Experts>(operation);
            units.push_back({experts ? Unit::Kind::experts : Unit::Kind::dense, latest.depth});
        }
    }
    return units;
}

class Overrider {
public:
    Overrider(const Plan& plan, const PlacementOverrides& overrides, int layers)
        : plan_(plan), overrides_(overrides), layers_(layers) {
        for (const auto& by_name : overrides.tensors) patterns_.emplace_back(by_name.pattern);
    }

    std::optional<bool> on_gpu(const Operation& operation, const Unit& unit) const {
        for (size_t index = 0; index < patterns_.size(); ++index) {
            for (const MatrixId matrix : matrices_of(operation)) {
                if (patterns_[index].occurs_in(plan_.matrices[matrix].name))
                    return overrides_.tensors[index].on_gpu;
            }
        }
        if (unit.kind == Unit::Kind::experts &&
            layers_ - unit.depth < overrides_.cpu_expert_layers.value_or(0))
            return false;
        if (!overrides_.gpu_layers) return std::nullopt;
        if (unit.kind == Unit::Kind::table && *overrides_.gpu_layers > 0) return std::nullopt;
        return unit.depth < *overrides_.gpu_layers;
    }

private:
    const Plan& plan_;
    const PlacementOverrides& overrides_;
    int layers_;
    std::vector<Pattern> patterns_;
};

// A cache is on one device, so one operation on the CPU takes the others that use it along.
void keep_caches_whole(const Plan& plan, Sides& on_gpu) {
    std::set<CacheId> on_cpu;
    for (bool more = true; std::exchange(more, false);) {
        for (size_t index = 0; index < on_gpu.size(); ++index) {
            for (const CacheId cache : caches_of(plan.operations[index])) {
                if (on_cpu.contains(cache)) on_gpu[index] = false;
            }
            if (on_gpu[index]) continue;
            for (const CacheId cache : caches_of(plan.operations[index])) more |= on_cpu.insert(cache).second;
        }
    }
}

bool belongs_to_gpu(const Operation& operation) {
    return std::holds_alternative<KeepOutputRows>(operation) || std::holds_alternative<Exchange>(operation);
}

}  // namespace

uint64_t device_budget(const DeviceMemory& memory, const PlacementOverrides& overrides) {
    // For the driver's own needs, and the desktop's growth.
    constexpr uint64_t max_margin = uint64_t{768} << 20;
    const uint64_t free_bytes = memory.free_bytes + overrides.reclaimable_device_bytes;
    const uint64_t usable = free_bytes - std::min(max_margin, free_bytes / 10);
    return std::min(overrides.device_memory.value_or(usable), free_bytes);
}

Sides last_layers(const Plan& plan, double share) {
    const std::vector<Unit> units = find_units(plan, count_layers(plan));
    std::map<int, double> bytes;  // by depth
    std::set<MatrixId> counted;
    double wanted = 0;
    for (size_t index = 0; index < units.size(); ++index) {
        for (const MatrixId matrix : matrices_of(plan.operations[index])) {
            if (!counted.insert(matrix).second) continue;
            const auto own = static_cast<double>(plan.matrices[matrix].bytes());
            bytes[units[index].depth] += own;
            wanted += share * own;
        }
    }
    int deepest = 0;
    for (const auto& [depth, own] : bytes) {
        if (depth > 0 && own / 2 > wanted) break;
        deepest = depth;
        wanted -= own;
    }
    Sides taken;
    for (size_t index = 0; index < units.size(); ++index)
        taken.push_back(units[index].depth <= deepest || belongs_to_gpu(plan.operations[index]));
    keep_caches_whole(plan, taken);
    return taken;
}

Assignment assign_operations(const Plan& plan, const Backend& gpu, const PlacementOverrides& overrides,
                             const std::function<bool(const Assignment&)>& fits) {
    const int layers = count_layers(plan);
    const std::vector<Unit> units = find_units(plan, layers);
    const Overrider overrider(plan, overrides, layers);
    Sides supported;
    std::vector<std::optional<bool>> settled;
    for (size_t index = 0; index < units.size(); ++index) {
        const Operation& operation = plan.operations[index];
        supported.push_back(gpu.can_run(plan, operation));
        if (belongs_to_gpu(operation)) {
            settled.emplace_back(true);
        } else {
            settled.push_back(supported.back() ? overrider.on_gpu(operation, units[index]) : false);
        }
    }

    const std::set<Unit> distinct(units.begin(), units.end());
    const std::vector<Unit> order(distinct.begin(), distinct.end());
    const auto with_first = [&](size_t count) {
        Sides on_gpu;
        for (size_t index = 0; index < units.size(); ++index)
            on_gpu.push_back(settled[index].value_or(count > 0 && units[index] <= order[count - 1]));
        keep_caches_whole(plan, on_gpu);
        return Assignment{on_gpu, supported};
    };
    // All is tried first, since a GPU that has every expert needs no room to upload any.
    size_t fitting = fits(with_first(order.size())) ? order.size() : 0;
    for (size_t too_many = order.size(); too_many > fitting + 1;) {
        const size_t count = (fitting + too_many) / 2;
        (fits(with_first(count)) ? fitting : too_many) = count;
    }
    return with_first(fitting);
}

}  // namespace taruca
