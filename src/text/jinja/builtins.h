#pragma once

#include <span>

#include "text/jinja/heap.h"

// What a template can call: filters, tests, methods and global functions. Each kind has a file with a table.
namespace taruca::jinja {

class Call;

struct Builtin {
    std::string_view name;
    std::string_view parameters;  // names with spaces between, or "*" to take anything
    Value (*function)(const Call&);
};

// One call of a Builtin. An argument is found by its parameter's index, whether or not it was passed by name.
class Call {
public:
    Call(Heap& owner, const Builtin& builtin, const Value& subject, const Arguments& passed);

    Heap& heap;
    const Value& self;  // what is filtered or tested, or a method's object
    const Arguments& arguments;

    Value required(size_t index) const;
    Value optional(size_t index, const Value& fallback = None()) const;
    bool flag(size_t index) const { return optional(index).truthy(); }
    Text text(size_t index) const;
    // These take none as an omitted argument.
    std::optional<Text> optional_text(size_t index) const;
    std::optional<int64_t> optional_integer(size_t index) const;

    Text self_as_text() const;

private:
    const Value* find(size_t index) const;
    std::string_view parameter(size_t index) const;  // empty past the last
    std::string describe(size_t index) const;

    const Builtin& builtin_;
};

Value invoke(Heap& heap, const Builtin& builtin, const Value& self, const Arguments& arguments);

// A function value that calls `builtin` on `self`.
Value bind(Heap& heap, const Builtin& builtin, const Value& self);

// These give null if there is none.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_function(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);

// These throw if there is none.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

// Such as append and pop, which the sandbox forbids.
bool is_mutating_method(const Value& self, std::string_view name);

}  // namespace taruca::jinja
