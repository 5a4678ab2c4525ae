#include "text/chat/attachments.h"

#include <algorithm>
#include <charconv>

#include "text/chat/conversation.h"

namespace taruca::chat {
namespace {

// Nothing in them changes under trim, tojson or escape.
constexpr std::string_view mark_start = "QMedia";
constexpr char mark_end = 'Q';
// With "QMediaFirstQ" a template moves the first file, whose own mark it cannot tell from a message's text.
constexpr std::string_view moving_end = "FirstQ";

// The text between two runs of rows, with their markers.
struct Stretch {
    Prompt text;
    std::optional<MediaPlace> next;  // as yet with no start
    std::vector<size_t> offsets;     // in `text`
};

void drop_last_space(Stretch& stretch, size_t size) {
    if (stretch.text.empty() || stretch.text.back().origin != Origin::template_text ||
        !stretch.text.back().text.ends_with(' '))
        return;
    stretch.text.back().text.pop_back();
    for (size_t& offset : stretch.offsets) offset = std::min(offset, size - 1);
}

// Ends the last stretch before the slot's rows, and starts one after each run of them.
void add_slot(std::vector<Stretch>& stretches, const MediaSlot& slot, size_t number, Origin origin) {
    append_text(stretches.back().text, slot.before, origin);
    int first = 0;
    const auto end_run = [&](int end, std::string_view text) {
        stretches.back().next =
            MediaPlace{.slot = number, .start = 0, .first_row = first, .rows = end - first};
        append_text(stretches.emplace_back().text, text, origin);
        first = end;
    };
    for (const auto& [row, text] : slot.breaks) end_run(row, text);
    end_run(slot.rows, slot.after);
}

std::vector<Stretch> cut_at_marks(const Prompt& prompt, std::span<const MediaSlot> slots,
                                  std::span<const size_t> offsets = {}) {
    std::vector<Stretch> stretches(1);
    size_t done = 0;  // bytes of the prompt
    size_t size = 0;  // of the last stretch
    bool first_has_moved = false;
    const auto copy = [&](std::string_view text, Origin origin) {
        for (; !offsets.empty() && offsets.front() <= done + text.size(); offsets = offsets.subspan(1))
            stretches.back().offsets.push_back(size + std::max(offsets.front(), done) - done);
        append_text(stretches.back().text, text, origin);
        done += text.size();
        size += text.size();
    };
    for (const PromptSpan& span : prompt) {
        std::string_view text = span.text;
        for (size_t from = 0; span.origin.is_template;) {
            const size_t start = text.find(mark_start, from);
            if (start == std::string_view::npos) break;
            from = start + mark_start.size();
            size_t number = 0;
            const auto [end, error] = std::from_chars(text.data() + from, text.data() + text.size(), number);
            const size_t last = end - text.data();
            const bool moves = text.substr(from).starts_with(moving_end);
            if (!moves &&
                (error != std::errc() || !text.substr(last).starts_with(mark_end) || number >= slots.size()))
                continue;
            copy(text.substr(0, start), span.origin);
            if (number < slots.size() && (number > 0 || !first_has_moved)) {
                if (slots[number].drops_space) drop_last_space(stretches.back(), size);
                add_slot(stretches, slots[number], number, span.origin);
                size = slots[number].after.size();
            }
            first_has_moved |= moves;
            const size_t after = moves ? from + moving_end.size() : last + 1;
            done += after - start;
            text.remove_prefix(after);
            from = 0;
        }
        copy(text, span.origin);
    }
    return stretches;
}

// A control token, which no text runs into and no reply needs, so that penalties on it do no harm.
Token choose_filler(const MediaSlot& slot, const Tokenizer& tokenizer) {
    const std::vector<Token> own = tokenizer.encode(slot.filler, {.add_special = false});
    if (own.size() == 1 && tokenizer.is_control(own.front())) return own.front();
    for (Token token = 0; token < tokenizer.size(); ++token) {
        if (tokenizer.is_control(token) && !tokenizer.ends_generation(token)) return token;
    }
    if (!tokenizer.eos())
        fail("the model's vocabulary has no control token to stand for an image or a sound");
    return *tokenizer.eos();
}

}  // namespace

Prompt marked_content(const ChatMessage& message, int index, size_t& count) {
    const std::string_view text = message.content;
    Prompt content;
    size_t done = 0;
    for (const Attachment& attachment : message.attachments) {
        append_text(content, text.substr(done, attachment.offset - done), {false, index});
        append_text(content, fmt::format("{}{}{}", mark_start, count++, mark_end), {true, index});
        done = attachment.offset;
    }
    append_text(content, text.substr(done), {false, index});
    return content;
}

Prompt spell_slots(const Prompt& prompt, std::span<const MediaSlot> slots) {
    Prompt spelled;
    for (const Stretch& stretch : cut_at_marks(prompt, slots)) {
        append_prompt(spelled, stretch.text);
        if (!stretch.next) continue;
        const std::string& filler = slots[stretch.next->slot].filler;
        append_text(spelled, filler.empty() ? "<media>" : filler, Origin::template_text);
    }
    return spelled;
}

SlottedTokens encode_slots(const Prompt& prompt, std::span<const MediaSlot> slots, const Tokenizer& tokenizer,
                           std::span<const size_t> offsets) {
    SlottedTokens result;
    std::optional<Token> filler;
    for (Stretch& stretch : cut_at_marks(prompt, slots, offsets)) {
        // Tokenized behind the filler, a stretch gains nothing that belongs to the start of a text.
        const std::string lead(filler ? tokenizer.bytes(*filler) : "");
        stretch.text.insert(stretch.text.begin(), {lead, Origin::template_text});
        for (size_t& offset : stretch.offsets) offset += lead.size();
        const auto [tokens, counts] = tokenizer.encode_and_count(stretch.text, stretch.offsets);
        const auto found = std::ranges::find(tokens, filler);
        const auto skipped = found == tokens.end() ? 0 : found + 1 - tokens.begin();
        for (const int count : counts) result.counts.push_back(std::ssize(result.tokens) + count - skipped);
        result.tokens.insert(result.tokens.end(), tokens.begin() + skipped, tokens.end());
        if (!stretch.next) break;
        if (stretch.next->first_row == 0) filler = choose_filler(slots[stretch.next->slot], tokenizer);
        result.places.emplace_back(*stretch.next).start = static_cast<int>(result.tokens.size());
        result.tokens.insert(result.tokens.end(), stretch.next->rows, *filler);
    }
    return result;
}

}  // namespace taruca::chat
