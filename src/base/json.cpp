#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace taruca {
namespace {

[[noreturn]] void fail_to_parse(const Json::exception& error, std::string_view source) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // the library's own error code
    fail("{} is not valid JSON: {}", source, reason.substr(0, 300));
}

// The library's own builder searches an ordered object for each new key, and copies it whole as it grows,
// so its time is quadratic.
class OrderedBuilder : public OrderedJson::json_sax_t {
public:
    explicit OrderedBuilder(std::string_view source) : source_(source) {}

    OrderedJson take() { return std::move(values_.back()); }

    bool null() override { return add(nullptr); }
    bool boolean(bool value) override { return add(value); }
    bool number_integer(int64_t value) override { return add(value); }
    bool number_unsigned(uint64_t value) override { return add(value); }
    bool number_float(double value, const std::string& /*spelling*/) override { return add(value); }
    bool string(std::string& value) override { return add(std::move(value)); }
    bool binary(binary_t& /*value*/) override { return false; }
    bool key(std::string& name) override { return add(std::move(name)); }
    bool start_object(size_t /*size*/) override { return start(); }
    bool start_array(size_t /*size*/) override { return start(); }

    bool end_array() override { return add(take_parts()); }

    bool end_object() override {
        std::vector<OrderedJson> parts = take_parts();  // keys and values in turn
        OrderedJson::object_t object;
        object.reserve(parts.size() / 2);
        std::map<std::string_view, OrderedJson*> members;  // of a repeated key, the last value counts
        for (size_t index = 0; index < parts.size(); index += 2) {
            const auto& name = parts[index].get_ref<const std::string&>();
            OrderedJson*& member = members[name];
            if (member == nullptr) member = &object.emplace_back(name, nullptr).second;
            *member = std::move(parts[index + 1]);
        }
        return add(std::move(object));
    }

    bool parse_error(size_t /*position*/, const std::string& /*token*/,
                     const Json::exception& error) override {
        fail_to_parse(error, source_);
    }

private:
    bool add(OrderedJson value) {
        values_.push_back(std::move(value));
        return true;
    }

    bool start() {
        starts_.push_back(values_.size());
        return true;
    }

    std::vector<OrderedJson> take_parts() {
        const auto first = values_.begin() + starts_.back();
        std::vector<OrderedJson> parts(std::make_move_iterator(first),
                                       std::make_move_iterator(values_.end()));
        values_.erase(first, values_.end());
        starts_.pop_back();
        return parts;
    }

    std::string_view source_;
    std::vector<OrderedJson> values_;  // the parts of every open array and object
    std::vector<size_t> starts_;       // where those of each begin
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
    check_json_nesting(text, source);
    try {
        return Json::parse(text);
    } catch (const Json::exception& error) {
        fail_to_parse(error, source);
    }
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view source) {
    check_json_nesting(text, source);
    OrderedBuilder builder(source);
    OrderedJson::sax_parse(text, &builder);
    return builder.take();
}

void check_json_nesting(std::string_view text, std::string_view source) {
    int64_t depth = 0;
    bool in_string = false;
    for (size_t index = 0; index < text.size(); ++index) {
        const char character = text[index];
        if (character == '"') {
            in_string = !in_string;
        } else if (in_string) {
            if (character == '\\') ++index;
        } else if (character == '[' || character == '{') {
            if (++depth > max_nesting)
                fail("{} nests deeper than the limit of {} levels", source, max_nesting);
        } else if (character == ']' || character == '}') {
            --depth;
        }
    }
}

}  // namespace taruca
