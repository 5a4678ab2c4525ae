#include "engine/speech/transcribe.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "engine/speech/rules.h"
#include "media/audio.h"
#include "media/spectrogram.h"

namespace taruca {
namespace {

// From the Whisper paper's section on long recordings.
constexpr float temperature_step = 0.2F;
constexpr float hottest_to_carry = 0.5F;
constexpr double max_compression = 2.4;
constexpr double min_log_probability = -1;
constexpr double max_no_speech = 0.6;

constexpr int frame_milliseconds = 1000 * frame_step / sample_rate;
constexpr int frames_per_time = window_frames / window_rows;
constexpr int min_last_frames = 10;  // a shorter rest holds no word, and the model would make one up
constexpr int min_window_frames = window_frames / 4;
constexpr float quietest = 1e-6F;

double compression_ratio(const std::string& text) {
    uLongf size = compressBound(text.size());
    std::vector<Bytef> packed(size);
    compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
    return static_cast<double>(text.size()) / static_cast<double>(size);
}

double probability_of(Token token, std::span<const float> logits) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - logits[token]);
    return 1 / sum;
}

bool is_automatic(const std::string& language) {
    return language.empty() || language == "auto";
}

struct WindowReply {
    std::vector<Token> tokens;  // without the end token
    WindowReport report;
    bool ended;  // or else it met the limit on its length

    bool is_unlikely() const { return report.average_log_probability < min_log_probability; }
    bool is_silence() const { return is_unlikely() && report.no_speech_probability > max_no_speech; }
    bool is_good() const { return !is_unlikely() && report.compression_ratio <= max_compression; }
};

class Transcriber {
public:
    Transcriber(const SpeechModel& model, std::span<const float> samples, const TranscriptionOptions& options,
                const RequestRunner& run, const std::function<void(const Transcript&)>& on_segment)
        : model_(model),
          samples_(samples),
          options_(options),
          run_(run),
          on_segment_(on_segment),
          spectrogram_(samples, model.bins, window_frames),
          transcript_{"en", options.translate, static_cast<double>(samples.size()) / sample_rate} {
        if (!is_automatic(options.language)) set_language(model.language_token(options.language));
        const size_t first_word = options.prompt.find_first_not_of(" \n");
        if (first_word == std::string::npos) return;
        history_ = model.tokenizer.encode(" " + options.prompt.substr(first_word),
                                          {.add_special = false, .parse_special = false});
        if (std::ssize(history_) > max_history())
            log_warning("the prompt has {} tokens, and Whisper sees the last {}", history_.size(),
                        max_history());
    }

    Transcript run() {
        const int64_t frames = std::ssize(samples_) / frame_step;
        do {
            seek_ += is_empty_window() ? window_frames : transcribe_window(window_frames);
        } while (seek_ + min_last_frames < frames);
        return std::move(transcript_);
    }

private:
    int max_history() const { return model_.positions / 2 - 1; }
    bool is_time(Token token) const { return token > model_.no_timestamps; }
    int frames_at(Token time) const { return (time - model_.no_timestamps - 1) * frames_per_time; }

    void set_language(Token token) {
        language_ = token;
        transcript_.language = model_.language_code(token);
    }

    std::span<const float> next_samples(int frames) const {
        const std::span<const float> rest = samples_.subspan(seek_ * frame_step);
        return rest.first(std::min<size_t>(rest.size(), frames * frame_step));
    }

    // Whisper hears words in digital silence.
    bool is_empty_window() const {
        return std::ranges::all_of(next_samples(window_frames),
                                   [](float sample) { return std::abs(sample) < quietest; });
    }

    // Whether the limit on its length cut sound text, with no time to go on from.
    bool overflows(const WindowReply& reply) const {
        const auto is_later_time = [&](Token token) {
            return is_time(token) && token != reply.tokens.front();
        };
        return !reply.ended && reply.is_good() && std::ranges::none_of(reply.tokens, is_later_time);
    }

    // Of the next `frames`, with silence after them. Returns the frames that it has dealt with.
    int transcribe_window(int frames) {
        rows_ = std::make_shared<const std::vector<float>>(
            frames == window_frames ? spectrogram_.rows(seek_)
                                    : Spectrogram(next_samples(frames), model_.bins, window_frames).rows(0));
        std::vector<Token> prompt = opening();
        const std::vector<float> logits = logits_after(prompt);
        if (model_.multilingual) {
            if (!language_) detect_language(prompt.size() == 1 ? logits : logits_after({model_.start}));
            prompt.insert(prompt.end(),
                          {*language_, options_.translate ? model_.translate : model_.transcribe});
        }
        if (!options_.timestamps) prompt.push_back(model_.no_timestamps);

        const WindowReply reply = best_reply(prompt, probability_of(model_.no_speech, logits));
        if (reply.is_silence()) return frames;
        if (overflows(reply) && frames > min_window_frames) return transcribe_window(frames / 2);
        const int advance = std::min(add_segments(reply, frames), frames);
        if (!options_.carry_text || reply.report.temperature > hottest_to_carry) history_.clear();
        return advance;
    }

    std::vector<Token> opening() {
        history_.erase(history_.begin(),
                       history_.end() - std::min<int64_t>(std::ssize(history_), max_history()));
        std::vector<Token> prompt = history_;
        if (!prompt.empty()) prompt.insert(prompt.begin(), model_.previous);
        prompt.push_back(model_.start);
        return prompt;
    }

    void detect_language(std::span<const float> logits) {
        const auto best = std::max_element(&logits[model_.start + 1], &logits[model_.translate]);
        set_language(static_cast<Token>(best - logits.data()));
    }

    // All the requests of a window share its encoding, through the prompt cache.
    Request request_for(const std::vector<Token>& prompt) const {
        Request request{.prompt = std::vector<Token>(window_rows, model_.end), .source_length = window_rows};
        request.prompt.insert(request.prompt.end(), prompt.begin(), prompt.end());
        request.embeddings = {{.start = 0, .width = row_width(model_.bins), .values = rows_}};
        return request;
    }

    Update complete(Request request) const {
        Update last = run_(std::move(request));
        const Outcome& outcome = last.outcome.value();
        if (outcome.finish == Finish::cancelled)
            fail(ErrorKind::unavailable, "the transcription was cancelled");
        return last;
    }

    std::vector<float> logits_after(const std::vector<Token>& prompt) const {
        Request request = request_for(prompt);
        request.max_tokens = 0;
        request.give_logits = true;
        std::vector<float> logits = complete(std::move(request)).logits;
        if (std::ssize(logits) <= model_.no_timestamps)
            fail(ErrorKind::internal, "the model has {} tokens, but its tokenizer has more", logits.size());
        return logits;
    }

    WindowReply best_reply(const std::vector<Token>& prompt, double no_speech) const {
        for (int attempt = 0;; ++attempt) {
            const float temperature = options_.temperature + static_cast<float>(attempt) * temperature_step;
            WindowReply reply = sample_reply(prompt, temperature, options_.seed + attempt);
            reply.report.no_speech_probability = no_speech;
            const bool is_last = !options_.fall_back || temperature + temperature_step > 1.001F;
            if (is_last || reply.is_good() || reply.is_silence()) return reply;
        }
    }

    WindowReply sample_reply(const std::vector<Token>& prompt, float temperature, uint64_t seed) const {
        const auto attempt = std::make_shared<Attempt>();
        Request request = request_for(prompt);
        request.max_tokens = model_.positions - static_cast<int>(prompt.size());
        request.sampling = {.temperature = temperature, .top_k = 0, .top_p = 1, .min_p = 0, .seed = seed};
        request.make_constraint = [&] { return make_speech_rules(model_, options_.timestamps, attempt); };
        complete(std::move(request));

        std::vector<Token> tokens = std::move(attempt->tokens);
        const double average =
            attempt->log_probability / static_cast<double>(std::max<size_t>(tokens.size(), 1));
        const bool ended = std::erase(tokens, model_.end) > 0;
        return {tokens, {seek_, temperature, average, compression_ratio(text_of(tokens))}, ended};
    }

    std::string text_of(std::span<const Token> tokens) const {
        std::vector<Token> words;
        std::ranges::copy_if(tokens, std::back_inserter(words),
                             [&](Token token) { return token < model_.end; });
        return model_.tokenizer.decode(words);
    }

    // Two times in a row part two segments. What follows the last such pair is cut off by the window's end,
    // and is left to the next window, unless it has an end time of its own. Returns the frames to move on by.
    int add_segments(const WindowReply& reply, int frames) {
        std::span<const Token> rest = reply.tokens;
        const auto parts_segments = [&](Token first, Token second) {
            return is_time(first) && is_time(second);
        };
        int reached = 0;
        for (auto pair = std::ranges::adjacent_find(rest, parts_segments); pair != rest.end();
             pair = std::ranges::adjacent_find(rest, parts_segments)) {
            reached = frames_at(*pair);
            add_segment({rest.begin(), pair + 1}, reached, reply.report);
            rest = {pair + 1, rest.end()};
        }
        const bool is_closed = rest.size() > 1 && is_time(rest.back());
        if (reached > 0 && !is_closed) return reached;
        const int end = is_closed ? frames_at(rest.back()) : frames;
        add_segment(rest, end, reply.report);
        if (!reply.ended && !is_closed)
            log_warning("the window at {} s has more text than the model can write", seek_ / 100);
        return reply.ended || end == 0 ? frames : end;  // more may follow what the limit cut
    }

    void add_segment(std::span<const Token> tokens, int end_frame, const WindowReport& report) {
        history_.insert(history_.end(), tokens.begin(), tokens.end());
        std::string text = text_of(tokens);
        if (text.find_first_not_of(" \n") == std::string::npos) return;
        const auto time_of = [&](int frame) {
            return std::min<int64_t>((seek_ + frame) * frame_milliseconds,
                                     std::ssize(samples_) * 1000 / sample_rate);
        };
        transcript_.segments.push_back({time_of(is_time(tokens.front()) ? frames_at(tokens.front()) : 0),
                                        time_of(end_frame),
                                        std::move(text),
                                        {tokens.begin(), tokens.end()},
                                        report});
        on_segment_(transcript_);
    }

    const SpeechModel& model_;
    std::span<const float> samples_;
    const TranscriptionOptions& options_;
    const RequestRunner& run_;
    const std::function<void(const Transcript&)>& on_segment_;
    Spectrogram spectrogram_;
    Transcript transcript_;
    std::optional<Token> language_;
    std::vector<Token> history_;
    int64_t seek_ = 0;  // the window's first frame
    std::shared_ptr<const std::vector<float>> rows_;
};

}  // namespace

void validate(const TranscriptionOptions& options, const SpeechModel& model) {
    if (!is_automatic(options.language)) model.language_token(options.language);
    if (options.translate && !model.multilingual)
        fail("the model knows only English, so it cannot translate");
    if (std::isnan(options.temperature) || options.temperature < 0 || options.temperature > 1)
        fail("the temperature is {}, but must be from 0 to 1", options.temperature);
}

Transcript transcribe(const SpeechModel& model, std::span<const float> samples,
                      const TranscriptionOptions& options, const RequestRunner& run,
                      const std::function<void(const Transcript&)>& on_segment) {
    validate(options, model);
    return Transcriber(model, samples, options, run, on_segment).run();
}

}  // namespace taruca
