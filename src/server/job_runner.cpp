#include "server/job_runner.h"

#include <utility>

#include "protocols/ollama_api.h"

namespace taruca {
namespace {

constexpr size_t max_unworded = 64;  // updates, for each choice that is under way

// In one turn, which should take milliseconds.
constexpr int events_for_a_turn = 16;
constexpr size_t bytes_for_a_turn = 128 << 10;

constexpr double seconds_between_progress_lines = 5;

}  // namespace

JobRunner::JobRunner(std::shared_ptr<const Llm> model, ApiJob job, RequestMemory& memory, Call call,
                     std::shared_ptr<HttpExchange> exchange, Workers& replies)
    : model_(std::move(model)),
      job_(std::move(job)),
      job_bytes_(job_.generation.bytes()),
      max_backlog_(max_unworded * job_.generation.max_under_way()),
      claim_(memory),
      call_(std::move(call)),
      exchange_(std::move(exchange)),
      replies_(replies),
      reports_progress_(std::exchange(job_.generation.options.report_progress, true)) {
    claim_.require(job_bytes_);
}

template <class... Arguments>
std::function<void(Arguments...)> JobRunner::deferred(std::function<void(JobRunner&, Arguments...)> action) {
    return
        [weak = weak_from_this(), &replies = replies_, action = std::move(action)](Arguments... arguments) {
            replies.post([=] {
                const std::shared_ptr<JobRunner> self = weak.lock();
                if (!self) return;
                const std::scoped_lock lock(self->mutex_);
                try {
                    if (self->self_) action(*self, arguments...);
                    if (self->self_) self->advance();
                } catch (const std::exception&) {
                    self->fail(current_api_error());
                }
            });
        };
}

std::function<void()> JobRunner::next_turn() {
    return deferred(std::function([](JobRunner& /*self*/) {}));
}

bool JobRunner::announce(const Service& service) {
    try {
        service.vet(job_.generation.request_for(0));
        job_.generation.check_media({[this] { return !exchange_->abandoned(); }});
    } catch (const std::exception&) {
        const std::scoped_lock lock(mutex_);
        fail(current_api_error());
        return false;
    }
    const std::scoped_lock lock(mutex_);
    awaits_media_ = true;
    begin();
    return true;
}

void JobRunner::start(ModelPool::Lease lease) {
    const bool is_announced = has_media();
    std::unique_lock lock(mutex_, std::defer_lock);  // the thread of replies must not wait for an encoder
    try {
        job_.generation.encode_media({[this] { return awaits_media_ && !exchange_->abandoned(); }});
        lock.lock();
        if (is_announced && !awaits_media_) return;  // it has been ended
        if (exchange_->abandoned()) return is_announced ? abandon() : call_.record(client_left, note());
        stream_.emplace(lease->service(), job_.generation, next_turn(), is_announced);
    } catch (const std::exception&) {
        if (!lock) lock.lock();
        if (!is_announced || awaits_media_) fail(current_api_error());
        return;
    }
    awaits_media_ = false;
    lease_ = std::move(lease);
    if (!is_announced) begin();
}

void JobRunner::begin() {
    self_ = shared_from_this();
    exchange_->when_abandoned(next_turn());
    if (!job_.writer->streams()) return;
    open_stream(std::string(call_.dialect() == Dialect::ollama ? ollama_stream_type : "text/event-stream"));
    job_.writer->begin();
    next_turn()();
}

void JobRunner::open_stream(std::string content_type) {
    const auto keep_alive = [](JobRunner& self) {
        if (self.is_generating()) self.job_.writer->keep_alive();
    };
    const auto hold = [](JobRunner& self, bool congested) { self.congested_ = congested; };
    const auto interrupt = [](JobRunner& self) {
        if (self.is_generating()) self.fail(shutdown_error());
    };
    // The header stops nginx from gathering the events.
    exchange_->start_stream(
        call_.dress({.content_type = std::move(content_type), .headers = {{"X-Accel-Buffering", "no"}}}),
        {deferred(std::function(keep_alive)), deferred(std::function(hold)),
         deferred(std::function(interrupt))});
    has_head_ = true;
}

// The engine holds the job while anything after it is behind, which bounds every queue on the way.
void JobRunner::advance() {
    if (exchange_->abandoned()) return abandon();
    if (!congested_ && job_.writer->output().empty()) take_events();
    if (stream_) {
        lagging_ = stream_->backlog() > (lagging_ ? 0 : max_backlog_);
        stream_->hold(congested_ || lagging_);
    }
    if (congested_) return;
    send_output();
    if (!job_.writer->output().empty() || (stream_ && stream_->backlog() > 0)) next_turn()();
}

void JobRunner::take_events() {
    const Reply& reply = *job_.generation.reply;
    for (int count = 0; count < events_for_a_turn && stream_ && stream_->backlog() > 0; ++count) {
        const ReplyEvent event = stream_->next().value();
        if (log_progress(event.update) && !reports_progress_) continue;
        if (event.update.token && !first_token_seconds_) first_token_seconds_ = call_.seconds();
        // Plain text is never refused once it is under way: it is small beside its own KV cache.
        const uint64_t bytes = job_bytes_ + reply.bytes();
        reply.keeps_logprobs && !event.logprobs.empty() ? claim_.require(bytes) : claim_.set(bytes);
        job_.writer->take(event);
        if (!reply.finished()) continue;
        call_.metrics().time_reply(first_token_seconds_.value_or(call_.seconds()), call_.seconds());
        call_.record(200, note());
        end_generation();
    }
}

// Returns whether the update is from the middle of a prompt.
bool JobRunner::log_progress(const Update& update) {
    const std::optional<PromptProgress>& progress = update.progress;
    if (!progress || progress->done == progress->total || update.token || update.outcome) return false;
    if (since_progress_line_.seconds() >= seconds_between_progress_lines) {
        call_.record_progress(fmt::format("{} | read {} of the prompt's {} tokens", job_.writer->model(),
                                          progress->done, progress->total));
        since_progress_line_ = {};
    }
    return true;
}

// A whole reply that is too long for one turn goes in chunks, as a stream does.
void JobRunner::send_output() {
    std::string text = job_.writer->output().take(bytes_for_a_turn);
    const bool is_last = !is_generating() && job_.writer->output().empty();
    if (is_last) self_.reset();
    if (is_last && !has_head_) return exchange_->respond(call_.dress({.body = std::move(text)}));
    if (!text.empty()) {
        if (!has_head_) open_stream(HttpResponse().content_type);
        exchange_->send(std::move(text));
    }
    if (is_last) exchange_->end_stream();
}

void JobRunner::fail(const ApiError& error) {
    const bool was_generating = is_generating();
    end_generation();
    const HttpResponse response = call_.conclude(error);
    if (has_head_ && was_generating) {
        job_.writer->fail(error);
        return next_turn()();
    }
    self_.reset();
    has_head_ ? exchange_->end_stream() : exchange_->respond(response);
}

void JobRunner::abandon() {
    if (is_generating()) call_.record(client_left, note());
    end_generation();
    self_.reset();
}

void JobRunner::end_generation() {
    awaits_media_ = false;
    stream_.reset();
    lease_.reset();
}

std::string JobRunner::note() const {
    const Usage usage = job_.writer->usage();
    const auto rate = [](int64_t tokens, double seconds) {
        return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f}/s", tokens / seconds) : "";
    };
    const int64_t computed = usage.reply_tokens > 0 ? usage.prompt_tokens - usage.cached_tokens : 0;
    std::string text =
        fmt::format("{} | prompt {} tokens ({} reused){} | reply {} tokens{}", job_.writer->model(),
                    usage.prompt_tokens, usage.cached_tokens, rate(computed, usage.prefill_seconds),
                    usage.reply_tokens, rate(usage.timed_tokens, usage.decode_seconds));
    if (usage.drafted_tokens > 0)
        text += fmt::format(" | {} of {} drafted", usage.accepted_tokens, usage.drafted_tokens);
    return text;
}

}  // namespace taruca
