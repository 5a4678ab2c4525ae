#include "cli/terminal/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "os/system.h"

namespace taruca {
namespace {

constexpr int history_length = 1000;

// Between these two, a terminal marks the start and end of what is pasted.
constexpr const char* mark_pastes = "\033[?2004h";
constexpr const char* stop_marking_pastes = "\033[?2004l";
constexpr const char* paste_start = "\033[200~";
constexpr std::wstring_view paste_end = L"\033[201~";

// A key function cannot call libedit's own, so it presses this made-up key, which is bound to ed-newline.
constexpr const char* submit_key = "\033[999~";

constexpr char control_c = '\003';

bool is_line_end(wchar_t character) {
    return character == L'\r' || character == L'\n';
}

const LineEditor::Hooks& hooks_of(EditLine* editor) {
    void* hooks = nullptr;
    el_get(editor, EL_CLIENTDATA, &hooks);
    return *static_cast<const LineEditor::Hooks*>(hooks);
}

std::string text_between(const wchar_t* start, const wchar_t* end) {
    std::string text;
    for (const wchar_t character : std::wstring_view(start, end)) append_utf8(text, character);
    return text;
}

// Each of \r, \n and the two together is one line end.
unsigned char insert_pasted(EditLine* editor, std::wstring_view pasted) {
    std::wstring text;
    for (size_t index = 0; index < pasted.size(); ++index) {
        const wchar_t character = pasted[index];
        if (character != 0 && character != control_c) text += is_line_end(character) ? L'\n' : character;
        const wchar_t next = index + 1 < pasted.size() ? pasted[index + 1] : 0;
        if (is_line_end(character) && is_line_end(next) && next != character) ++index;
    }
    el_winsertstr(editor, text.c_str());
    return CC_REFRESH;
}

unsigned char on_paste(EditLine* editor, wint_t /*key*/) {
    std::wstring pasted;
    for (wchar_t character = 0; el_wgetc(editor, &character) == 1;) {
        pasted += character;
        if (!pasted.ends_with(paste_end)) continue;
        pasted.resize(pasted.size() - paste_end.size());
        break;
    }
    return insert_pasted(editor, pasted);
}

unsigned char on_new_line(EditLine* editor, wint_t /*key*/) {
    return insert_pasted(editor, L"\n");
}

unsigned char on_enter(EditLine* editor, wint_t key) {
    // Nobody types this fast: it is a paste, from a terminal that does not mark them.
    if (input_is_waiting()) {
        std::wstring pasted(1, static_cast<wchar_t>(key));
        for (wchar_t character = 0; input_is_waiting() && el_wgetc(editor, &character) == 1;)
            pasted += character;
        return insert_pasted(editor, pasted);
    }
    const LineInfoW* line = el_wline(editor);
    if (line->cursor == line->lastchar && line->cursor > line->buffer && line->cursor[-1] == L'\\') {
        el_deletestr(editor, 1);
        return on_new_line(editor, key);
    }
    if (hooks_of(editor).is_unfinished(text_between(line->buffer, line->lastchar)))
        return on_new_line(editor, key);
    el_push(editor, submit_key);
    return CC_NORM;
}

unsigned char on_tab(EditLine* editor, wint_t /*key*/) {
    const LineInfoW* line = el_wline(editor);
    const auto [insertion, listing] = hooks_of(editor).complete(text_between(line->buffer, line->cursor));
    el_insertstr(editor, insertion.c_str());
    if (listing.empty()) return CC_REFRESH;
    fmt::print(stderr, "\n{}", listing);
    return CC_REDISPLAY;
}

// Submits the line with a ^C at its end, for read() to drop.
unsigned char on_interrupt(EditLine* editor, wint_t /*key*/) {
    const LineInfoW* line = el_wline(editor);
    el_cursor(editor, static_cast<int>(line->lastchar - line->cursor));
    el_winsertstr(editor, std::wstring(1, control_c).c_str());
    el_push(editor, submit_key);
    return CC_REFRESH;
}

const char* prompt(EditLine* /*editor*/) {
    return "> ";
}

}  // namespace

struct LineEditor::State {
    Hooks hooks;
    std::unique_ptr<History, void (*)(History*)> messages{history_init(), history_end};
    std::unique_ptr<EditLine, void (*)(EditLine*)> editor{nullptr, el_end};
};

LineEditor::LineEditor(Hooks hooks) : state_(std::make_unique<State>()) {
    state_->hooks = std::move(hooks);
    std::setlocale(LC_CTYPE, "C.UTF-8");  // in another encoding, libedit drops what is not ASCII
    state_->editor.reset(el_init("taruca", stdin, stderr, stderr));
    if (!state_->editor || !state_->messages)
        fail("cannot set up line editing; give the prompt with -p or -f");
    HistEvent event;
    history(state_->messages.get(), &event, H_SETSIZE, history_length);
    history(state_->messages.get(), &event, H_SETUNIQUE, 1);

    EditLine* editor = state_->editor.get();
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_CLIENTDATA, &state_->hooks);
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_HIST, history, state_->messages.get());
    el_set(editor, EL_SIGNAL, 1);                      // follow resizes, and restore the terminal if stopped
    el_set(editor, EL_SETTY, "-d", "-intr", nullptr);  // while editing, Ctrl-C is a key
    el_wset(editor, EL_ADDFN, L"paste", L"Insert a paste", on_paste);
    el_wset(editor, EL_ADDFN, L"new-line", L"Start a new line", on_new_line);
    el_wset(editor, EL_ADDFN, L"enter", L"Send the message", on_enter);
    el_wset(editor, EL_ADDFN, L"complete", L"Complete a word", on_tab);
    el_wset(editor, EL_ADDFN, L"interrupt", L"Drop the message", on_interrupt);
    const std::pair<const char*, const char*> bindings[] = {{paste_start, "paste"},
                                                            {submit_key, "ed-newline"},
                                                            {"^M", "enter"},
                                                            {"^J", "enter"},
                                                            {"\033^M", "new-line"},
                                                            {"\033^J", "new-line"},
                                                            {"^C", "interrupt"},
                                                            {"^I", "complete"},
                                                            {"^R", "em-inc-search-prev"},
                                                            {"^W", "ed-delete-prev-word"},
                                                            {"\033[1;5C", "em-next-word"},
                                                            {"\033[1;5D", "ed-prev-word"},
                                                            {"\033[1~", "ed-move-to-beg"},
                                                            {"\033[4~", "ed-move-to-end"},
                                                            {"\033[3~", "ed-delete-next-char"}};
    for (const auto& [key, function] : bindings) el_set(editor, EL_BIND, key, function, nullptr);
}

LineEditor::~LineEditor() = default;

void LineEditor::remember(const std::string& message) {
    HistEvent event;
    history(state_->messages.get(), &event, H_ENTER, message.c_str());
}

std::optional<std::string> LineEditor::read() {
    const bool marks = understands_escapes(stderr);
    if (marks) std::fputs(mark_pastes, stderr);
    int length = 0;
    const char* line = el_gets(state_->editor.get(), &length);
    if (marks) std::fputs(stop_marking_pastes, stderr);
    if (line == nullptr) return std::nullopt;

    std::string message = line;
    while (message.ends_with('\n')) message.pop_back();
    if (message.ends_with(control_c)) message.clear();
    return message;
}

}  // namespace taruca
