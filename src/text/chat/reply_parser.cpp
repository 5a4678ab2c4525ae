#include "text/chat/reply_parser.h"

#include <utility>

#include "base/utf8.h"
#include "text/chat/arguments.h"
#include "text/chat/marker.h"

namespace taruca::chat {
namespace {

using Kind = ReplyDelta::Kind;

// A call's text up to its arguments.
struct Head {
    Fit fit = Fit::no;
    size_t length = 0;
    const Signature* tool = nullptr;
};

// A decision waits while any marker that outranks it is undecided, so no cut in the text can change it.
class Parser : public ReplyParser {
public:
    explicit Parser(std::shared_ptr<const ReplyShape> shape)
        : shape_(std::move(shape)),
          calls_(*shape_->calls),
          has_content_(shape_->stage == Stage::answer),
          may_reason_(shape_->stage == Stage::before_reasoning),
          skips_line_ends_(shape_->stage == Stage::after_reasoning && !shape_->has_format) {
        if (shape_->stage != Stage::reasoning) return;
        if (!shape_->continued) open_reasoning();
        state_ = Section::reasoning;
    }

    std::vector<ReplyDelta> push(std::string_view text) override {
        unfinished_ += text;
        std::string_view rest = unfinished_;
        while (!rest.empty()) {
            const Utf8Character character = decode_utf8(rest);
            if (character.status == Utf8Status::incomplete) break;
            append_utf8(buffer_, character.code);
            rest.remove_prefix(character.length);
        }
        unfinished_.erase(0, unfinished_.size() - rest.size());
        run();
        return std::exchange(deltas_, {});
    }

    std::vector<ReplyDelta> finish(bool is_cut = false) override {
        is_ending_ = true;
        if (state_ == Section::arguments) run();
        // After a call, what is held back is markup that was cut short, and no text that the model meant.
        if (follows_call_ && state_ != Section::reasoning) buffer_.clear();
        buffer_ += repair_utf8(std::exchange(unfinished_, {}));
        is_last_ = true;
        run();
        if (state_ == Section::reasoning && !draft_.empty()) is_cut ? think(draft_) : settle_draft();
        if (state_ == Section::content && !follows_call_) emit(Kind::content, space_);
        return std::exchange(deltas_, {});
    }

private:
    enum class Section { content, reasoning, arguments, after_arguments, after_call };

    void run() {
        text_ = buffer_;
        while (!text_.empty() && step()) {
        }
        buffer_.erase(0, buffer_.size() - text_.size());
    }

    // These return false if they need more text.
    bool step() {
        if (state_ == Section::content) return read_content();
        if (state_ == Section::reasoning) return read_reasoning();
        if (state_ == Section::arguments) return read_arguments();
        return state_ == Section::after_arguments ? read_end_of_call() : read_after_call();
    }

    bool read_content() {
        const std::optional<ReasoningSyntax>& reasoning = shape_->reasoning;
        const bool has_markers = !(shape_->has_format && has_content_);
        if (has_markers && reasoning && (may_reason_ || !reasoning->only_first)) {
            if (const Match open = decided(match_literal(reasoning->open, text_)); open.fit != Fit::no) {
                if (!take(open)) return false;
                open_reasoning();
                return true;
            }
        }
        if (has_markers) {
            if (const Head head = match_first_head(); head.fit != Fit::no) return start_call(head);
        }
        if (has_markers && reasoning) {
            const Match ignored = decided(match_any(reasoning->ignored, text_));
            if (ignored.fit != Fit::no) return take(ignored);
        }
        // In a format, this is a marker only at the very end.
        if (!has_markers && reasoning && reasoning->answer_close.starts_with(text_)) {
            if (!is_last_) return false;
            if (text_ == reasoning->answer_close) return take({Fit::yes, text_.size()});
        }

        const char byte = take_byte();
        if (byte == '\n' && skips_line_ends_) return true;
        skips_line_ends_ = false;
        // White space waits, since it may belong to a marker.
        if (is_space(byte) && has_markers && (!has_content_ || !shape_->tools.empty())) {
            space_ += byte;
            return true;
        }
        if (follows_call_ && !has_content_) space_.clear();
        emit(Kind::content, std::exchange(space_, {}) + byte);
        has_content_ = true;
        may_reason_ = follows_call_ = false;
        return true;
    }

    void open_reasoning() {
        state_ = Section::reasoning;
        may_reason_ = false;
        if (has_content_) emit(Kind::content, space_);
        space_.clear();
        skips_line_ends_ = true;
        if (!shape_->separate_reasoning)
            emit(Kind::content, std::string(shape_->reasoning->open) + shape_->reasoning->after_open);
    }

    bool read_reasoning() {
        const ReasoningSyntax& reasoning = *shape_->reasoning;
        if (const Match close = decided(match_literal(reasoning.close, text_)); close.fit != Fit::no) {
            if (!take(close)) return false;
            think(std::exchange(draft_, {}));
            if (!shape_->separate_reasoning)
                emit(Kind::content, space_ + std::string(reasoning.close) + reasoning.after_close);
            space_.clear();
            skips_line_ends_ = true;
            state_ = Section::content;
            return true;
        }
        const Fit call = draft_.empty() ? match_first_head().fit : Fit::yes;
        if (call == Fit::undecided) return false;
        if (call == Fit::yes) {
            draft_ += take_byte();
        } else {
            think(text_.substr(0, 1));
            take_byte();
        }
        return true;
    }

    // The line ends at either end of the reasoning belong to its markers.
    void think(std::string_view text) {
        for (const char byte : text) {
            if (byte != '\n') {
                emit(shape_->separate_reasoning ? Kind::reasoning : Kind::content,
                     std::exchange(space_, {}) + byte);
                skips_line_ends_ = false;
            } else if (!skips_line_ends_) {
                space_ += byte;
            }
        }
    }

    // The model ended its reply in its reasoning, so the calls in that were meant.
    void settle_draft() {
        auto shape = std::make_shared<ReplyShape>(ReplyShape{.calls = &calls_, .tools = shape_->tools});
        Parser parser(std::move(shape));
        std::vector<ReplyDelta> deltas = parser.push(draft_);
        for (ReplyDelta& delta : parser.finish()) deltas.push_back(std::move(delta));
        ChatMessage drafted;
        append_deltas(drafted, deltas);
        bool is_whole = parser.state_ != Section::arguments;
        for (const ToolCall& call : drafted.calls) is_whole &= call.free_text || is_json(call.arguments);
        if (!is_whole) return think(draft_);

        think(drafted.content);
        for (const ToolCall& call : drafted.calls) {
            ++call_;
            is_free_text_ = call.free_text;
            emit(Kind::call, call.name);
            emit(Kind::arguments, call.arguments);
        }
    }

    Head match_first_head() const {
        if (shape_->tools.empty()) return {};
        for (const Opener& opener : calls_.openers) {
            const Match trigger = decided(match_literal(opener.trigger, text_));
            if (trigger.fit == Fit::undecided) return {Fit::undecided};
            if (trigger.fit == Fit::no) continue;
            if (const Head head = match_head(trigger.length, opener.rest); head.fit != Fit::no) return head;
        }
        return {};
    }

    // One name may start another, so a head counts only once the arguments are seen to begin.
    Head match_head(size_t offset, std::string_view before_name) const {
        const Match before = decided(match_pattern(before_name, text_.substr(offset)));
        if (before.fit != Fit::yes) return {before.fit};
        for (const Signature& tool : shape_->tools) {
            size_t length = offset + before.length;
            const auto passes = [&](Match match) {
                length += match.length;
                return match.fit;
            };
            Fit fit = passes(match_literal(tool.name, text_.substr(length)));
            if (fit == Fit::yes && !calls_.between_names.empty()) {
                fit = passes(match_pattern(calls_.between_names, text_.substr(length)));
                if (fit == Fit::yes) fit = passes(match_literal(tool.name, text_.substr(length)));
            }
            if (fit == Fit::yes) fit = passes(match_any(calls_.after_name, text_.substr(length)));
            if (fit == Fit::yes) fit = match_start_of_arguments(text_.substr(length));
            if (decided({fit}).fit != Fit::no) return {fit, length, &tool};
        }
        return {};
    }

    Fit match_start_of_arguments(std::string_view text) const {
        if (calls_.notation != Notation::tagged)
            return match_literal(calls_.notation == Notation::python ? "(" : "{", text).fit;
        const Fit key = match_pattern(calls_.tags.before_key, text).fit;
        if (key != Fit::no) return key;
        // The last alternative is the shortest.
        return match_pattern(calls_.after_arguments.back(), text).fit;
    }

    bool start_call(const Head& head) {
        if (!take({head.fit, head.length})) return false;
        // A template with no white space of its own before a call needs the model's, to replay the turn.
        if (has_content_ && !follows_call_ && calls_.lead.empty()) emit(Kind::content, space_);
        space_.clear();
        ++call_;
        is_free_text_ = head.tool->free_text;
        emit(Kind::call, head.tool->name);
        arguments_ = make_argument_reader(calls_, *head.tool);
        state_ = Section::arguments;
        follows_call_ = true;
        may_reason_ = false;
        return true;
    }

    bool read_arguments() {
        std::string output;
        const bool is_over = arguments_->read(text_, output, is_ending_);
        emit(Kind::arguments, output);
        if (is_over) state_ = Section::after_arguments;
        return is_over;
    }

    // Closing markers may be missing, or cut short by the reply's end.
    bool read_end_of_call() {
        if (!take(match_any(calls_.after_arguments, text_))) return false;
        state_ = Section::after_call;
        return true;
    }

    bool read_after_call() {
        if (!calls_.separator.empty()) {
            if (const Head head = match_head(0, calls_.separator); head.fit != Fit::no)
                return start_call(head);
        }
        if (!take(match_pattern(calls_.closer, text_))) return false;
        state_ = Section::content;
        return true;
    }

    Match decided(Match match) const { return is_last_ && match.fit == Fit::undecided ? Match() : match; }

    bool take(Match match) {
        if (match.fit == Fit::yes) text_.remove_prefix(match.length);
        return match.fit != Fit::undecided;
    }

    char take_byte() {
        const char byte = text_.front();
        text_.remove_prefix(1);
        return byte;
    }

    void emit(Kind kind, const std::string& text) {
        if (text.empty()) return;
        if (kind != Kind::call && !deltas_.empty() && deltas_.back().kind == kind) {
            deltas_.back().text += text;
        } else if (kind == Kind::call || kind == Kind::arguments) {
            deltas_.push_back({kind, text, call_, is_free_text_});
        } else {
            deltas_.push_back({kind, text});
        }
    }

    std::shared_ptr<const ReplyShape> shape_;
    const CallSyntax& calls_;

    std::string unfinished_;  // part of a character
    std::string buffer_;      // whole characters that have not been read
    std::string_view text_;   // what run() has left of them
    bool is_ending_ = false;  // no more text will come
    bool is_last_ = false;    // and markers that are cut short no longer wait
    std::vector<ReplyDelta> deltas_;

    Section state_ = Section::content;
    std::string space_;  // read, but not yet known to be text
    std::string draft_;  // the reasoning from its first call on, until it is seen to close
    bool has_content_;
    bool may_reason_;
    bool skips_line_ends_;
    bool follows_call_ = false;

    int call_ = -1;
    bool is_free_text_ = false;
    std::unique_ptr<ArgumentReader> arguments_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_reply_parser(std::shared_ptr<const ReplyShape> shape) {
    return std::make_unique<Parser>(std::move(shape));
}

}  // namespace taruca::chat
