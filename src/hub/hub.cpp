#include "hub/hub.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/model_file_name.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/model_name.h"
#include "hub/ollama_store.h"
#include "hub/remote.h"
#include "hub/short_name.h"
#include "os/scratch_folder.h"
#include "os/system.h"

namespace taruca {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr int download_attempts = 7;  // over a minute
constexpr size_t max_heads_tried = 4;

std::optional<ModelName> find_name(const std::string& text) {
    return parse_model_name(cached_name(text));
}

ModelName require_name(const std::string& text) {
    if (auto name = find_name(text)) return *name;
    fail_usage("'{}' is not a hub name, owner/repo[:quant]; {}", text,
               suggest_models(text, "write one such as HuggingFaceTB/SmolLM2-135M-Instruct"));
}

// A folder without its weights could be taken for one of the GGUF files in it.
fs::path path_of(const Snapshot& snapshot, const Variant& variant, const Fetch& fetch) {
    if (!variant.entry.empty()) return snapshot.folder / variant.entry;
    return fetch.weights ? snapshot.folder : snapshot.folder / "config.json";
}

Variant without_weights(Variant variant) {
    if (variant.entry.empty()) variant.files.resize(variant.small_file_count);
    return variant;
}

// With no quant named, any variant that is here will do: it beats downloading the default.
const Variant* find_whole(const Snapshot& snapshot, const std::string& quant, const Fetch& fetch) {
    const Variant* named = choose_variant(snapshot.variants, quant);
    for (const Variant& variant : snapshot.variants) {
        if (!quant.empty() && &variant != named) continue;
        if (snapshot.holds(fetch.weights ? variant : without_weights(variant))) return &variant;
    }
    return nullptr;
}

const Variant& require_variant(const Snapshot& snapshot, const ModelName& name) {
    if (snapshot.variants.empty()) {
        fail("{} holds no model that Taruca reads: a GGUF file, or safetensors with a config.json",
             name.repository);
    }
    const Variant* variant = choose_variant(snapshot.variants, name.quant);
    if (variant == nullptr) {
        std::string labels;
        for (const Variant& other : snapshot.variants) labels += (labels.empty() ? "" : ", ") + other.label;
        fail("{} has no quant '{}'; it has {:.2000}{}", name.repository, name.quant, labels,
             labels == "safetensors" ? ", which --quant can quantize while loading" : "");
    }
    for (const std::string& path : variant->files) {
        if (!snapshot.listing->contains(path))
            fail("{} on the hub lacks its shard {}", name.repository, path);
    }
    return *variant;
}

// Brings files of one commit into the cache.
class Download {
public:
    // `listing` is fresh from the hub. It replaces a saved one only once it has proved right, since either
    // may be a bad answer.
    Download(Remote& remote, const std::string& repository, const std::string& commit, Listing listing,
             const Fetch& fetch)
        : remote_(remote),
          cache_(repository),
          fetch_(fetch),
          snapshot_{commit, cache_.snapshot_folder(commit), std::move(listing)} {}

    fs::path model(const ModelName& name) {
        if (snapshot_.listing->contains(shard_index) && present(snapshot_.folder / shard_index))
            add({shard_index});  // a damaged one would hide the shards
        const Variant variant = choose(name);
        if (variant.entry.empty()) {
            add(without_weights(variant).files);
            if (fetch_.check) fetch_.check(snapshot_.folder);
            // Twice, because an index names the shards only once it is here.
            for (int pass = 0; pass < 2 && fetch_.weights; ++pass) add(choose(name).files);
            save_listing();
        } else {
            gguf(variant.files);
        }
        return path_of(snapshot_, variant, fetch_);
    }

    // The shards of a model or a projector.
    void gguf(const std::vector<std::string>& paths) {
        const auto is_here = [&](const std::string& path) { return snapshot_.holds(path); };
        if (fetch_.check && fetch_.is_enough && !std::ranges::all_of(paths, is_here)) {
            const ScratchFolder scratch(cache_folder());  // the one place that a download may write
            for (const std::string& path : paths)
                remote_.download_start(snapshot_.commit, path, listed(path), scratch.path() / path,
                                       fetch_.is_enough);
            fetch_.check(scratch.path() / paths.front());
        }
        add(paths);
        save_listing();
    }

private:
    void save_listing() const { cache_.save_listing(snapshot_.commit, *snapshot_.listing); }

    Variant choose(const ModelName& name) {
        snapshot_.variants = find_variants(paths_in(*snapshot_.listing), snapshot_.folder);
        return require_variant(snapshot_, name);
    }

    const ListedFile& listed(const std::string& path) const {
        if (!snapshot_.listing->contains(path)) fail("the hub no longer lists {}", path);
        return snapshot_.listing->at(path);
    }

    void add(const std::vector<std::string>& paths) {
        // Before any file, so that an interrupted download is always known for one.
        if (!cache_.has_listing(snapshot_.commit)) save_listing();
        for (const std::string& path : paths) {
            if (!added_.insert(path).second) continue;
            const ListedFile& file = listed(path);
            cache_.add(snapshot_, path, fetch_.verify, [&](const fs::path& partial) {
                remote_.download(snapshot_.commit, path, file, partial, fetch_.watcher);
            });
        }
    }

    Remote& remote_;
    RepositoryCache cache_;
    const Fetch& fetch_;
    Snapshot snapshot_;
    std::set<std::string> added_;
};

fs::path download_newest(const ModelName& name, const Fetch& fetch) {
    Remote remote(name.repository, download_attempts);
    try {
        const std::string commit = remote.newest_commit();
        fs::path path = Download(remote, name.repository, commit, remote.list(commit), fetch).model(name);
        RepositoryCache(name.repository).set_main(commit);
        return path;
    } catch (const HttpError& error) {
        remote.explain(error);
    }
}

// Safetensors that another client cached without a listing may lack a file that matters, such as the chat
// template. Only the hub can say, and it need be asked only once.
void complete_unlisted(const ModelName& name, const Snapshot& snapshot, bool weights) {
    try {
        if (is_offline()) fail("HF_HUB_OFFLINE is set");
        Remote remote(name.repository, 1);
        const Fetch fetch{.weights = weights};
        Download(remote, name.repository, snapshot.commit, remote.list(snapshot.commit), fetch)
            .model({name.repository, "safetensors"});
    } catch (const Error& error) {
        log_warning("using the cached {} without checking that it has every file: {}", name.repository,
                    error.what());
    }
}

std::optional<fs::path> find_cached(const ModelName& name, const Fetch& fetch) {
    const RepositoryCache cache(name.repository);
    for (Snapshot& snapshot : cache.snapshots()) {
        const Variant* variant = find_whole(snapshot, name.quant, fetch);
        if (variant != nullptr && variant->label == "safetensors" && !snapshot.listing) {
            complete_unlisted(name, snapshot, fetch.weights);
            snapshot = cache.snapshot(snapshot.commit);
            variant = find_whole(snapshot, name.quant, fetch);
        }
        if (variant != nullptr) return path_of(snapshot, *variant, fetch);
    }
    return std::nullopt;
}

fs::path require_cached(const std::optional<fs::path>& path, const std::string& name) {
    if (!path)
        fail("the cache has no whole copy of {}, and HF_HUB_OFFLINE is set; unset it to download", name);
    return *path;
}

// The best first.
std::vector<std::string> projectors_of(const Snapshot& snapshot, const Variant& variant) {
    if (!snapshot.listing || variant.entry.empty()) return {};
    std::vector<std::string> paths;
    for (const std::string& path : paths_in(*snapshot.listing)) {
        if (path.ends_with(".gguf")) paths.push_back(path);
    }
    return projectors_for(variant.entry, paths);
}

void add_projector(const ModelName& name, const Fetch& fetch) {
    const RepositoryCache cache(name.repository);
    for (const Snapshot& snapshot : cache.snapshots()) {
        const Variant* variant = find_whole(snapshot, name.quant, {});
        if (variant == nullptr) continue;
        const std::vector<std::string> paths = projectors_of(snapshot, *variant);
        const auto held =
            std::ranges::find_if(paths, [&](const std::string& path) { return snapshot.holds(path); });
        if (paths.empty() || (held != paths.end() && !fetch.verify) || is_offline()) return;
        Listing listing = Remote(name.repository, optional_attempts).list(snapshot.commit);
        Remote remote(name.repository, download_attempts);
        return Download(remote, name.repository, snapshot.commit, std::move(listing), fetch)
            .gguf({held != paths.end() ? *held : paths.front()});
    }
}

// Those in the model's own folder, where it will look for them. The best first.
std::vector<std::string> heads_of(const Snapshot& snapshot, const Variant& variant,
                                  const std::vector<std::string_view>& prefixes) {
    if (!snapshot.listing || variant.entry.empty()) return {};
    const fs::path entry = variant.entry;
    std::vector<std::string> names;
    for (const fs::path path : paths_in(*snapshot.listing)) {
        if (path.extension() == ".gguf" && path.parent_path() == entry.parent_path())
            names.push_back(path.filename().string());
    }
    std::vector<std::string> paths;
    for (const std::string_view prefix : prefixes) {
        for (const std::string& name : heads_for(entry.filename().string(), prefix, names)) {
            if (!parse_shard_name(name)) paths.push_back((entry.parent_path() / name).generic_string());
        }
    }
    return paths;
}

void add_head(const ModelName& name, const std::vector<std::string_view>& prefixes, const Fetch& fetch) {
    const RepositoryCache cache(name.repository);
    for (const Snapshot& snapshot : cache.snapshots()) {
        const Variant* variant = find_whole(snapshot, name.quant, {});
        if (variant == nullptr) continue;
        const std::vector<std::string> paths = heads_of(snapshot, *variant, prefixes);
        const auto is_here = [&](const std::string& path) { return snapshot.holds(path); };
        if (paths.empty() || std::ranges::any_of(paths, is_here) || is_offline()) return;
        Listing listing = Remote(name.repository, optional_attempts).list(snapshot.commit);
        Remote remote(name.repository, download_attempts);
        Download download(remote, name.repository, snapshot.commit, std::move(listing), fetch);
        for (size_t index = 0;; ++index) {
            try {
                return download.gguf({paths[index]});
            } catch (const HttpError&) {
                throw;
            } catch (const Error&) {
                if (index + 1 == std::min(paths.size(), max_heads_tried)) throw;
            }
        }
    }
}

fs::path outline_newest(const ModelName& name, const fs::path& folder, const IsEnough& is_enough) {
    Remote remote(name.repository, download_attempts);
    try {
        Snapshot snapshot{remote.newest_commit(), folder};
        const Listing& listing = snapshot.listing.emplace(remote.list(snapshot.commit));
        for (int pass = 0; pass < 2; ++pass) {
            snapshot.variants = find_variants(paths_in(listing), folder);
            Variant variant = require_variant(snapshot, name);
            if (const auto projectors = projectors_of(snapshot, variant); !projectors.empty())
                variant.files.push_back(projectors.front());
            for (const std::string& path : variant.files) {
                if (snapshot.holds(path)) continue;
                remote.download_start(snapshot.commit, path, listing.at(path), folder / path, is_enough);
            }
        }
        return path_of(snapshot, require_variant(snapshot, name), {});
    } catch (const HttpError& error) {
        remote.explain(error);
    }
}

// A projector or a head goes with the last of its models.
Variant with_orphans(const Snapshot& snapshot, const Variant& variant) {
    const auto stays = [&](const Variant& other) { return &other != &variant && snapshot.holds(other); };
    Variant doomed = variant;
    if (std::ranges::any_of(snapshot.variants, stays)) return doomed;
    std::ranges::copy(projectors_of(snapshot, variant), std::back_inserter(doomed.files));
    std::ranges::copy(heads_of(snapshot, variant, {"mtp-", "dflash-", "eagle3-"}),
                      std::back_inserter(doomed.files));
    return doomed;
}

// Such as "models/llama.gguf", which is also a well-formed hub name.
bool looks_like_path(const ModelName& name) {
    const fs::path path = name.repository;
    const auto has_extension = [&](const char* extension) { return path.extension() == extension; };
    std::error_code error;
    return name.quant.empty() &&
           (fs::is_directory(path.parent_path(), error) ||
            std::ranges::any_of(std::array{".gguf", ".safetensors", ".json", ".bin", ".jinja"},
                                has_extension));
}

void list_repository(const std::string& repository, std::vector<CachedModel>& models) {
    const RepositoryCache cache(repository);
    std::set<std::string> labels;
    for (const Snapshot& snapshot : cache.snapshots()) {
        for (const Variant& variant : snapshot.variants) {
            if (!snapshot.holds(variant) || !labels.insert(variant.label).second) continue;
            const bool needs_label = !variant.entry.empty() || snapshot.variants.size() > 1;
            CachedModel model{needs_label ? repository + ":" + variant.label : repository, 0, true,
                              variant.label, path_of(snapshot, variant, {})};
            for (const std::string& path : variant.files)
                model.bytes += fs::file_size(snapshot.folder / path);
            models.push_back(std::move(model));
        }
    }
    if (const auto bytes = cache.unfinished_bytes()) models.push_back({repository, *bytes, false});
}

[[noreturn]] void refuse_ollamas(const std::string& name) {
    fail("{0} is in Ollama's store, which Taruca only reads; remove it with 'ollama rm {0}'", name);
}

// Nothing if it must come from the hub.
std::optional<fs::path> find_here(const std::string& name, const Fetch& fetch) {
    std::error_code error;
    if (fs::exists(name, error)) return name;
    if (error) fail("cannot open {}: {}", name, error.message());
    if (const auto stored = find_ollama_model(name)) return stored->weights;

    const auto parsed = find_name(name);
    if (!parsed) {
        fail("no such file or folder: {}; {}", name,
             suggest_models(name,
                            "give a model's path, or a hub name, owner/repo[:quant], or a name that 'taruca "
                            "list' shows"));
    }
    const auto cached = find_cached(*parsed, fetch);
    if (!cached && name == parsed->repository && looks_like_path(*parsed)) {
        fail("no such file or folder: {0}; if it is a hub name, fetch it with 'taruca pull {0}'", name);
    }
    if (cached || is_offline()) return require_cached(cached, name);
    log_info("{} is not a file here, nor in the cache; asking the hub for it", name);
    return std::nullopt;
}

}  // namespace
}  // namespace hub

std::filesystem::path locate_model(const std::string& name, const Fetch& fetch) {
    const auto here = hub::find_here(name, fetch);
    return here ? *here : hub::download_newest(hub::require_name(name), fetch);
}

std::optional<std::filesystem::path> find_cached_model(const std::string& name) {
    const auto parsed = hub::find_name(name);
    if (!parsed) return std::nullopt;
    for (const hub::Snapshot& snapshot : hub::RepositoryCache(parsed->repository).snapshots()) {
        if (const hub::Variant* variant = hub::find_whole(snapshot, parsed->quant, {}))
            return hub::path_of(snapshot, *variant, {});
    }
    return std::nullopt;
}

std::filesystem::path outline_model(const std::string& name, const std::filesystem::path& folder,
                                    const IsEnough& is_enough) {
    const auto here = hub::find_here(name, {});
    return here ? *here : hub::outline_newest(hub::require_name(name), folder, is_enough);
}

void fetch_projector(const std::string& name, const Fetch& fetch) {
    const auto parsed = present(name) ? std::nullopt : hub::find_name(name);
    if (!parsed) return;
    try {
        hub::add_projector(*parsed, fetch);
    } catch (const Error& error) {
        log_warning("cannot fetch the projector of {}, so it will read only text: {}", name, error.what());
    }
}

std::vector<std::string> heads_for(std::string_view model, std::string_view prefix,
                                   std::vector<std::string> names) {
    std::erase_if(names, [&](const std::string& name) {
        const auto shard = parse_shard_name(name);
        return !name.starts_with(prefix) || (shard && shard->number != 1);
    });
    const std::string wanted = fmt::format("{}{}", prefix, model);
    std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) {
        return std::ranges::mismatch(name, wanted).in1 - name.begin();
    });
    return names;
}

void fetch_head(const std::string& name, const std::vector<std::string_view>& prefixes, const Fetch& fetch) {
    const auto parsed = present(name) ? std::nullopt : hub::find_name(name);
    if (!parsed) return;
    try {
        hub::add_head(*parsed, prefixes, fetch);
    } catch (const Error& error) {
        log_warning("the drafter of {} is not fetched: {}", name, error.what());
    }
}

std::filesystem::path pull_model(const std::string& name, const DownloadWatcher& watcher) {
    const hub::ModelName parsed = hub::require_name(name);
    if (hub::is_offline()) return hub::require_cached(hub::find_cached(parsed, {}), name);
    const Fetch fetch{.verify = true, .watcher = watcher};
    std::filesystem::path path = hub::download_newest(parsed, fetch);
    fetch_projector(name, fetch);
    return path;
}

std::vector<CachedModel> list_models() {
    std::vector<CachedModel> models;
    for (const std::string& repository : hub::RepositoryCache::repositories()) {
        try {
            hub::list_repository(repository, models);
        } catch (const Error& error) {
            log_warning("{}", error.what());  // one damaged repository must not hide the others
        }
    }
    std::ranges::sort(models, {},
                      [](const CachedModel& model) { return std::tie(model.name, model.finished); });
    return models;
}

uint64_t remove_model(const std::string& name) {
    if (!hub::parse_model_name(name) && find_ollama_model(name)) hub::refuse_ollamas(name);
    const hub::ModelName parsed = hub::require_name(cached_name(name, NameMatch::only));
    const hub::RepositoryCache cache(parsed.repository);
    if (parsed.quant.empty() && cache.exists()) return cache.remove_all();

    uint64_t freed = 0;
    bool found = false;
    for (const hub::Snapshot& snapshot : cache.snapshots()) {
        if (const hub::Variant* variant = hub::choose_variant(snapshot.variants, parsed.quant)) {
            found = found || snapshot.holds(*variant);
            freed += cache.remove(snapshot, hub::with_orphans(snapshot, *variant));
        }
    }
    if (!found && freed == 0 && find_ollama_model(name)) hub::refuse_ollamas(name);
    if (!found && freed == 0)
        fail("{} is not in the cache; {}", name, suggest_models(name, "'taruca list' shows what is"));
    return freed;
}

}  // namespace taruca
