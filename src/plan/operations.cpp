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

std::vector<Token> EmbedNgrams::advance(std::span<float> latest, float number) const {
    std::vector<Token> tokens(multipliers.size(), separator);
    tokens[0] = number == 0 ? placeholder : static_cast<Token>(number) - 1;
    for (size_t back = 0; back < latest.size() && latest[back] != 0; ++back) {
        tokens[back + 1] = static_cast<Token>(latest[back]) - 1;
        if (tokens[back + 1] == separator) break;
    }
    std::shift_right(latest.begin(), latest.end(), 1);
    latest[0] = static_cast<float>(tokens[0] + 1);
    return tokens;
}

int64_t EmbedNgrams::table_row(const Head& head, std::span<const Token> tokens) const {
    uint64_t hash = 0;
    for (int back = 0; back < head.length; ++back)
        hash ^= static_cast<uint64_t>(tokens[back]) * static_cast<uint64_t>(multipliers[back]);
    return head.first_row + (static_cast<int64_t>(hash) % head.rows + head.rows) % head.rows;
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
