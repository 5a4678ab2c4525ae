// The commands `pull`, `list` and `rm`, which keep the hub's cache.

#include "hub/hub.h"

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "hub/ollama_store.h"
#include "hub/short_name.h"

namespace taruca {

void pull_command(CommandLine& line) {
    std::string name;
    line.add_required("NAME", name,
                      "owner/repo[:quant] on the Hugging Face hub, or the address of its page or file");
    line.parse();
    fmt::print("{}\n", pull_model(name).string());
}

void list_command(CommandLine& line) {
    line.parse();
    const std::vector<CachedModel> models = list_models();
    const std::vector<OllamaModel> stored = list_ollama_models();
    if (models.empty() && stored.empty())
        log_info("the cache has no models; 'taruca pull owner/repo' downloads one");
    size_t width = 0;
    for (const CachedModel& model : models) width = std::max(width, model.name.size());
    for (const OllamaModel& model : stored) width = std::max(width, model.name.size());
    const auto print = [&](const auto& model, std::string_view note) {
        fmt::print("{:<{}}  {:>9}{}\n", printable(model.name), width, format_size(model.bytes), note);
    };
    for (const CachedModel& model : models) print(model, model.finished ? "" : "  unfinished");
    for (const OllamaModel& model : stored) print(model, "  in Ollama's store");
}

void rm_command(CommandLine& line) {
    std::string name;
    line.add_required("NAME", name, "owner/repo:quant for one quant, or owner/repo for all of its files");
    line.parse();
    const std::string whole = find_ollama_model(name) ? name : cached_name(name, NameMatch::only);
    const uint64_t freed = remove_model(whole);
    log_info("removed {}, freeing {}", whole, format_size(freed));
}

}  // namespace taruca
