#include "c_api/handles.h"

taruca_model::taruca_model(const std::string& name, taruca::LlmOptions options) {
    options.model.shared = true;
    llm = std::make_shared<taruca::Llm>(name, std::move(options));
    llm->warn_if_it_cannot_chat();
    loaded = std::make_shared<taruca::LoadedLlm>(*llm);
}

taruca_event taruca_stream::next(int milliseconds) {
    const std::scoped_lock lock(reader_mutex_);
    if (latest_.kind != TARUCA_EVENT_END) {
        std::optional<Piece> piece =
            next_piece(milliseconds < 0 ? Patience() : Patience(std::chrono::milliseconds(milliseconds)));
        if (!piece) return {TARUCA_EVENT_NONE, 0, "", 0};
        latest_ = std::move(*piece);
    }
    return {latest_.kind, static_cast<int32_t>(latest_.choice), latest_.text.c_str(), latest_.text.size()};
}

namespace taruca {

GenerationStream::GenerationStream(taruca_model model, ApiJob job)
    : model_(std::move(model)), job_(std::move(job)), stream_(model_.loaded->service(), job_.generation) {}

std::optional<taruca_stream::Piece> GenerationStream::next_piece(Patience patience) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    while (pieces_.empty()) {
        const auto event = patience ? stream_.next(start + *patience - Clock::now()) : stream_.next();
        if (!event) return std::nullopt;
        take(*event);
    }
    Piece piece = std::move(pieces_.front());
    pieces_.pop_front();
    return piece;
}

void GenerationStream::take(const ReplyEvent& event) {
    using Kind = ReplyDelta::Kind;
    job_.writer->take(event);
    for (const ReplyDelta& delta : event.deltas) {
        if (delta.kind == Kind::reasoning)
            pieces_.push_back({TARUCA_EVENT_REASONING, event.choice, delta.text});
        if (delta.kind == Kind::content) pieces_.push_back({TARUCA_EVENT_CONTENT, event.choice, delta.text});
    }
    if (job_.generation.reply->finished())
        pieces_.push_back({TARUCA_EVENT_END, 0, job_.writer->output().take()});
}

}  // namespace taruca
