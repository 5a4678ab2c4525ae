#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace taruca::jinja {

class Dict;
class Object;
class Value;

// What a failed look-up gives. It prints as nothing, and most other uses are errors.
struct Undefined {
    Text name;
    const char* problem = "is undefined";
};

struct None {};

// A JSON integer past 64 bits, such as a schema's "maximum". It prints exactly, but has no arithmetic.
struct LongInteger {
    Text digits;
};

enum class ListKind : uint8_t { list, tuple, generator, dict_keys, dict_values, dict_items };

// Any of Python's sequences: evenly spaced items of a buffer, so that slicing copies nothing.
struct List {
    std::vector<Value>* buffer = nullptr;  // null for a range, whose items are the positions themselves
    int64_t start = 0;
    int64_t step = 1;
    uint32_t size = 0;
    ListKind kind = ListKind::list;

    Value operator[](size_t index) const;

    bool indexable() const { return kind == ListKind::list || kind == ListKind::tuple; }

    struct Iterator {
        const List* list;
        size_t index;

        Value operator*() const;
        void operator++() { ++index; }
        bool operator==(const Iterator&) const = default;
    };
    Iterator begin() const { return {this, 0}; }
    Iterator end() const { return {this, size}; }
};

// The only mutable value.
struct Namespace {
    Dict* attributes;
};

// A Python value. It owns nothing: what it points to lives as long as the rendering's Heap.
class Value {
    using Content = std::variant<Undefined, None, bool, int64_t, double, LongInteger, Text, List, const Dict*,
                                 Namespace, Object*>;

public:
    Value() = default;

    template <class Type>
        requires std::constructible_from<Content, Type>
    Value(Type content) : content_(content) {}

    template <class Type>
    bool is() const {
        return std::holds_alternative<Type>(content_);
    }

    // Null if the value has another type.
    template <class Type>
    const Type* as() const {
        return std::get_if<Type>(&content_);
    }

    const Dict* as_dict() const { return is<const Dict*>() ? *as<const Dict*>() : nullptr; }
    Object* as_object() const { return is<Object*>() ? *as<Object*>() : nullptr; }
    std::optional<int64_t> as_integer() const;  // a boolean too
    std::optional<double> as_number() const;    // an integer too

    bool truthy() const;
    const char* type_name() const;  // Python's

    // Throws if the value is undefined.
    void require_defined() const;
    // These throw an Error, "`what` must be...", if the value has another type.
    Text text(std::string_view what) const;
    int64_t integer(std::string_view what) const;
    double number(std::string_view what) const;
    [[noreturn]] void reject(std::string_view what, std::string_view expected) const;

private:
    Content content_;
};

inline Value List::operator[](size_t index) const {
    const int64_t position = start + static_cast<int64_t>(index) * step;
    return buffer != nullptr ? (*buffer)[position] : Value(position);
}

inline Value List::Iterator::operator*() const {
    return (*list)[index];
}

// Keeps the order of insertion. A key is a string, a number or none.
class Dict {
public:
    struct Entry {
        Value key;
        Value value;
    };

    static constexpr size_t bytes_per_entry = sizeof(Entry) + 80;  // with its node in the index

    const std::vector<Entry>& entries() const { return entries_; }
    size_t size() const { return entries_.size(); }
    const Value* find(const Value& key) const;
    void set(const Value& key, const Value& value);

private:
    struct KeyOrder {
        bool operator()(const Value& left, const Value& right) const;
    };

    size_t position_of(const Value& key) const;  // size() if absent

    std::vector<Entry> entries_;
    std::map<Value, size_t, KeyOrder> index_;  // empty while a linear search is quicker
};

struct Arguments {
    std::vector<Value> positional;
    Dict named;
};

// A macro, a built-in function or a for loop's `loop`.
class Object {
public:
    virtual ~Object() = default;
    virtual const char* type_name() const { return "function"; }
    virtual std::optional<Value> attribute(std::string_view /*name*/) { return {}; }
    virtual Value call(Arguments arguments) = 0;
};

// The start of a name or value, short enough for an error message.
std::string excerpt(std::string_view text);

}  // namespace taruca::jinja
