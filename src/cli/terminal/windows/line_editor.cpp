// Windows has no libedit, and its console's own editor can neither be given a history nor hold several lines.

#include "cli/terminal/line_editor.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "base/utf8.h"
#include "os/windows/console.h"

namespace taruca {
namespace {

constexpr char32_t with_control(char letter) {
    return letter & 0x1F;
}

// The message on the screen. It breaks its own lines, short of the edge, so that it knows where the cursor
// is.
class MessageView {
public:
    explicit MessageView(const RawConsole& console) : console_(console) {}

    // As much as fits in the window, since what scrolls out of it cannot be drawn again.
    void draw(std::string_view text, size_t cursor) {
        const Layout layout = lay_out(text, cursor);
        const int height = std::clamp<int>(console_.size().rows - 1, 1, layout.rows.size());
        const int first = std::max(layout.cursor_row - height + 1, 0);
        replace(std::span(layout.rows).subspan(first, height));
        cursor_row_ = layout.cursor_row - first;
        console_.move_cursor(height - 1 - cursor_row_, layout.cursor_column);
    }

    // Draws all of it for the last time, and goes to a new line.
    void leave(std::string_view text) {
        replace(lay_out(text, text.size()).rows);
        console_.write("\r\n");
        height_ = cursor_row_ = 0;
    }

private:
    struct Layout {
        std::vector<std::string> rows{"> "};
        int cursor_row = 0;
        int cursor_column = 2;
    };

    Layout lay_out(std::string_view text, size_t cursor) const {
        const int columns = std::max(console_.size().columns - 1, 8);
        Layout layout;
        int column = layout.cursor_column;
        for (size_t place = 0; place < text.size();) {
            const Utf8Character character = decode_utf8(text.substr(place));
            const bool is_control = character.code < ' ' || (character.code >= 0x7F && character.code < 0xA0);
            const int width = is_control ? 1 : utf8proc_charwidth(static_cast<int32_t>(character.code));
            if (character.code == '\n' || column + width > columns) {
                layout.rows.emplace_back();
                column = 0;
            }
            if (character.code != '\n') {
                layout.rows.back() += is_control ? " " : text.substr(place, character.length);
                column += width;
            }
            place += character.length;
            if (place > cursor) continue;
            layout.cursor_row = static_cast<int>(layout.rows.size()) - 1;
            layout.cursor_column = column;
        }
        return layout;
    }

    void replace(std::span<const std::string> rows) {
        console_.move_cursor(cursor_row_, 0);
        console_.erase_rows(height_);
        std::string text;
        for (const std::string& row : rows) text += (&row == rows.data() ? "" : "\r\n") + row;
        console_.write(text);
        height_ = static_cast<int>(rows.size());
    }

    const RawConsole& console_;
    int height_ = 0;
    int cursor_row_ = 0;
};

// The writing of one message.
class MessageEditor {
public:
    MessageEditor(const LineEditor::Hooks& hooks, const std::vector<std::string>& history)
        : hooks_(hooks), history_(history), shown_(history.size()) {}

    std::optional<std::string> read() {
        using enum KeyPress::Kind;
        // A paste comes as keys. Nobody types this fast.
        for (bool pasting = false;;) {
            if (!console_.key_comes_within(pasting ? 50 : 0)) {
                pasting = false;
                view_.draw(text_, cursor_);
            }
            const std::optional<KeyPress> key = console_.read();
            const char32_t code = key && key->kind == character ? key->character : 0;
            const bool follows_return = std::exchange(after_return_, key && key->kind == enter);
            if (!key || (text_.empty() && (code == with_control('D') || code == with_control('Z'))))
                return std::nullopt;
            if (code == with_control('C')) {
                view_.leave(text_ + "^C");
                return "";
            }
            if (code == '\n' && follows_return) continue;
            const bool may_be_pasted = key->kind == enter || code == '\t';
            pasting = pasting || (may_be_pasted && console_.key_comes_within(5));
            if (pasting && may_be_pasted) {
                insert(key->kind == enter ? "\n" : "\t");
            } else if (key->kind != enter) {
                edit(*key);
            } else if (cursor_ == text_.size() && text_.ends_with('\\')) {
                text_.back() = '\n';
            } else if (key->shift_or_alt || hooks_.is_unfinished(text_)) {
                insert("\n");
            } else {
                view_.leave(text_);
                while (text_.ends_with('\n')) text_.pop_back();
                return text_;
            }
        }
    }

private:
    void edit(const KeyPress& key) {
        if (key.character != with_control('R')) sought_.reset();
        const auto before = [&] { return key.control ? start_of_word() : step(-1); };
        const auto after = [&] { return key.control ? end_of_word() : step(1); };
        using enum KeyPress::Kind;
        switch (key.kind) {
            case left:
                cursor_ = before();
                break;
            case right:
                cursor_ = after();
                break;
            case home:
                cursor_ = 0;
                break;
            case end:
                cursor_ = text_.size();
                break;
            case backspace:
                erase_to(before());
                break;
            case erase:
                erase_to(after());
                break;
            case up:
                show(shown_ - (shown_ > 0 ? 1 : 0));
                break;
            case down:
                show(std::min(shown_ + 1, history_.size()));
                break;
            default:
                type(key.character);
        }
    }

    void type(char32_t code) {
        switch (code) {
            case with_control('A'):
                cursor_ = 0;
                return;
            case with_control('E'):
                cursor_ = text_.size();
                return;
            case with_control('D'):
                return erase_to(step(1));
            case with_control('K'):
                return erase_to(text_.size());
            case with_control('U'):
                return erase_to(0);
            case with_control('W'):
                return erase_to(start_of_word());
            case with_control('R'):
                return search();
            case '\t':
                return complete();
            default:
                std::string bytes;
                if (code == '\n' || (code >= ' ' && code != 0x7F)) append_utf8(bytes, code);
                insert(bytes);
        }
    }

    void insert(std::string_view bytes) {
        text_.insert(cursor_, bytes);
        cursor_ += bytes.size();
    }

    void erase_to(size_t place) {
        const size_t start = std::min(place, cursor_);
        text_.erase(start, std::max(place, cursor_) - start);
        cursor_ = start;
    }

    // The place of the next character in that direction.
    size_t step(int direction) const {
        if (cursor_ == (direction < 0 ? 0 : text_.size())) return cursor_;
        size_t place = cursor_ + direction;
        while (place > 0 && (text_[place] & 0xC0) == 0x80) place += direction;
        return place;
    }

    size_t start_of_word() const {
        const std::string_view before = std::string_view(text_).substr(0, cursor_);
        return before.substr(0, before.find_last_not_of(" \n") + 1).find_last_of(" \n") + 1;
    }

    size_t end_of_word() const {
        return std::min(text_.find_first_of(" \n", text_.find_first_not_of(" \n", cursor_)), text_.size());
    }

    void show(size_t entry) {
        if (shown_ == history_.size()) unsent_ = text_;
        shown_ = entry;
        text_ = entry < history_.size() ? history_[entry] : unsent_;
        cursor_ = text_.size();
    }

    // Each time, an earlier message that holds what was typed.
    void search() {
        if (!sought_) sought_ = text_;
        for (size_t entry = shown_; entry-- > 0;) {
            if (contains(history_[entry], *sought_)) return show(entry);
        }
    }

    void complete() {
        const auto [insertion, listing] = hooks_.complete(std::string_view(text_).substr(0, cursor_));
        insert(insertion);
        if (listing.empty()) return;
        view_.leave(text_);
        console_.write(listing);
    }

    const LineEditor::Hooks& hooks_;
    const std::vector<std::string>& history_;
    RawConsole console_;
    MessageView view_{console_};
    std::string text_;
    size_t cursor_ = 0;  // in bytes
    bool after_return_ = false;
    size_t shown_;  // the entry of the history, or its size for the new message
    std::string unsent_;
    std::optional<std::string> sought_;
};

}  // namespace

struct LineEditor::State {
    Hooks hooks;
    std::vector<std::string> history;
};

LineEditor::LineEditor(Hooks hooks) : state_(std::make_unique<State>(State{std::move(hooks)})) {}

LineEditor::~LineEditor() = default;

void LineEditor::remember(const std::string& message) {
    std::vector<std::string>& history = state_->history;
    if (history.empty() || history.back() != message) history.push_back(message);
}

std::optional<std::string> LineEditor::read() {
    return MessageEditor(state_->hooks, state_->history).read();
}

}  // namespace taruca
