#include "c_api/transcription.h"

#include <limits>

#include "media/audio.h"

namespace taruca {
namespace {

struct Cancelled {};

}  // namespace

TranscriptionOptions read_transcription_options(const Field& request) {
    TranscriptionOptions options;
    options.language = request["language"].text("");
    options.prompt = request["prompt"].text("");
    options.translate = request["translate"].flag();
    options.fall_back = request["fallback"].flag(true);
    options.timestamps = request["timestamps"].flag(true);
    options.carry_text = request["carry_context"].flag(true);
    if (const Field field = request["temperature"])
        options.temperature = static_cast<float>(field.number(0, 1));
    if (const Field field = request["seed"])
        options.seed = field.integer(0, std::numeric_limits<int64_t>::max());
    return options;
}

TranscriptionStream::TranscriptionStream(taruca_model model, std::string_view audio,
                                         TranscriptionOptions options)
    : model_(std::move(model)),
      speech_(model_.llm->checkpoint.settings, model_.llm->tokenizer, model_.llm->context),
      options_(std::move(options)) {
    validate(options_, speech_);
    samples_ = decode_audio(audio, "the recording");
    thread_ = std::jthread([this] { run(); });
}

void TranscriptionStream::run() {
    const auto run_request = [this](Request request) {
        if (cancelled_) throw Cancelled();
        Update last = model_.loaded->run_to_end(std::move(request), [this] { return !cancelled_; });
        if (cancelled_) throw Cancelled();
        return last;
    };
    Transcript transcript{"", options_.translate, static_cast<double>(samples_.size()) / sample_rate};
    const auto on_segment = [&](const Transcript& so_far) {
        transcript.language = so_far.language;
        transcript.segments.push_back(so_far.segments.back());
        post({TARUCA_EVENT_CONTENT, 0,
              so_far.segments.size() == 1 ? so_far.text() : so_far.segments.back().text});
    };
    try {
        try {
            transcript = transcribe(speech_, samples_, options_, run_request, on_segment);
        } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): it ends with the segments so far
        }
        post({TARUCA_EVENT_END, 0, format_transcript(transcript, TranscriptFormat::verbose_json)});
    } catch (const std::exception&) {
        const std::scoped_lock lock(mutex_);
        failure_ = std::current_exception();
        arrived_.notify_one();
    }
}

void TranscriptionStream::post(Piece piece) {
    const std::scoped_lock lock(mutex_);
    pieces_.push_back(std::move(piece));
    arrived_.notify_one();
}

std::optional<taruca_stream::Piece> TranscriptionStream::next_piece(Patience patience) {
    std::unique_lock lock(mutex_);
    const auto has_news = [this] { return !pieces_.empty() || failure_ != nullptr; };
    if (!patience) arrived_.wait(lock, has_news);
    if (patience && !arrived_.wait_for(lock, *patience, has_news)) return std::nullopt;
    if (pieces_.empty()) std::rethrow_exception(failure_);
    Piece piece = std::move(pieces_.front());
    pieces_.pop_front();
    return piece;
}

}  // namespace taruca
