#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/prompt.h"

namespace taruca::jinja {

// UTF-8 bytes and the origin of each. A buffer only ever grows, so strings can share it.
struct TextBuffer {
    std::string bytes;
    std::vector<uint32_t> flips;  // ascending offsets where the origin changes; it starts as template_text
    bool extensible = false;      // false for a template's literals, which all threads share

    // After `count` flips.
    static Origin origin_after(size_t count) {
        return count % 2 == 0 ? Origin::template_text : Origin::message;
    }

    size_t flips_up_to(size_t offset) const {
        return std::ranges::upper_bound(flips, offset) - flips.begin();
    }
};

// A Jinja string: a range of a buffer. Offsets are in bytes.
struct Text {
    TextBuffer* buffer = nullptr;
    uint32_t start = 0;
    uint32_t size = 0;
    bool safe = false;  // Python's Markup, made by |safe: `+` escapes the other side

    // Valid until the buffer next grows.
    std::string_view view() const {
        return size == 0 ? std::string_view("") : std::string_view(buffer->bytes.data() + start, size);
    }

    Text slice(size_t from, size_t to) const {
        return {buffer, static_cast<uint32_t>(start + from), static_cast<uint32_t>(to - from), safe};
    }

    Origin origin_at(size_t offset) const {
        return TextBuffer::origin_after(buffer->flips_up_to(start + offset));
    }

    // Calls visit(from, to, origin) for each stretch of one origin. `visit` may append to the buffer.
    template <class Visitor>
    void for_each_span(Visitor visit) const {
        if (size == 0) return;
        size_t flip = buffer->flips_up_to(start);
        for (size_t from = 0; from < size; ++flip) {
            const size_t to =
                flip < buffer->flips.size() ? std::min(buffer->flips[flip] - start, size) : size;
            visit(from, to, TextBuffer::origin_after(flip));
            from = to;
        }
    }
};

}  // namespace taruca::jinja
