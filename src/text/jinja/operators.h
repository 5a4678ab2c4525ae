#pragma once

#include "text/jinja/heap.h"

// Python's operators, and the look-ups of Jinja's sandbox.
namespace taruca::jinja {

enum class Operator {
    add,
    subtract,
    multiply,
    divide,
    floor_divide,
    modulo,
    power,
    concatenate,
    equal,
    not_equal,
    less,
    less_or_equal,
    greater,
    greater_or_equal,
    in,
    not_in,
};

Value apply(Heap& heap, Operator operation, const Value& left, const Value& right);
Value negate(const Value& value);

bool equal(Heap& heap, const Value& left, const Value& right, int depth = 0);

// `items` in the order of `keys`, which is stable.
List sort_by(Heap& heap, const List& items, const List& keys, bool descending);

// What a for loop goes through: a list's items, a dict's keys or a string's characters.
List iterate(Heap& heap, const Value& value);
List dict_view(Heap& heap, const Dict& dict, ListKind kind);
int64_t length(Heap& heap, const Value& value);

// `value.name` prefers a method to an item, and `value[key]` an item to a method.
Value get_attribute(Heap& heap, const Value& value, Text name);
Value get_item(Heap& heap, const Value& value, const Value& key);

// An omitted bound is none.
Value slice(Heap& heap, const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace taruca::jinja
