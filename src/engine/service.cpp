#include "engine/service.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/units.h"
#include "engine/engine.h"

namespace taruca {
namespace {

// Fewer would read the weights too often.
constexpr int min_prefill_rows = 64;

}  // namespace

Service::Service(Engine& engine, const ServiceOptions& options)
    : engine_(engine), options_(options), statistics_(engine.statistics()), thread_([this] { serve(); }) {}

Service::~Service() {
    const std::lock_guard lock(mutex_);
    draining_ = stopping_ = true;
    has_work_.notify_one();
}

RequestId Service::submit(Request request, Listener listener, bool has_place) {
    std::unique_ptr<Generation> generation = engine_.prepare(std::move(request));
    const RequestId id = generation->id();
    const std::lock_guard lock(mutex_);
    require_open(has_place);
    arrivals_.push_back({std::move(generation), std::move(listener)});
    ++unfinished_;
    ++undelivered_;
    has_work_.notify_one();
    return id;
}

void Service::vet(Request request) const {
    engine_.prepare(std::move(request));
    const std::lock_guard lock(mutex_);
    require_open(false);
}

void Service::require_open(bool has_place) const {
    if (draining_) fail(ErrorKind::unavailable, "the model is shutting down, and takes no new requests");
    // Unless the last step left some waiting, new requests will start at once, as far as there are places.
    const int places = crowded_ ? statistics_.running : engine_.max_running();
    if (const int waiting = unfinished_ - places;
        !has_place && unfinished_ > 0 && waiting >= options_.max_waiting) {
        fail(ErrorKind::overloaded, "{} requests are waiting already; try again later", waiting);
    }
}

void Service::cancel(RequestId id) {
    order(id, Order::cancel);
}

void Service::hold(RequestId id, bool held) {
    order(id, held ? Order::hold : Order::release);
}

int Service::max_running() const {
    return engine_.max_running();
}

Statistics Service::statistics() const {
    const std::lock_guard lock(mutex_);
    Statistics statistics = statistics_;
    statistics.waiting = unfinished_ - statistics.running;
    return statistics;
}

bool Service::drain(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    draining_ = true;
    return all_ended_.wait_for(lock, patience, [&] { return undelivered_ == 0; });
}

void Service::order(RequestId id, Order order) {
    const std::lock_guard lock(mutex_);
    orders_.emplace_back(id, order);
    has_work_.notify_one();
}

void Service::serve() {
    if (options_.interruptible) options_.prefill_rows = min_prefill_rows;
    for (bool stopping = false; !stopping;) {
        std::unique_lock lock(mutex_);
        has_work_.wait(
            lock, [&] { return stopping_ || !arrivals_.empty() || !orders_.empty() || engine_.has_work(); });
        std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
        const Orders orders = std::exchange(orders_, {});
        stopping = stopping_;
        lock.unlock();

        const uint64_t touched_bytes = statistics_.touched_bytes;
        obey(std::move(arrivals), orders);
        if (stopping) std::ranges::move(engine_.end_all(Finish::cancelled, ""), std::back_inserter(news_));
        if (!news_.empty()) publish(false);
        if (!stopping) step();
        if (options_.on_growth && statistics_.touched_bytes > touched_bytes)
            options_.on_growth(statistics_.touched_bytes);
    }
}

void Service::obey(std::vector<Arrival> arrivals, const Orders& orders) {
    for (Arrival& arrival : arrivals) {
        listeners_.emplace(engine_.admit(std::move(arrival.generation)), std::move(arrival.listener));
    }
    for (const auto& [id, order] : orders) {
        if (order != Order::cancel) {
            engine_.hold(id, order == Order::hold);
        } else if (std::optional<Update> update = engine_.cancel(id)) {
            news_.push_back(std::move(*update));
        }
    }
}

void Service::step() {
    try {
        const Stopwatch stopwatch;
        std::ranges::move(engine_.step({options_.prefill_rows, options_.step_seconds}),
                          std::back_inserter(news_));
        if (options_.interruptible) {
            const double affordable = std::min(engine_.last_rows().size() / stopwatch.seconds(), 1e6);
            options_.prefill_rows =
                std::max(static_cast<int>(affordable) / min_prefill_rows, 1) * min_prefill_rows;
        }
    } catch (const std::exception& error) {
        news_ = engine_.end_all(Finish::error, error.what());
    }
    publish(true);
}

// The statistics go first, so that whoever has heard of an outcome finds it counted.
void Service::publish(bool stepped) {
    const auto ended = std::ranges::count_if(news_, [](const Update& update) { return !!update.outcome; });
    {
        const std::lock_guard lock(mutex_);
        statistics_ = engine_.statistics();
        crowded_ = statistics_.waiting > 0 && (stepped || crowded_);
        unfinished_ -= ended;
    }
    for (Update& update : news_) {
        const auto listener = listeners_.find(update.id);
        const bool last = update.outcome.has_value();
        if (last && update.outcome->error_kind == ErrorKind::internal)
            log_warning("a request failed: {}", update.outcome->detail);
        try {
            listener->second(std::move(update));
        } catch (const std::exception& error) {
            log_warning("cancelling a request whose reply cannot be passed on: {}", error.what());
            cancel(listener->first);
        }
        if (last) listeners_.erase(listener);
    }
    news_.clear();
    if (ended == 0) return;
    const std::lock_guard lock(mutex_);
    undelivered_ -= ended;
    all_ended_.notify_all();
}

}  // namespace taruca
