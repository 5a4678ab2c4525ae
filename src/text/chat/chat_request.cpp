#include "text/chat/chat_request.h"

#include <algorithm>
#include <array>

namespace taruca {
namespace {

constexpr auto effort_names =
    std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

}  // namespace

std::optional<Effort> effort_named(std::string_view name) {
    const auto* found = std::ranges::find(effort_names, name);
    if (found == effort_names.end()) return std::nullopt;
    return static_cast<Effort>(found - effort_names.begin());
}

std::string_view name_of(Effort effort) {
    return effort_names[static_cast<size_t>(effort)];
}

}  // namespace taruca
