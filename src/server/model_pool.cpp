#include "server/model_pool.h"

#include <algorithm>

#include "base/log.h"
#include "engine/speech/speech_model.h"

namespace taruca {
namespace {

bool header_generates(const ModelEntry& entry) {
    try {
        if (entry_for(entry.source, {}).digest.empty()) return true;  // reading it would download it
        const Checkpoint header = open_model(entry.source, *entry.options, Needs::any_network_and_tokenizer);
        return !embedding_task(header) && !is_speech_model(header.settings);
    } catch (const Error&) {
        return true;  // a request for it will say what is wrong
    }
}

}  // namespace

ModelPool::ModelPool(PoolOptions options) : options_(std::move(options)) {
    Lock lock(mutex_);
    for (const ModelEntry& entry : options_.named)
        slots_.emplace_back(std::make_unique<Slot>())->entry = std::make_shared<const ModelEntry>(entry);
    unlocked(lock, [&] { refresh(); });
    for (const auto& slot : slots_) {
        if (slot->entry->origin == ModelEntry::Origin::named || slot->entry->loads_at_start)
            slot->model = open(*slot, lock);
    }
    for (const auto& slot : slots_) {
        if (!slot->entry->loads_at_start) continue;
        if (room_for(*slot) == Room::enough) {
            load(*slot, lock);
        } else {
            log_warning("there is no room to load {} at the start", slot->entry->id());
        }
    }
    divide_memory();
    if (discovers()) log_info("serving {} models, which load on demand", slots_.size());
    thread_ = std::thread([this] { manage(); });
}

ModelPool::~ModelPool() {
    close();
}

std::shared_ptr<Llm> ModelPool::find(std::string_view name) {
    Lock lock(mutex_);
    Slot& slot = slot_named(name, lock);
    if (slot.model) return slot.model;
    const Lock opening = unlocked(lock, [&] { return Lock(opening_); });
    if (slot.model) return slot.model;
    std::shared_ptr<Llm> model = open(slot, lock);
    if (!slot.model) slot.model = std::move(model);
    divide_memory();
    return slot.model;
}

ModelStatus ModelPool::status(std::string_view name) {
    Lock lock(mutex_);
    return status_of(slot_named(name, lock));
}

void ModelPool::refresh() {
    if (!discovers()) return;
    const Lock discovering(discovering_);
    std::vector<ModelEntry> entries = options_.discover();
    const Lock lock(mutex_);
    for (const auto& slot : slots_) slot->listed = slot->entry->origin == ModelEntry::Origin::named;
    for (ModelEntry& entry : entries) {
        Slot* slot = slot_of(entry.id());
        if (slot != nullptr && slot->listed) continue;  // the first of a name counts
        if (slot == nullptr) slot = slots_.emplace_back(std::make_unique<Slot>()).get();
        if (slot->model && slot->entry->digest != entry.digest) slot->stale = true;
        slot->entry = std::make_shared<const ModelEntry>(std::move(entry));
        slot->listed = true;
    }
    for (const auto& slot : slots_) slot->stale |= slot->model && !slot->listed;
    changed_.notify_all();
}

std::vector<ModelStatus> ModelPool::statuses() const {
    const Lock lock(mutex_);
    std::vector<ModelStatus> result;
    for (const auto& slot : slots_) {
        if (slot->listed) result.push_back(status_of(*slot));
    }
    return result;
}

bool ModelPool::generates(const ModelStatus& status) {
    if (status.model) return !status.model->embedding && !status.model->transcribes();
    const ModelEntry& entry = *status.entry;
    const Lock opening(opening_);
    Lock lock(mutex_);
    auto& known = slot_of(entry.id())->generates;
    if (!known || known->first != entry.digest)
        known.emplace(entry.digest, unlocked(lock, [&] { return header_generates(entry); }));
    return known->second;
}

bool ModelPool::is_outdated(const Llm& model) const {
    Lock lock(mutex_);
    const Slot& slot = *slot_of(model.id());
    if (slot.stale || slot.model.get() != &model) return true;
    if (slot.loaded) return false;
    lock.unlock();
    return model.is_outdated();
}

ModelPool::Slot* ModelPool::slot_of(std::string_view id) const {
    const auto found =
        std::ranges::find_if(slots_, [&](const auto& slot) { return slot->entry->id() == id; });
    return found == slots_.end() ? nullptr : found->get();
}

ModelPool::Slot& ModelPool::slot_named(std::string_view name, Lock& lock) {
    if (name.empty() ? !options_.named.empty() : !discovers() && slots_.size() == 1) return *slots_.front();
    const auto first_that = [&](const auto& is_it) -> Slot* {
        const auto found = std::ranges::find_if(
            slots_, [&](const auto& slot) { return slot->listed && is_it(*slot->entry); });
        return found == slots_.end() ? nullptr : found->get();
    };
    for (const bool is_fresh : {false, true}) {
        if (is_fresh) unlocked(lock, [&] { refresh(); });
        const bool is_alone = std::ranges::count(slots_, true, &Slot::listed) == 1;
        Slot* slot =
            first_that([&](const ModelEntry& entry) { return name.empty() ? is_alone : entry.id() == name; });
        if (slot == nullptr)
            slot = first_that([&](const ModelEntry& entry) { return entry.answers_to(name); });
        if (slot != nullptr) return *slot;
    }
    std::string choices;
    for (const auto& slot : slots_) {
        if (slot->listed) choices += (choices.empty() ? "must be one of " : ", ") + slot->entry->id();
    }
    throw ApiError(
        name.empty() ? 400 : 404,
        fmt::format("'model' is {}, but {:.2000}", name.empty() ? "missing" : quote(name),
                    choices.empty() ? "the server has none; 'taruca pull' downloads one" : choices),
        "model", "model_not_found");
}

ModelStatus ModelPool::status_of(const Slot& slot) const {
    return {.entry = slot.entry,
            .model = slot.model,
            .state = slot.loaded    ? "loaded"
                     : slot.loading ? "loading"
                                    : "unloaded",
            .statistics = slot.loaded ? slot.loaded->statistics() : Statistics(),
            .held_bytes = slot.held_bytes,
            .seconds_left = slot.seconds_left()};
}

std::shared_ptr<Llm> ModelPool::open(const Slot& slot, Lock& lock) {
    const std::shared_ptr<const ModelEntry> entry = slot.entry;
    LlmOptions options = *entry->options;
    options.model.memory = options_.memory;
    options.model.overrides.reclaimable_device_bytes = device_bytes_held();
    const bool is_alone = !discovers() && slots_.size() == 1;
    const bool may_download =
        entry->origin == ModelEntry::Origin::named || entry->origin == ModelEntry::Origin::preset;
    return unlocked(lock, [&] {
        if (!may_download && entry_for(entry->source, {}).digest.empty()) {
            throw ApiError(404, fmt::format("{} is no longer on this machine", entry->id()), "model",
                           "model_not_found");
        }
        try {
            const auto model = std::make_shared<Llm>(entry->source, std::move(options));
            model->names = entry->names;
            model->warn_if_it_cannot_chat();
            if (!entry->loads_at_start)
                model->take_placement();  // which holds a device, and may not be needed for long
            return model;
        } catch (const Error& error) {
            throw is_alone ? error : error.within(entry->id());
        }
    });
}

}  // namespace taruca
