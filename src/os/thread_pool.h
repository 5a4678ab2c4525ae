#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "os/numa.h"

namespace taruca {

// Runs numbered tasks on a fixed set of threads, the caller among them.
//
// Each thread starts on its own run of consecutive tasks, so that it reads memory as one stream, and
// then helps the others. A job ends when its tasks are done, not when every thread has shown up, so a
// thread without a core delays a job only if it holds a task. Idle threads spin briefly and then sleep.
// A thread on an efficiency core sits out a job that has no more tasks than there are fast cores.
//
// With NUMA nodes, each has an equal run of the threads, and so starts on an equal run of the tasks. Its
// threads stay on it, and help one another first. The caller counts as the first node's, but is not held
// there.
class ThreadPool {
public:
    struct Job {
        int64_t tasks;
        double seconds;
    };

    // Memory that a thread will soon read, as four streams.
    struct Reading {
        const std::byte* start = nullptr;
        int64_t stride = 0;  // from one stream to the next
        int64_t bytes = 0;   // of each
    };

    explicit ThreadPool(int threads, HybridCores cores = hybrid_cores(), std::vector<NumaNode> nodes = {});
    ~ThreadPool();
    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;

    int size() const { return static_cast<int>(shares_.size()); }
    std::span<const NumaNode> nodes() const { return nodes_; }

    // From now on, adds each job of several tasks to `log`, unless that is null.
    void log_jobs(std::vector<Job>* log) { log_ = log; }

    // From now on, a thread that waits fetches its own of `by_thread` into its cache. That is null, or a list
    // that outlives the pool.
    void read_ahead(const Reading* by_thread) { upcoming_.store(by_thread, std::memory_order_release); }

    // Calls task(index, thread) for each index below `count`, with thread < size(), and rethrows the
    // first exception. One job at a time: a task may not start another.
    template <class Task>
    void for_each(int64_t count, const Task& task) {
        run(count, &task, [](const void* context, int64_t index, int thread) {
            (*static_cast<const Task*>(context))(index, thread);
        });
    }

private:
    using Call = void (*)(const void* context, int64_t index, int thread);

    // The end of a thread's run in the high half, and its next task in the low half.
    struct alignas(128) Share {
        std::atomic<uint64_t> tasks;
    };

    struct Fetched {
        const Reading* reading = nullptr;
        int64_t bytes = 0;
    };

    bool fetch_some(int thread, Fetched& fetched) const;
    void run(int64_t count, const void* context, Call call);
    void share_out(int64_t count, const void* context, Call call);
    void serve(int thread);
    void work(int thread);
    void stop();

    std::vector<Share> shares_;
    double spin_seconds_;
    HybridCores cores_;
    std::vector<NumaNode> nodes_;
    std::vector<Job>* log_ = nullptr;
    alignas(128) Fetched fetched_by_caller_;
    alignas(128) std::atomic<uint32_t> job_number_ = 0;
    std::atomic<const Reading*> upcoming_ = nullptr;
    std::atomic<bool> stopping_ = false;
    std::atomic<bool> fast_cores_suffice_ = false;
    std::atomic<bool> failed_ = false;
    const void* context_ = nullptr;
    Call call_ = nullptr;
    alignas(128) std::atomic<uint32_t> unfinished_ = 0;
    std::mutex failure_mutex_;
    std::exception_ptr failure_;
    std::vector<std::jthread> workers_;
};

}  // namespace taruca
