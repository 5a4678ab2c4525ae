#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/request.h"
#include "engine/statistics.h"

namespace taruca {

class Engine;
class Generation;

struct ServiceOptions {
    int max_waiting = 1024;  // requests beyond those that run
    // The aim for a step while a reply is streaming. It leaves a margin below half a second.
    double step_seconds = 0.3;
    int prefill_rows = std::numeric_limits<int>::max();  // the most in a step
    bool interruptible = false;  // keep even a lone prefill's steps to about a second, so that Ctrl-C is felt
    // Told between steps when more bytes of pages have been handed out. It may wait until there is room for
    // them.
    std::function<void(uint64_t touched_bytes)> on_growth;
};

// Runs an engine on a thread of its own, which sleeps while there is no work. Any thread may call any
// function here.
class Service {
public:
    // Gets a request's updates in order, on the engine's thread, perhaps before submit() returns. It must
    // be quick, and may call submit(), cancel() and hold(). The last update always comes, and has the
    // outcome.
    using Listener = std::function<void(Update)>;

    // The engine must outlive the service, and nothing else may use it meanwhile.
    explicit Service(Engine& engine, const ServiceOptions& options = {});

    // Cancels what is left, and waits for the listeners to hear of it. Not for a listener to call.
    ~Service();

    // Throws if the request is bad, or the service is overloaded or draining. The further choices of a job
    // that has a place already never count as overload.
    RequestId submit(Request request, Listener listener, bool has_place = false);

    // Throws as submit() would now, for a request that is not yet ready and will come with `has_place`.
    void vet(Request request) const;

    // These take effect after the step under way, and do nothing to a request that has ended.
    void cancel(RequestId id);
    // A held request does no work, and gives up its pages if others need them. For a slow reader.
    void hold(RequestId id, bool held);

    int max_running() const;

    // As of the last step. It never waits for one.
    Statistics statistics() const;

    // Refuses new requests from now on, and returns whether the others all ended in time.
    bool drain(std::chrono::milliseconds patience);

private:
    struct Arrival {
        std::unique_ptr<Generation> generation;
        Listener listener;
    };
    enum class Order { cancel, hold, release };
    using Orders = std::vector<std::pair<RequestId, Order>>;

    void require_open(bool has_place) const;  // with the lock
    void order(RequestId id, Order order);
    void serve();
    void obey(std::vector<Arrival> arrivals, const Orders& orders);
    void step();
    void publish(bool stepped);

    Engine& engine_;
    ServiceOptions options_;

    // For the engine's thread alone.
    std::map<RequestId, Listener> listeners_;
    std::vector<Update> news_;

    mutable std::mutex mutex_;
    std::condition_variable has_work_;
    std::condition_variable all_ended_;
    std::vector<Arrival> arrivals_;
    Orders orders_;
    Statistics statistics_;
    int unfinished_ = 0;
    int undelivered_ = 0;  // the same, but a request counts until its listener has had the outcome
    bool crowded_ = false;
    bool draining_ = false;
    bool stopping_ = false;

    std::jthread thread_;
};

}  // namespace taruca
