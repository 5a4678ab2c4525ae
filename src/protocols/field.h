#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>

#include "protocols/api_error.h"

namespace taruca {

// Throws unless `bytes` is a JSON object. Half of a surrogate pair, which JavaScript leaves where it cuts a
// string, becomes U+FFFD.
OrderedJson parse_body(std::string_view bytes);
OrderedJson parse_any_body(std::string_view bytes);  // an array too

// A place in a request's body, which must outlive it. Null counts as absent. A value of the wrong kind throws
// an Error that names the place.
class Field {
public:
    // `asked` gathers the body's own keys that are looked up, whether or not it has them.
    explicit Field(const OrderedJson& body, std::set<std::string>* asked = nullptr)
        : value_(&body), asked_(asked) {}
    Field(const OrderedJson* value, std::string path);

    const std::string& path() const { return path_; }  // such as "messages[2].role"
    const OrderedJson& json() const;
    std::string dump() const;  // as JSON, or empty if absent

    explicit operator bool() const { return value_ != nullptr; }
    bool is_flag() const;
    bool is_number() const;
    bool is_text() const;
    bool is_list() const;
    bool is_object() const;

    // These treat an absent object or list as empty.
    Field operator[](std::string_view key) const;
    Field first_of(std::initializer_list<std::string_view> keys) const;  // or else the first, absent
    size_t size() const;
    Field item(size_t index) const;
    auto items() const {
        return std::views::iota(size_t{0}, size()) |
               std::views::transform([list = *this](size_t index) { return list.item(index); });
    }

    // Without a fallback, these require the value.
    const Field& object() const;
    const Field& list() const;
    const std::string& text() const;
    std::string text(std::string_view fallback) const;
    bool flag(bool fallback = false) const;
    int64_t integer(int64_t min, int64_t max = std::numeric_limits<int>::max()) const;
    double number(double min, double max) const;

    [[noreturn]] void wrong(std::string_view expected) const;  // 'path' is ..., but must be `expected`
    [[noreturn]] void refuse(std::string_view reason) const;   // 'path': `reason`

private:
    const OrderedJson* value_;
    std::string path_;
    std::set<std::string>* asked_ = nullptr;
};

[[noreturn]] void refuse_field(const std::string& path, std::string_view reason);
[[noreturn]] void refuse_field(const std::string& path, const Error& error);  // which keeps its kind

}  // namespace taruca
