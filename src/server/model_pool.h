#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "llm/loaded_llm.h"
#include "protocols/api_error.h"
#include "protocols/model_list.h"
#include "server/request_memory.h"

namespace taruca {

struct PoolOptions {
    std::vector<ModelEntry> named;                      // opened and checked at the start
    std::function<std::vector<ModelEntry>()> discover;  // any others, as they are now; it may be empty
    uint64_t memory = 0;                                // the budget of each, and of all together
    ServiceOptions service;
    std::optional<int> max_loaded;
};

// The server's models. Each loads when it is first needed, and others unload to keep all within one memory
// budget. Any thread may use it. model_pool.cpp finds and opens them, and model_loading.cpp has the rest.
class ModelPool {
public:
    // Keeps a model loaded. It must not outlive the pool.
    using Lease = std::shared_ptr<LoadedLlm>;

    struct Borrower {
        std::function<bool()>
            gives_up;  // asked before a model is loaded for it; if so, nothing else is called
        std::function<void(Lease)> on_loaded;
        std::function<void(const Error&)> on_failure;
        bool takes_newer = false;  // if the model is opened anew meanwhile, which otherwise is a failure
        std::optional<double> idle_seconds;  // in place of the model's own, until it unloads
    };

    explicit ModelPool(PoolOptions options);
    ~ModelPool();

    // An empty name means the first named model, and where there is only that, any name does. These throw a
    // 404, and may read files.
    std::shared_ptr<Llm> find(std::string_view name);  // which opens it
    ModelStatus status(std::string_view name);

    bool discovers() const { return options_.discover != nullptr; }
    void refresh();  // discovers again
    std::vector<ModelStatus> statuses() const;

    // False for a model for embeddings or speech. It may read the model's header, but does not open it.
    bool generates(const ModelStatus& status);

    // Whether its next load will open its files anew, so that nothing should be prepared with it.
    bool is_outdated(const Llm& model) const;

    // Calls back at once if the model is ready, and otherwise later, on the pool's thread.
    void borrow(std::shared_ptr<const Llm> model, Borrower borrower);

    // Unloads it once the requests under way have ended, and then calls back on the pool's thread.
    void retire(std::string_view name, std::function<void()> on_unloaded);

    RequestMemory& request_memory() { return request_memory_; }

    // Ends all requests and unloads. Nothing may be borrowed afterwards.
    void close();

private:
    using Clock = std::chrono::steady_clock;
    using Lock = std::unique_lock<std::mutex>;

    struct Slot {
        std::shared_ptr<const ModelEntry> entry;
        std::shared_ptr<Llm>
            model;  // once set, only the pool's thread changes it, and only while it is unloaded
        std::unique_ptr<LoadedLlm> loaded;
        uint64_t held_bytes = 0;    // from the start of a load to the end of the unload
        uint64_t wanted_bytes = 0;  // more than that, while its engine waits for room
        int leases = 0;
        bool listed = true;
        bool stale = false;  // its entry has changed or gone since it was opened
        bool loading = false;
        bool failed_once = false;  // to load, after which it was opened anew
        bool yielding = false;     // it takes no new requests, so that a busy model cannot starve another
        std::vector<std::function<void()>> on_unloaded;
        std::optional<double> idle_seconds;
        Clock::time_point last_use;
        std::optional<std::pair<std::string, bool>> generates;  // by the digest of its entry

        bool is_retiring() const { return stale || !on_unloaded.empty(); }
        std::optional<double> seconds_left() const;
    };

    struct Waiter {
        Slot* slot;
        std::shared_ptr<const Llm> model;
        Borrower borrower;
    };

    enum class Room { enough, needs_unloading, needs_waiting };

    Slot* slot_of(std::string_view id) const;
    Slot& slot_named(std::string_view name, Lock& lock);
    ModelStatus status_of(const Slot& slot) const;
    std::shared_ptr<Llm> open(const Slot& slot, Lock& lock);

    void manage();
    bool unload_one_that_is_due(Lock& lock);
    bool serve_first_in_line(Lock& lock);
    bool bring_in(Slot& slot, Lock& lock);
    bool is_any_stalled() const;
    bool relieve_the_stalled(Lock& lock);
    Room room_for(const Slot& needy) const;
    bool make_room(const Slot& needy, Lock& lock);
    void grow(Slot& slot, uint64_t cache_bytes);
    uint64_t device_bytes_held() const;
    void load(Slot& slot, Lock& lock);
    void unload(Slot& slot, Lock& lock);
    void divide_memory();
    Lease lend(Slot& slot);

    // Calls `work` without the lock, which it holds again afterwards even if that throws.
    template <class Work>
    static auto unlocked(Lock& lock, const Work& work) {
        lock.unlock();
        const std::shared_ptr<void> relock(nullptr, [&](void* /*nothing*/) { lock.lock(); });
        return work();
    }

    PoolOptions options_;
    RequestMemory request_memory_;
    std::mutex opening_;      // so that many requests for a new model open it once
    std::mutex discovering_;  // so that an older list never replaces a newer
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Waiter> line_;
    bool closing_ = false;
    std::vector<std::unique_ptr<Slot>> slots_;  // none is ever removed
    std::thread thread_;
};

}  // namespace taruca
