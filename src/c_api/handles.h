#pragma once

#include <taruca/taruca.h>

#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "llm/loaded_llm.h"
#include "protocols/jobs.h"

// What the C header's opaque pointers point to.
// NOLINTBEGIN(readability-identifier-naming): that header names them

struct taruca_model {
    taruca_model(const std::string& name, taruca::LlmOptions options);

    std::shared_ptr<taruca::Llm> llm;
    std::shared_ptr<taruca::LoadedLlm> loaded;
};

struct taruca_stream {
public:
    virtual ~taruca_stream() = default;

    taruca_event next(int milliseconds);
    virtual void cancel() = 0;

protected:
    using Patience = std::optional<std::chrono::steady_clock::duration>;  // nothing for no limit

    struct Piece {
        taruca_event_kind kind;
        size_t choice;
        std::string text;
    };

private:
    // For one thread at a time, and never after the end.
    virtual std::optional<Piece> next_piece(Patience patience) = 0;

    std::mutex reader_mutex_;
    Piece latest_{TARUCA_EVENT_NONE};
};

// NOLINTEND(readability-identifier-naming)

namespace taruca {

class GenerationStream final : public taruca_stream {
public:
    GenerationStream(taruca_model model, ApiJob job);

    void cancel() override { stream_.cancel(); }

private:
    std::optional<Piece> next_piece(Patience patience) override;
    void take(const ReplyEvent& event);

    taruca_model model_;  // a copy, since the caller may free its own first
    ApiJob job_;
    ReplyStream stream_;
    std::deque<Piece> pieces_;
};

}  // namespace taruca
