#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "c_api/handles.h"
#include "engine/speech/transcribe.h"

namespace taruca {

// A recording on its way through the engine, a window at a time, on a thread of its own.
class TranscriptionStream final : public taruca_stream {
public:
    TranscriptionStream(taruca_model model, std::string_view audio, TranscriptionOptions options);
    ~TranscriptionStream() override { cancelled_ = true; }

    void cancel() override { cancelled_ = true; }

private:
    std::optional<Piece> next_piece(Patience patience) override;
    void run();
    void post(Piece piece);

    taruca_model model_;
    SpeechModel speech_;
    TranscriptionOptions options_;
    std::vector<float> samples_;
    std::atomic<bool> cancelled_ = false;

    std::mutex mutex_;
    std::condition_variable arrived_;
    std::deque<Piece> pieces_;
    std::exception_ptr failure_;

    std::jthread thread_;
};

// Throws for a wrong value.
TranscriptionOptions read_transcription_options(const Field& request);

}  // namespace taruca
