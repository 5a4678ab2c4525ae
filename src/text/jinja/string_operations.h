#pragma once

#include <optional>

#include "text/jinja/heap.h"

// Python's string operations. Each byte of a result keeps the origin of the byte that it came from.
namespace taruca::jinja {

enum class Side { left, right, both };

// `title` is the method, whose words are runs of letters; `title_filter` splits at spaces and brackets.
enum class Casing { lower, upper, capitalize, title, title_filter };

constexpr size_t not_found = std::string_view::npos;

// A byte offset or not_found, in linear time.
size_t find(Heap& heap, std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(Heap& heap, std::string_view text, std::string_view needle);

// Where character number `index` starts, counting from the end if it is negative. Nothing if out of range.
std::optional<size_t> character_offset(Heap& heap, Text text, int64_t index);
Text substring(Heap& heap, Text text, std::optional<int64_t> start, std::optional<int64_t> stop);
List characters(Heap& heap, Text text);

// With no `set` or `separator`, these work on white space. A negative `limit` means no limit.
Text strip(Heap& heap, Text text, std::optional<Text> set, Side side);
List split(Heap& heap, Text text, std::optional<Text> separator, int64_t limit);
List split_from_right(Heap& heap, Text text, std::optional<Text> separator, int64_t limit);
List split_lines(Heap& heap, Text text, bool keep_ends);
Text replace(Heap& heap, Text text, Text old_text, Text new_text, int64_t limit);

Text change_case(Heap& heap, Text text, Casing casing);

// `width` is in characters, and `side` is where the fill goes.
Text pad(Heap& heap, Text text, int64_t width, Text fill, Side side);

Text escape_html(Heap& heap, Text text);

}  // namespace taruca::jinja
