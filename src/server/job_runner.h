#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "os/workers.h"
#include "protocols/jobs.h"
#include "server/call.h"
#include "server/model_pool.h"

namespace taruca {

// Carries one job from the engine to its client. Once started, it keeps itself alive until that is done.
class JobRunner : public std::enable_shared_from_this<JobRunner> {
public:
    // `replies` does the wording, which spares the engine's thread and the HTTP thread. Jobs take short turns
    // on it. Throws if `memory` has no room for the job.
    JobRunner(std::shared_ptr<const Llm> model, ApiJob job, RequestMemory& memory, Call call,
              std::shared_ptr<HttpExchange> exchange, Workers& replies);

    // start() then takes long, since it first encodes images or audio.
    bool has_media() const { return job_.generation.needs_media(); }

    // For such a job, before start(): checks it, its files and the queue, while a fault can still have a
    // status of its own, and then begins any stream. Returns whether the job goes on.
    bool announce(const Service& service);

    void start(ModelPool::Lease lease);

private:
    void begin();
    bool is_generating() const { return awaits_media_ || stream_; }
    void open_stream(std::string content_type);
    void advance();
    void take_events();
    bool log_progress(const Update& update);
    void send_output();
    void fail(const ApiError& error);
    void abandon();
    void end_generation();
    std::string note() const;

    // A callback for any thread, which has `action` and then advance() run later with the lock, unless the
    // job is over.
    template <class... Arguments>
    std::function<void(Arguments...)> deferred(std::function<void(JobRunner&, Arguments...)> action);
    std::function<void()> next_turn();

    std::shared_ptr<const Llm> model_;  // which the job refers to
    ApiJob job_;
    uint64_t job_bytes_;
    size_t max_backlog_;
    RequestMemory::Claim claim_;
    Call call_;
    std::shared_ptr<HttpExchange> exchange_;
    Workers& replies_;

    std::mutex mutex_;
    std::shared_ptr<JobRunner> self_;  // until the job is over
    ModelPool::Lease lease_;
    std::optional<ReplyStream> stream_;  // until the reply is generated
    std::atomic<bool> awaits_media_ = false;
    bool has_head_ = false;   // the client has been sent a status
    bool congested_ = false;  // the client is behind
    bool lagging_ = false;    // the wording is
    bool reports_progress_;   // to the client
    Stopwatch since_progress_line_;
    std::optional<double> first_token_seconds_;
};

}  // namespace taruca
