#include "server/workers.h"

#include <system_error>
#include <utility>

#include "base/error.h"

namespace taruca {
namespace {

constexpr size_t stack_bytes = 16 << 20;  // address space only; sanitizers make frames several times larger

}  // namespace

Workers::Workers(int threads) {
    const auto run = [](void* workers) -> void* {
        static_cast<Workers*>(workers)->work();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    int error = 0;
    while (error == 0 && std::ssize(threads_) < threads) {
        pthread_t thread{};
        error = pthread_create(&thread, &attributes, run, this);
        if (error == 0) threads_.push_back(thread);
    }
    pthread_attr_destroy(&attributes);
    if (error == 0) return;
    stop();
    fail("cannot start a thread: {}", std::generic_category().message(error));
}

void Workers::post(std::function<void()> task) {
    {
        const std::scoped_lock lock(mutex_);
        if (stopping_) return;
        tasks_.push_back(std::move(task));
    }
    wake_.notify_one();
}

void Workers::stop() {
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    wake_.notify_all();
    for (const pthread_t thread : std::exchange(threads_, {})) pthread_join(thread, nullptr);
}

void Workers::work() {
    while (true) {
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
        if (tasks_.empty()) return;
        const std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        task();
    }
}

}  // namespace taruca
