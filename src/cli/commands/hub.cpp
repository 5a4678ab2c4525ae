// The commands `pull`, `list` and `rm`, which keep the hub's cache and the quantized copies.

#include "hub/hub.h"

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "hub/ollama_store.h"
#include "hub/short_name.h"
#include "os/system.h"
#include "runtime/load/copy_store.h"

namespace taruca {
namespace {

// All of them, if the name is empty. False if there is none.
bool remove_copies(const std::string& name) {
    std::vector<StoredCopy> copies = list_copies();
    std::erase_if(copies, [&](const StoredCopy& copy) { return !name.empty() && copy.note.name != name; });
    for (const StoredCopy& copy : copies) {
        const uint64_t freed = remove_copy(copy);
        if (present(copy.folder))
            fail("cannot remove {}: it is being written, or is read-only", copy.folder.string());
        log_info("removed {}, freeing {}", copy.note.name, format_size(freed));
    }
    return !copies.empty();
}

}  // namespace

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
    std::vector<CachedModel> copies;
    for (const StoredCopy& copy : list_copies()) {
        if (copy.has_model) copies.push_back({.name = copy.note.name, .bytes = copy.bytes});
    }
    if (models.empty() && stored.empty() && copies.empty())
        log_info("the cache has no models; 'taruca pull owner/repo' downloads one");
    size_t width = 0;
    for (const CachedModel& model : models) width = std::max(width, model.name.size());
    for (const OllamaModel& model : stored) width = std::max(width, model.name.size());
    for (const CachedModel& copy : copies) width = std::max(width, copy.name.size());
    const auto print = [&](const auto& model, std::string_view note) {
        fmt::print("{:<{}}  {:>9}{}\n", printable(model.name), width, format_size(model.bytes), note);
    };
    for (const CachedModel& model : models) print(model, model.finished ? "" : "  unfinished");
    for (const OllamaModel& model : stored) print(model, "  in Ollama's store");
    for (const CachedModel& copy : copies) print(copy, "  quantized copy");
}

void rm_command(CommandLine& line) {
    std::string name;
    bool all_copies = false;
    line.add("NAME", name,
             "owner/repo:quant for one quant, owner/repo for all of its files, or a quantized copy");
    line.add("--quantized", all_copies, "Remove all the copies that were quantized while loading");
    line.parse();
    if (name.empty() != all_copies)
        fail_usage("give a NAME, such as owner/repo[:quant], or else --quantized");
    if (remove_copies(name) || all_copies) return;
    if (const size_t last = name.find_last_of("@/:."); last != std::string::npos && name[last] == '@')
        fail("there is no quantized copy named {}; 'taruca list' shows those that there are", name);
    const std::string whole = find_ollama_model(name) ? name : cached_name(name, NameMatch::only);
    const uint64_t freed = remove_model(whole);
    log_info("removed {}, freeing {}", whole, format_size(freed + remove_stale_copies()));
}

}  // namespace taruca
