#include "server/transcription.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <future>

#include "base/utf8.h"
#include "engine/speech/transcribe.h"
#include "media/audio.h"
#include "server/cache_salt.h"
#include "server/http/multipart.h"
#include "server/routes.h"

namespace taruca {
namespace {

constexpr size_t max_field_bytes = 1 << 16;

struct ClientLeft {};

class Form {
public:
    explicit Form(const HttpRequest& request)
        : parts_(parse_form(request.header("content-type").value_or(""), request.body)) {}

    const FormPart& file() const {
        const auto part = std::ranges::find(parts_, "file", &FormPart::name);
        if (part == parts_.end()) refuse_field("file", "the form lacks it; it must hold the recording");
        return *part;
    }

    std::string text(const std::string& name, std::string_view fallback = "") const {
        const auto part = std::ranges::find(parts_, name, &FormPart::name);
        if (part == parts_.end() || part->content.empty()) return std::string(fallback);
        if (part->content.size() > max_field_bytes)
            refuse_field(name, fmt::format("it is longer than {} bytes", max_field_bytes));
        return repair_utf8(part->content);
    }

    bool holds(std::string_view name, std::string_view value) const {
        return std::ranges::any_of(parts_, [&](const FormPart& part) {
            return part.name.starts_with(name) && part.content == value;
        });
    }

private:
    std::vector<FormPart> parts_;
};

struct Wish {
    TranscriptionOptions options;
    TranscriptFormat format;
    bool stream;
};

Wish read_wish(const Form& form, bool translate) {
    const std::string format_name = form.text("response_format", "json");
    const std::optional<TranscriptFormat> format = find_transcript_format(format_name);
    if (!format) {
        refuse_field("response_format", fmt::format("it is {}, but must be one of {}", quote(format_name),
                                                    transcript_format_names));
    }
    if (form.holds("timestamp_granularities", "word"))
        refuse_field("timestamp_granularities", "there are times only for each 'segment', not for each word");
    Wish wish{.format = *format};
    wish.options.language = form.text("language");
    wish.options.translate = translate;
    wish.options.prompt = form.text("prompt");
    wish.stream = lower_case(form.text("stream")) == "true";
    const std::string number = form.text("temperature", "0");
    const char* end = number.data() + number.size();
    const auto [reached, error] = std::from_chars(number.data(), end, wish.options.temperature);
    if (error != std::errc() || reached != end)
        refuse_field("temperature", fmt::format("it is {}, but must be a number from 0 to 1", quote(number)));
    return wish;
}

// Clients send the name of OpenAI's own model, or none.
std::shared_ptr<const Llm> choose_model(ModelPool& models, const std::string& name) {
    if (!name.empty() && name != "whisper-1") return models.find(name);
    for (const ModelStatus& status : models.statuses()) {
        if (status.model && status.model->transcribes()) return status.model;
    }
    return models.find("");
}

ModelPool::Lease wait_for_model(ModelPool& models, const std::shared_ptr<const Llm>& model,
                                const std::shared_ptr<HttpExchange>& exchange, bool takes_newer) {
    const auto promise = std::make_shared<std::promise<ModelPool::Lease>>();
    const auto gives_up = [=] {
        const bool gone = exchange->abandoned();
        if (gone) promise->set_value(nullptr);
        return gone;
    };
    std::future<ModelPool::Lease> lease = promise->get_future();
    models.borrow(model, {gives_up, [=](ModelPool::Lease lent) { promise->set_value(std::move(lent)); },
                          [=](const Error& error) { promise->set_exception(std::make_exception_ptr(error)); },
                          takes_newer});
    return lease.get();
}

Update run_for_client(LoadedLlm* model, const std::shared_ptr<HttpExchange>& exchange,
                      const std::string& cache_salt, Request request) {
    request.cache_salt = cache_salt;
    if (exchange->abandoned()) throw ClientLeft();
    Update last = model->run_to_end(std::move(request), [exchange] { return !exchange->abandoned(); });
    if (exchange->abandoned()) throw ClientLeft();
    return last;
}

const char* content_type_of(TranscriptFormat format) {
    using enum TranscriptFormat;
    if (format == json || format == verbose_json) return "application/json; charset=utf-8";
    return format == vtt ? "text/vtt; charset=utf-8" : "text/plain; charset=utf-8";
}

std::string event_of(const OrderedJson& data) {
    return fmt::format("data: {}\n\n", json_text(data));
}

class Answer {
public:
    Answer(const Call& call, std::shared_ptr<HttpExchange> exchange)
        : call_(call), exchange_(std::move(exchange)) {}

    void give(const HttpRequest& request, const std::string& client, ModelPool& models) {
        const Form form(request);
        const Wish wish = read_wish(form, short_path(request) == "/audio/translations");
        const std::string salt = salt_for(client, form.text("cache_salt"));
        std::shared_ptr<const Llm> model = choose_model(models, form.text("model"));
        if (models.is_outdated(*model)) {
            wait_for_model(models, model, exchange_, true);
            model = models.find(model->id());
        }
        const SpeechModel speech(model->checkpoint.settings, model->tokenizer, model->context);
        validate(wish.options, speech);
        const FormPart& file = form.file();
        const std::vector<float> samples =
            decode_audio(file.content, file.file_name.empty() ? "the file" : quote(file.file_name));

        const ModelPool::Lease lease = wait_for_model(models, model, exchange_, false);
        if (wish.stream) open_stream();
        const Transcript transcript = transcribe(
            speech, samples, wish.options, std::bind_front(run_for_client, lease.get(), exchange_, salt),
            std::bind_front(&Answer::send_segment, this));
        const std::string note = fmt::format("{} | {:.1f} s of audio", model->id(), transcript.seconds);
        if (!streaming_) {
            std::string body = format_transcript(transcript, wish.format);
            return exchange_->respond(call_.conclude(
                {.content_type = content_type_of(wish.format), .body = std::move(body)}, note));
        }
        call_.record(200, note);
        send({{"type", "transcript.text.done"}, {"text", transcript.text()}});
        exchange_->end_stream();
    }

    void refuse(const ApiError& error) const {
        const HttpResponse response = call_.conclude(error);
        if (!streaming_) return exchange_->respond(response);
        send(error_body(error, Dialect::openai));
        exchange_->end_stream();
    }

private:
    // A whole transcript is small, so a slow reader is never waited for.
    void open_stream() {
        const auto keep_alive = [weak = std::weak_ptr(exchange_)] {
            if (const auto exchange = weak.lock()) exchange->send(":\n\n");
        };
        const auto interrupt = [weak = std::weak_ptr(exchange_)] {
            const auto exchange = weak.lock();
            if (!exchange) return;
            exchange->send(event_of(error_body(shutdown_error(), Dialect::openai)));
            exchange->end_stream();
        };
        exchange_->start_stream(
            call_.dress({.content_type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}}),
            {keep_alive, [](bool /*congested*/) {}, interrupt});
        streaming_ = true;
    }

    void send(const OrderedJson& data) const { exchange_->send(event_of(data)); }

    void send_segment(const Transcript& so_far) const {
        if (!streaming_) return;
        send({{"type", "transcript.text.delta"},
              {"delta", so_far.segments.size() == 1 ? so_far.text() : so_far.segments.back().text}});
    }

    const Call& call_;
    std::shared_ptr<HttpExchange> exchange_;
    bool streaming_ = false;
};

}  // namespace

void answer_transcription(const HttpRequest& request, const std::string& client, const Call& call,
                          const std::shared_ptr<HttpExchange>& exchange, ModelPool& models) {
    Answer answer(call, exchange);
    try {
        answer.give(request, client, models);
    } catch (const ClientLeft&) {
        call.record(client_left, "");
    } catch (const std::exception&) {
        answer.refuse(current_api_error());
    }
}

}  // namespace taruca
