#include <algorithm>

#include "base/utf8.h"
#include "text/chat/marker.h"
#include "text/chat/reply_grammar.h"

namespace taruca::chat {
namespace {

class ReasoningBudget : public Constraint {
public:
    ReasoningBudget(std::unique_ptr<Constraint> grammar, const ReplyShape& shape, int budget,
                    const Tokenizer& tokenizer)
        : grammar_(std::move(grammar)),
          tokenizer_(tokenizer),
          open_(shape.reasoning->open.substr(shape.reasoning->open.find_first_not_of(' '))),
          close_(shape.reasoning->close),
          stage_(shape.stage == Stage::reasoning ? Stage::reasoning : Stage::before_reasoning),
          left_(budget) {
        const ReasoningSyntax& syntax = *shape.reasoning;
        std::string ending = syntax.before_close + std::string(close_);
        // With nothing else to hold it, a model that has channels could open another for reasoning.
        if (!grammar_ && !syntax.answer_open.empty())
            ending += syntax.after_close + std::string(syntax.answer_open);
        ending_ = tokenizer.encode(ending, {.add_special = false});
    }

    std::span<const uint64_t> allowed() override {
        if (!is_forcing()) return grammar_ ? grammar_->allowed() : std::span<const uint64_t>();
        const Token token = ending_[forced_];
        mask_.assign(token / 64 + 1, 0);
        mask_.back() = uint64_t{1} << token % 64;
        return mask_;
    }

    void accept(Token token) override {
        if (grammar_) grammar_->accept(token);
        if (is_forcing()) {
            if (++forced_ == ending_.size()) stage_ = Stage::after_reasoning;
            return;
        }
        if (stage_ != Stage::before_reasoning && stage_ != Stage::reasoning) return;
        recent_ += tokenizer_.bytes(token);
        if (stage_ == Stage::reasoning) {
            --left_;
        } else {
            recent_.erase(0, recent_.find_first_not_of(" \n\t\r"));
            const Fit fit = match_literal(open_, recent_).fit;
            if (fit == Fit::undecided) return;
            stage_ = fit == Fit::yes ? Stage::reasoning : Stage::answer;
        }
        if (recent_.find(close_) != std::string::npos) stage_ = Stage::after_reasoning;
        recent_.erase(0, recent_.size() - std::min(recent_.size(), close_.size()));
    }

    std::span<const uint64_t> allowed_after(std::span<const Token> draft) override {
        return grammar_ ? grammar_->allowed_after(draft) : std::span<const uint64_t>();
    }

private:
    bool is_forcing() const { return stage_ == Stage::reasoning && left_ <= 0 && !is_inside_character(); }

    bool is_inside_character() const {
        for (size_t length = 1; length <= std::min<size_t>(recent_.size(), 3); ++length) {
            if (decode_utf8(recent_.substr(recent_.size() - length)).status == Utf8Status::incomplete)
                return true;
        }
        return false;
    }

    std::unique_ptr<Constraint> grammar_;
    const Tokenizer& tokenizer_;
    std::string_view open_;
    std::string_view close_;
    std::vector<Token> ending_;
    Stage stage_;
    int left_;
    size_t forced_ = 0;
    std::string recent_;  // enough of the reply's end to find a marker that spans tokens
    std::vector<uint64_t> mask_;
};

}  // namespace

std::unique_ptr<Constraint> limit_reasoning(std::unique_ptr<Constraint> grammar, const ReplyShape& shape,
                                            int budget, const Tokenizer& tokenizer) {
    if (!shape.reasoning || shape.stage == Stage::answer) return grammar;
    const bool may_reopen = !shape.reasoning->only_first && !shape.has_format;
    if (shape.stage == Stage::after_reasoning && !may_reopen) return grammar;
    return std::make_unique<ReasoningBudget>(std::move(grammar), shape, budget, tokenizer);
}

}  // namespace taruca::chat
