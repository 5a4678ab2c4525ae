#include "models/blocks/cross_attention.h"

#include <fmt/format.h>

namespace taruca {

void remember_source(const Scope& scope, std::string_view prefix, ValueId encoded, CacheId cache) {
    const Cache shape = scope.plan().caches[cache];
    Project both{{encoded}};
    const ValueId keys =
        add_projection(scope, both, fmt::format("{}k", prefix), shape.heads * shape.key_size);
    const ValueId values =
        add_projection(scope, both, fmt::format("{}v", prefix), shape.heads * shape.value_size);
    scope.append(both);
    const ValueId no_queries = scope.plan().add_value(shape.heads * shape.key_size);
    scope.append(Embed{.output = no_queries});
    scope.append(PrepareAttention{.queries = no_queries, .keys = keys, .values = values, .cache = cache});
}

Branch cross_attention(const Scope& scope, std::string_view prefix, const Input& input, CacheId cache,
                       float scale) {
    const Cache shape = scope.plan().caches[cache];
    Project ask{input};
    const ValueId queries =
        add_projection(scope, ask, fmt::format("{}q", prefix), shape.heads * shape.key_size);
    const ValueId mixed = scope.plan().add_value(shape.heads * shape.value_size);
    scope.append(ask);
    scope.append(PrepareAttention{.queries = queries, .cache = cache});
    scope.append(Attend{.queries = queries, .cache = cache, .scale = scale, .output = mixed, .cross = true});
    return project_to_stream(scope, fmt::format("{}o", prefix), mixed);
}

}  // namespace taruca
