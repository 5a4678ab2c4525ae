#pragma once

#include <condition_variable>
#include <mutex>

namespace taruca::testing {

// In place of std::latch, which can miss its wake-up in libstdc++ 12 on a system without futexes, as Windows
// is. So can std::atomic's wait() and std::counting_semaphore.
class Latch {
public:
    explicit Latch(int count) : count_(count) {}

    void count_down() {
        const std::scoped_lock lock(mutex_);
        if (--count_ == 0) opened_.notify_all();
    }

    void wait() {
        std::unique_lock lock(mutex_);
        opened_.wait(lock, [this] { return count_ <= 0; });
    }

    void arrive_and_wait() {
        count_down();
        wait();
    }

private:
    std::mutex mutex_;
    std::condition_variable opened_;
    int count_;
};

}  // namespace taruca::testing
