#include "llm/reply_stream.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace taruca {
namespace {

// Not all of them, or other clients would wait for its longest choices.
size_t places_for_a_job(const Service& service) {
    return service.max_running() - service.max_running() / 4;
}

}  // namespace

// It outlives the stream, since a cancelled request still sends its last update.
struct ReplyStream::Mailbox {
    void post(size_t choice, Update update) {
        std::unique_lock lock(mutex);
        updates.emplace_back(choice, std::move(update));
        if (updates.size() > 1) return;
        lock.unlock();
        arrived.notify_one();
        if (on_news) on_news();
    }

    std::function<void()> on_news;
    std::mutex mutex;
    std::condition_variable arrived;
    std::deque<std::pair<size_t, Update>> updates;  // each with its choice
};

ReplyStream::ReplyStream(Service& service, const GenerationJob& job, std::function<void()> on_news,
                         bool has_place)
    : service_(service),
      job_(job),
      mailbox_(std::make_shared<Mailbox>()),
      max_under_way_(std::min(job.max_under_way(), places_for_a_job(service))),
      has_place_(has_place) {
    mailbox_->on_news = std::move(on_news);
    start_choices();
    if (!failure_) return;
    cancel();
    throw Error(*failure_);
}

std::optional<ReplyEvent> ReplyStream::next(std::optional<std::chrono::steady_clock::duration> patience) {
    if (failure_) throw Error(*failure_);
    if (job_.reply->finished()) return std::nullopt;
    std::unique_lock lock(mailbox_->mutex);
    const auto has_update = [this] { return !mailbox_->updates.empty(); };
    if (!patience) mailbox_->arrived.wait(lock, has_update);
    if (patience && !mailbox_->arrived.wait_for(lock, *patience, has_update)) return std::nullopt;
    auto [choice, update] = std::move(mailbox_->updates.front());
    mailbox_->updates.pop_front();
    lock.unlock();

    ReplyEvent event = job_.reply->take(choice, std::move(update));
    if (const std::optional<Outcome>& outcome = event.update.outcome) {
        const std::scoped_lock own_lock(mutex_);
        std::erase(under_way_, event.update.id);
        if (outcome->finish == Finish::error) failure_.emplace(outcome->detail, outcome->error_kind);
        if (outcome->finish == Finish::cancelled && !cancelled_)
            failure_.emplace("the engine gave the reply up", ErrorKind::unavailable);
    }
    start_choices();
    if (!failure_) return event;
    cancel();
    throw Error(*failure_);
}

void ReplyStream::start_choices() {
    const std::span<const Choice> choices = job_.reply->choices();
    const std::scoped_lock lock(mutex_);
    for (; !failure_ && started_ < choices.size() && under_way_.size() < max_under_way_; ++started_) {
        // A prompt is scored once, and its other choices need that before their first token.
        const Choice& first = choices[started_ - started_ % job_.choices_per_prompt];
        const bool is_scored = !job_.options.score_prompt || !first.tokens.empty() || first.outcome;
        if (choices[started_].shares_prompt && !is_scored) return;

        const auto listener = [mailbox = mailbox_, choice = started_](Update update) {
            mailbox->post(choice, std::move(update));
        };
        if (cancelled_) {
            Update last{};
            last.outcome = {.finish = Finish::cancelled};
            listener(std::move(last));
            continue;
        }
        try {
            under_way_.push_back(
                service_.submit(job_.request_for(started_), listener, has_place_ || started_ > 0));
        } catch (const std::exception&) {
            failure_ = current_error();
            return;
        }
        if (held_) service_.hold(under_way_.back(), true);
    }
}

void ReplyStream::cancel() {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    for (const RequestId id : under_way_) service_.cancel(id);
}

void ReplyStream::hold(bool held) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(held_, held) == held) return;
    for (const RequestId id : under_way_) service_.hold(id, held);
}

size_t ReplyStream::backlog() const {
    const std::scoped_lock lock(mailbox_->mutex);
    return mailbox_->updates.size();
}

}  // namespace taruca
