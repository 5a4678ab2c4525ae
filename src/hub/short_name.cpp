#include "hub/short_name.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/suggestion.h"
#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/model_name.h"
#include "hub/ollama_store.h"

namespace taruca {
namespace short_name {
namespace {

constexpr size_t max_suggestions = 5;

// In lower case.
std::string without_owner(std::string_view name) {
    name = name.substr(0, name.find(':'));
    return lower_case(name.substr(name.rfind('/') + 1));
}

std::string without_format(std::string name) {
    if (name.ends_with("-gguf") || name.ends_with("_gguf")) name.resize(name.size() - 5);
    return name;
}

bool holds(const std::string& repository, const std::string& quant) {
    for (const hub::Snapshot& snapshot : hub::RepositoryCache(repository).snapshots()) {
        const hub::Variant* named = hub::choose_variant(snapshot.variants, quant);
        for (const hub::Variant& variant : snapshot.variants) {
            if ((quant.empty() || &variant == named) && snapshot.holds(variant)) return true;
        }
    }
    return false;
}

template <class Test>
void prefer(std::vector<std::string>& names, const Test& is_better) {
    if (names.size() > 1 && std::ranges::any_of(names, is_better))
        std::erase_if(names, std::not_fn(is_better));
}

}  // namespace
}  // namespace short_name

std::string cached_name(const std::string& name, NameMatch match) {
    using namespace short_name;
    const std::optional<hub::ModelName> full = hub::parse_model_name(name);
    if (full && hub::RepositoryCache(full->repository).exists()) return name;
    const size_t colon = std::min(name.find(':'), name.size());
    const std::string wanted = lower_case(full ? full->repository : name.substr(0, colon));
    const std::string quant = full ? full->quant : name.substr(std::min(colon + 1, name.size()));
    if (name.ends_with(':')) return name;

    std::vector<std::string> found = hub::RepositoryCache::repositories();
    std::erase_if(found, [&](const std::string& repository) {
        if (full) return lower_case(repository) != wanted;
        return without_owner(repository) != wanted && without_format(without_owner(repository)) != wanted;
    });
    if (found.empty()) return name;
    if (match == NameMatch::likeliest) {
        prefer(found, [&](const std::string& repository) { return holds(repository, quant); });
        prefer(found, [&](const std::string& repository) { return without_owner(repository) == wanted; });
    }
    for (std::string& repository : found) repository += quant.empty() ? "" : ":" + quant;
    if (found.size() > 1) fail("{} could be {}; give one of those names", name, fmt::join(found, " or "));
    return found.front();
}

std::string suggest_models(const std::string& name, std::string_view advice) {
    using namespace short_name;
    std::vector<std::string> names;
    for (const CachedModel& model : list_models()) {
        if (model.finished) names.push_back(model.name);
    }
    for (const OllamaModel& model : list_ollama_models()) names.push_back(model.name);

    const std::string wanted = without_owner(name);
    std::erase_if(names, [&](const std::string& known) {
        const std::string own = without_format(without_owner(known));
        return (wanted.size() < 3 || !contains(own, wanted)) && nearest_word(wanted, {&own, 1}).empty();
    });
    if (names.empty()) return std::string(advice);
    names.resize(std::min(names.size(), max_suggestions));
    return fmt::format("did you mean {}?", fmt::join(names, " or "));
}

}  // namespace taruca
