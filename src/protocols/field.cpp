#include "protocols/field.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/utf8.h"

namespace taruca {
namespace {

enum class Half { neither, high, low };

Half escaped_half(std::string_view text, size_t index) {
    if (index + 6 > text.size() || text.substr(index, 2) != "\\u") return Half::neither;
    unsigned code = 0;
    std::from_chars(&text[index + 2], &text[index + 2] + 4, code, 16);
    if (code < 0xD800 || code > 0xDFFF) return Half::neither;
    return code < 0xDC00 ? Half::high : Half::low;
}

void replace_lone_surrogates(std::string& text) {
    for (size_t index = text.find('\\'); index != std::string::npos; index = text.find('\\', index + 2)) {
        const Half half = escaped_half(text, index);
        if (half == Half::high && escaped_half(text, index + 6) == Half::low) {
            index += 6;
        } else if (half != Half::neither) {
            text.replace(index + 2, 4, "FFFD");
        }
    }
}

// A value takes up to a hundred bytes in a tree, and as few as two in a body.
void require_few_values(std::string_view text) {
    constexpr size_t max_values = 1 << 22;
    if (text.size() < max_values) return;
    size_t values = 0;
    bool in_string = false;
    for (size_t index = 0; index < text.size(); ++index) {
        const char byte = text[index];
        if (byte == '\\') ++index;
        if (byte == '"') in_string = !in_string;
        if (!in_string && (byte == ',' || byte == '[' || byte == '{') && ++values > max_values)
            fail("the request's body has more than {} values; send it in parts", max_values);
    }
}

std::string describe(const OrderedJson* value) {
    if (value == nullptr) return "missing";
    if (value->is_string()) return quote(value->get_ref<const std::string&>());
    if (value->is_array()) return value->empty() ? "an empty array" : "an array";
    return value->is_object() ? "an object" : value->dump();
}

}  // namespace

OrderedJson parse_any_body(std::string_view bytes) {
    if (bytes.empty()) fail("the request has no body, but needs a JSON object");
    require_few_values(bytes);
    std::string text = decode_text(bytes, "the request's body");
    replace_lone_surrogates(text);
    return parse_ordered_json(text, "the request's body");
}

OrderedJson parse_body(std::string_view bytes) {
    OrderedJson body = parse_any_body(bytes);
    if (!body.is_object()) fail("the request's body is {}, but must be a JSON object", describe(&body));
    return body;
}

Field::Field(const OrderedJson* value, std::string path)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

const OrderedJson& Field::json() const {
    static const OrderedJson null;
    return value_ != nullptr ? *value_ : null;
}

std::string Field::dump() const {
    return *this ? json_text(*value_) : "";
}

bool Field::is_flag() const {
    return json().is_boolean();
}

bool Field::is_number() const {
    return json().is_number();
}

bool Field::is_text() const {
    return json().is_string();
}

bool Field::is_list() const {
    return json().is_array();
}

bool Field::is_object() const {
    return json().is_object();
}

Field Field::operator[](std::string_view key) const {
    std::string path = fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key);
    if (asked_ != nullptr) asked_->emplace(key);
    if (!*this) return {nullptr, std::move(path)};
    const auto found = object().value_->find(std::string(key));
    return {found == value_->end() ? nullptr : &*found, std::move(path)};
}

Field Field::first_of(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) {
        if (Field field = (*this)[key]) return field;
    }
    return (*this)[*keys.begin()];
}

size_t Field::size() const {
    return *this ? list().value_->size() : 0;
}

Field Field::item(size_t index) const {
    return {index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

const Field& Field::object() const {
    if (!is_object()) wrong("an object");
    return *this;
}

const Field& Field::list() const {
    if (!is_list()) wrong("an array");
    return *this;
}

const std::string& Field::text() const {
    if (!is_text()) wrong("a string");
    return value_->get_ref<const std::string&>();
}

std::string Field::text(std::string_view fallback) const {
    return *this ? text() : std::string(fallback);
}

bool Field::flag(bool fallback) const {
    if (!*this) return fallback;
    if (!is_flag()) wrong("true or false");
    return value_->get<bool>();
}

int64_t Field::integer(int64_t min, int64_t max) const {
    const double value = is_number() ? value_->get<double>() : NAN;  // JavaScript may write 100 as 1e2
    if (value != std::floor(value) || value < min || value > max) {
        wrong(fmt::format("an integer from {} to {}", min, max));
    }
    return value_->is_number_float() ? static_cast<int64_t>(std::clamp(value, -9e18, 9e18))
                                     : value_->get<int64_t>();
}

double Field::number(double min, double max) const {
    const double value = is_number() ? value_->get<double>() : NAN;
    if (std::isnan(value) || value < min || value > max) {
        wrong(fmt::format("a number from {} to {}", min, max));
    }
    return value;
}

void Field::wrong(std::string_view expected) const {
    throw Error(fmt::format("'{}' is {}, but must be {}", path_, describe(value_), expected),
                ErrorKind::input, path_);
}

void Field::refuse(std::string_view reason) const {
    refuse_field(path_, reason);
}

void refuse_field(const std::string& path, std::string_view reason) {
    throw Error(fmt::format("'{}': {}", path, reason), ErrorKind::input, path);
}

void refuse_field(const std::string& path, const Error& error) {
    if (error.kind != ErrorKind::too_long)
        throw Error(fmt::format("'{}': {}", path, error.what()), error.kind, path);
    throw Error(fmt::format("{}; shorten '{}', or raise the server's -c", error.what(), path), error.kind,
                path);
}

}  // namespace taruca
