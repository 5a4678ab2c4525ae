#include "os/thread_pool.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "os/native.h"

namespace taruca {
namespace {

// Longer than the gaps within a step and the sampling between two steps.
constexpr double long_spin_seconds = 2e-3;
// With more threads than cores or quota, a spinning thread takes its time from a working one.
constexpr double short_spin_seconds = 2e-5;
constexpr int spins_between_yields = 64;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

// Yielding gives the core to a thread with work, should there be more threads than cores.
template <class Condition>
uint32_t wait_until(const std::atomic<uint32_t>& value, double spin_seconds, Condition holds) {
    const Stopwatch waited;
    for (int spin = 1;; ++spin) {
        const uint32_t seen = value.load(std::memory_order_acquire);
        if (holds(seen)) return seen;
        if (spin % spins_between_yields != 0) {
            relax();
        } else if (waited.seconds() < spin_seconds) {
            std::this_thread::yield();
        } else {
            native::wait_for_change(value, seen);
        }
    }
}

bool has_task(uint64_t tasks) {
    return static_cast<uint32_t>(tasks) < tasks >> 32;
}

}  // namespace

ThreadPool::ThreadPool(int threads, HybridCores cores, std::vector<NumaNode> nodes)
    : shares_(threads),
      spin_seconds_(threads > default_thread_count() ? short_spin_seconds : long_spin_seconds),
      cores_(std::move(cores)),
      nodes_(std::move(nodes)) {
    assert(threads >= 1);
    try {
        for (int thread = 1; thread < threads; ++thread)
            workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::exception& error) {
        stop();
        fail(ErrorKind::internal, "cannot start {} threads: {}; ask for fewer", threads, error.what());
    }
}

ThreadPool::~ThreadPool() {
    stop();
}

void ThreadPool::stop() {
    stopping_ = true;
    ++job_number_;
    native::announce_change(job_number_);
}

// So little that a new job is seen at once. False if nothing is left.
bool ThreadPool::fetch_some(int thread, Fetched& fetched) const {
    constexpr int streams = 4;
    constexpr int line_bytes = 64;
    const Reading* const by_thread = upcoming_.load(std::memory_order_acquire);
    if (by_thread == nullptr) return false;
    const Reading& reading = by_thread[thread];
    if (fetched.reading != &reading) fetched = {&reading, 0};
    const int64_t end = std::min<int64_t>(fetched.bytes + 4 * line_bytes, reading.bytes);
    for (; fetched.bytes < end; fetched.bytes += line_bytes) {
        for (int stream = 0; stream < streams; ++stream)
            __builtin_prefetch(reading.start + stream * reading.stride + fetched.bytes, 0, 2);
    }
    return fetched.bytes < reading.bytes;
}

void ThreadPool::run(int64_t count, const void* context, Call call) {
    if (log_ == nullptr || count <= 1) return share_out(count, context, call);
    const Stopwatch stopwatch;
    share_out(count, context, call);
    log_->push_back({count, stopwatch.seconds()});
}

void ThreadPool::share_out(int64_t count, const void* context, Call call) {
    if (count <= 1 || size() == 1) {
        for (int64_t index = 0; index < count; ++index) call(context, index, 0);
        return;
    }
    assert(count <= INT32_MAX && unfinished_ == 0);
    context_ = context;
    call_ = call;
    fast_cores_suffice_.store(!cores_.efficiency_cpus.empty() && count <= cores_.fast_cores,
                              std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    for (int thread = 0; thread < size(); ++thread) {
        const uint64_t first = divide_rounding_up(count * thread, size());
        const uint64_t end = divide_rounding_up(count * (thread + 1), size());
        shares_[thread].tasks.store(end << 32 | first, std::memory_order_release);
    }
    ++job_number_;
    native::announce_change(job_number_);
    work(0);
    while (unfinished_.load(std::memory_order_relaxed) != 0 && fetch_some(0, fetched_by_caller_)) continue;
    wait_until(unfinished_, spin_seconds_, [](uint32_t unfinished) { return unfinished == 0; });
    if (failed_) {
        failed_ = false;
        std::rethrow_exception(std::exchange(failure_, nullptr));
    }
}

void ThreadPool::serve(int thread) {
    native::prepare_to_compute(thread);
    if (!nodes_.empty()) keep_this_thread_on(nodes_[thread * nodes_.size() / size()]);
    Fetched fetched;
    for (uint32_t last = 0; !stopping_;) {
        while (job_number_.load(std::memory_order_relaxed) == last && fetch_some(thread, fetched)) continue;
        last = wait_until(job_number_, spin_seconds_, [last](uint32_t number) { return number != last; });
        if (!fast_cores_suffice_ || !cores_.efficiency_cpus.contains(current_cpu())) work(thread);
    }
}

// A late thread may claim a task of the next job. That is harmless, since it reads the job's function
// only while it holds a task, which keeps the job from ending.
void ThreadPool::work(int thread) {
    const int nodes = std::max(static_cast<int>(nodes_.size()), 1);
    const int node = thread * nodes / size();
    const auto first = static_cast<int>(divide_rounding_up(node * size(), nodes));
    const auto neighbours = static_cast<int>(divide_rounding_up((node + 1) * size(), nodes)) - first;
    for (int offset = 0; offset < size() && unfinished_.load(std::memory_order_relaxed) != 0; ++offset) {
        uint32_t done = 0;
        const int owner =
            offset < neighbours ? first + (thread - first + offset) % neighbours : (first + offset) % size();
        std::atomic<uint64_t>& share = shares_[owner].tasks;
        while (has_task(share.load(std::memory_order_relaxed))) {
            const uint64_t claim = share.fetch_add(1, std::memory_order_acquire);
            if (!has_task(claim)) break;
            ++done;
            try {
                if (!failed_) call_(context_, static_cast<uint32_t>(claim), thread);
            } catch (...) {
                const std::lock_guard lock(failure_mutex_);
                if (!failed_.exchange(true)) failure_ = std::current_exception();
            }
        }
        if (done > 0 && unfinished_.fetch_sub(done) == done) native::announce_change(unfinished_);
    }
}

}  // namespace taruca
