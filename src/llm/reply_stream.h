#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/service.h"
#include "llm/generation_job.h"

namespace taruca {

// A job under way. Its reader pulls events, which fill the job's reply, so that the parsing is done on the
// reader's thread and not on the engine's. Dropping the stream cancels the job.
class ReplyStream {
public:
    // The job must outlive this, and its media must be encoded. A reader that must not wait gives `on_news`,
    // which the engine's thread calls when the backlog rises from 0, perhaps after the stream has gone.
    ReplyStream(Service& service, const GenerationJob& job, std::function<void()> on_news = {},
                bool has_place = false);
    ReplyStream(const ReplyStream&) = delete;
    ReplyStream& operator=(const ReplyStream&) = delete;
    ~ReplyStream() { cancel(); }

    // For one thread at a time. Nothing once the reply is finished, or if the patience runs out. Throws if a
    // choice has failed, and goes on doing so.
    std::optional<ReplyEvent> next(std::optional<std::chrono::steady_clock::duration> patience = {});

    // Any thread may call these.
    void cancel();
    void hold(bool held);
    size_t backlog() const;  // events that wait for the reader

private:
    struct Mailbox;

    void start_choices();

    Service& service_;
    const GenerationJob& job_;
    std::shared_ptr<Mailbox> mailbox_;
    std::optional<Error> failure_;
    size_t max_under_way_;
    bool has_place_;      // as in Service::submit()
    size_t started_ = 0;  // choices

    std::mutex mutex_;
    std::vector<RequestId> under_way_;
    bool held_ = false;
    bool cancelled_ = false;
};

}  // namespace taruca
