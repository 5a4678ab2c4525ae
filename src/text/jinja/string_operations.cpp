#include "text/jinja/string_operations.h"

#include <cstring>

#include "base/error.h"
#include "base/utf8.h"
#include "os/text_search.h"
#include "text/jinja/unicode.h"

namespace taruca::jinja {
namespace {

char32_t code_at(std::string_view text, size_t offset) {
    return decode_utf8(text.substr(offset)).code;
}

std::string reversed(std::string_view text) {
    return {text.rbegin(), text.rend()};
}

List split_at_spaces(Heap& heap, Text text, int64_t limit) {
    heap.spend(text.size / 2);
    ListBuilder words(heap);
    std::string_view rest = without_leading_space(text.view());
    for (int64_t count = 0; !rest.empty(); ++count) {
        size_t end = count == limit ? rest.size() : 0;
        while (end < rest.size() && !is_space(code_at(rest, end))) end = next_character(rest, end);
        const size_t start = text.size - rest.size();
        words.append(text.slice(start, start + end));
        rest = without_leading_space(rest.substr(end));
    }
    return words.list();
}

Case case_after(char32_t previous, bool first, Casing casing) {
    switch (casing) {
        case Casing::lower:
            return Case::lower;
        case Casing::upper:
            return Case::upper;
        case Casing::capitalize:
            return first ? Case::title : Case::lower;
        case Casing::title:
            return is_cased(previous) ? Case::lower : Case::title;
        case Casing::title_filter:
            break;
    }
    const bool opens = std::u32string_view(U"-({[<").find(previous) != not_found;
    return opens || is_space(previous) ? Case::upper : Case::lower;
}

}  // namespace

size_t find(Heap& heap, std::string_view text, std::string_view needle, size_t from) {
    if (from + needle.size() > text.size()) return not_found;
    const size_t match = find_in_linear_time(text.substr(from), needle);
    heap.spend_on_bytes(std::min(match, text.size() - from) + needle.size());
    return match == not_found ? not_found : from + match;
}

size_t find_last(Heap& heap, std::string_view text, std::string_view needle) {
    heap.spend_on_bytes(text.size() + needle.size());
    const size_t offset = find(heap, reversed(text), reversed(needle));
    return offset == not_found ? not_found : text.size() - offset - needle.size();
}

std::optional<size_t> character_offset(Heap& heap, Text text, int64_t index) {
    const std::string_view bytes = text.view();
    const bool backward = index < 0;
    size_t offset = backward ? bytes.size() : 0;
    for (; index > 0 && offset < bytes.size(); --index) offset = next_character(bytes, offset);
    for (; index < 0 && offset > 0; ++index) offset = previous_character(bytes, offset);
    heap.spend_on_bytes(backward ? bytes.size() - offset : offset);
    if (index != 0 || offset == bytes.size()) return {};
    return offset;
}

Text substring(Heap& heap, Text text, std::optional<int64_t> start, std::optional<int64_t> stop) {
    const auto clamped = [&](int64_t index) {
        return character_offset(heap, text, index).value_or(index < 0 ? 0 : text.size);
    };
    const size_t from = start ? clamped(*start) : 0;
    return text.slice(from, std::max<size_t>(from, stop ? clamped(*stop) : text.size));
}

List characters(Heap& heap, Text text) {
    heap.spend_on_bytes(text.size);
    ListBuilder result(heap);
    for (size_t offset = 0; offset < text.size;) {
        const size_t end = next_character(text.view(), offset);
        result.append(text.slice(offset, end));
        offset = end;
    }
    return result.list();
}

Text strip(Heap& heap, Text text, std::optional<Text> set, Side side) {
    const std::string_view bytes = text.view();
    const auto strips = [&](size_t from, size_t to) {
        heap.spend_on_bytes(to - from);
        return set ? find(heap, set->view(), bytes.substr(from, to - from)) != not_found
                   : is_space(code_at(bytes, from));
    };
    size_t from = 0;
    size_t to = bytes.size();
    while (side != Side::right && from < to && strips(from, next_character(bytes, from))) {
        from = next_character(bytes, from);
    }
    while (side != Side::left && from < to && strips(previous_character(bytes, to), to)) {
        to = previous_character(bytes, to);
    }
    return text.slice(from, to);
}

List split(Heap& heap, Text text, std::optional<Text> separator, int64_t limit) {
    if (!separator) return split_at_spaces(heap, text, limit);
    if (separator->size == 0) fail("cannot split at an empty separator");
    ListBuilder pieces(heap);
    size_t from = 0;
    for (int64_t count = 0; count != limit; ++count) {
        const size_t match = find(heap, text.view(), separator->view(), from);
        if (match == not_found) break;
        pieces.append(text.slice(from, match));
        from = match + separator->size;
    }
    pieces.append(text.slice(from, text.size));
    return pieces.list();
}

List split_from_right(Heap& heap, Text text, std::optional<Text> separator, int64_t limit) {
    ListBuilder pieces(heap);
    if (separator) {
        const Text mirror = heap.text(reversed(text.view()));
        const List mirrored = split(heap, mirror, heap.text(reversed(separator->view())), limit);
        for (size_t index = mirrored.size; index-- > 0;) {
            const Text piece = *mirrored[index].as<Text>();
            pieces.append(text.slice(text.size - piece.start - piece.size, text.size - piece.start));
        }
        return pieces.list();
    }
    const List words = split_at_spaces(heap, text, -1);
    if (limit < 0 || limit >= words.size) return words;
    const Text last_unsplit = *words[words.size - limit - 1].as<Text>();
    pieces.append(text.slice(0, last_unsplit.start + last_unsplit.size - text.start));
    for (size_t index = words.size - limit; index < words.size; ++index) pieces.append(words[index]);
    return pieces.list();
}

List split_lines(Heap& heap, Text text, bool keep_ends) {
    heap.spend(text.size / 2);
    const std::string_view bytes = text.view();
    ListBuilder lines(heap);
    for (size_t from = 0; from < bytes.size();) {
        size_t end = from;
        while (end < bytes.size() && !is_line_break(code_at(bytes, end))) end = next_character(bytes, end);
        size_t next = end < bytes.size() ? next_character(bytes, end) : end;
        if (bytes.substr(end).starts_with("\r\n")) ++next;
        lines.append(text.slice(from, keep_ends ? next : end));
        from = next;
    }
    return lines.list();
}

Text replace(Heap& heap, Text text, Text old_text, Text new_text, int64_t limit) {
    TextBuilder result(heap);
    size_t copied = 0;
    size_t from = 0;
    for (int64_t count = 0; count != limit; ++count) {
        const size_t match = find(heap, text.view(), old_text.view(), from);
        if (match == not_found) break;
        result.append(text.slice(copied, match));
        result.append(new_text);
        copied = match + old_text.size;
        from = old_text.size > 0 ? copied : next_character(text.view(), copied);
    }
    if (from == 0) return text;
    result.append(text.slice(copied, text.size));
    return result.text();
}

Text change_case(Heap& heap, Text text, Casing casing) {
    heap.spend(text.size);
    const std::string_view bytes = text.view();
    TextBuilder result(heap);
    char32_t previous = ' ';
    text.for_each_span([&](size_t from, size_t to, Origin origin) {
        std::string changed;
        while (from < to) {
            const Utf8Character character = decode_utf8(bytes.substr(from, to - from));
            const Case target = case_after(previous, from == 0, casing);
            from += character.length;
            const bool final_sigma = character.code == U'Σ' && target == Case::lower && is_cased(previous) &&
                                     (from == bytes.size() || !is_cased(code_at(bytes, from)));
            append_in_case(changed, final_sigma ? U'ς' : character.code, target);
            previous = character.code;
        }
        result.append(changed, origin);
    });
    return result.text();
}

Text pad(Heap& heap, Text text, int64_t width, Text fill, Side side) {
    heap.spend_on_bytes(text.size);
    const auto length = static_cast<int64_t>(count_characters(text.view()));
    if (width <= length) return text;
    const int64_t margin = width - length;
    const int64_t left = side == Side::left    ? margin
                         : side == Side::right ? 0
                                               : margin / 2 + (margin & width & 1);
    TextBuilder result(heap);
    result.repeat(fill, left);
    result.append(text);
    result.repeat(fill, margin - left);
    return result.text();
}

Text escape_html(Heap& heap, Text text) {
    if (text.safe) return text;
    heap.spend(text.size / 2);
    constexpr std::string_view special = "&<>'\"";
    constexpr std::string_view entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const std::string_view bytes = text.view();
    TextBuilder builder(heap);
    for (size_t from = 0; from < bytes.size();) {
        const size_t match = std::min(bytes.find_first_of(special, from), bytes.size());
        builder.append(text.slice(from, match));
        if (match < bytes.size()) builder.append(entities[special.find(bytes[match])], text.origin_at(match));
        from = match + 1;
    }
    Text result = builder.text();
    result.safe = true;
    return result;
}

}  // namespace taruca::jinja
