#include "plan/operations.h"

#include <algorithm>
#include <cmath>

namespace taruca {
namespace {

template <class Id>
std::vector<Id> ids_of(const Operation& operation, bool only_written = false) {
    std::vector<Id> ids;
    for_each_field(operation, [&](const Id& id, bool is_written) {
        if (is_written || !only_written) ids.push_back(id);
    });
    return ids;
}

}  // namespace

float QueryTemperature::factor(const Row& row) const {
    const int periods = (row.position[0] + offset) / length;
    return 1 + scale * std::log1p(static_cast<float>(periods));
}

float Clip::factor(const Row& row, float length) const {
    const float periods = static_cast<float>(row.position[0] + 1) / static_cast<float>(growth_start);
    return std::min(1.0F, limit / (length + min_length)) * (1 + growth * std::log(std::max(1.0F, periods)));
}

std::string_view name_of(const Operation& operation) {
    return std::visit([](const auto& concrete) { return concrete.name; }, operation);
}

std::vector<ValueId> values_of(const Operation& operation) {
    return ids_of<ValueId>(operation);
}

std::vector<ValueId> outputs_of(const Operation& operation) {
    return ids_of<ValueId>(operation, true);
}

std::vector<MatrixId> matrices_of(const Operation& operation) {
    return ids_of<MatrixId>(operation);
}

std::vector<AdapterId> adapters_of(const Operation& operation) {
    return ids_of<AdapterId>(operation);
}

std::vector<CacheId> caches_of(const Operation& operation) {
    return ids_of<CacheId>(operation);
}

std::vector<StateId> states_of(const Operation& operation) {
    return ids_of<StateId>(operation);
}

std::vector<const Linear*> linears_of(const Operation& operation) {
    std::vector<const Linear*> linears;
    for_each_field(operation, [&](const Linear& linear, bool) { linears.push_back(&linear); });
    return linears;
}

bool writes_cache(const Operation& operation, CacheId cache) {
    return std::ranges::count(ids_of<CacheId>(operation, true), cache) > 0;
}

}  // namespace taruca
