#include "text/jinja/json_reader.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace taruca::jinja {
namespace {

// Builds values from the parser's events. OrderedJson would take quadratic time over an object's keys.
class Reader {
public:
    Reader(Heap& heap, std::string_view source) : heap_(heap), source_(source), strings_(heap) {}

    Value result() const { return result_; }

    bool null() { return add(None()); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(int64_t value) { return add(value); }
    bool number_unsigned(uint64_t value) {
        return value <= INT64_MAX ? add(static_cast<int64_t>(value))
                                  : add(LongInteger{store(std::to_string(value))});
    }
    bool number_float(double value, const std::string& spelling) {
        const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
        return whole ? add(LongInteger{store(spelling)}) : add(value);
    }
    bool string(const std::string& value) { return add(store(value)); }
    static bool binary(const Json::binary_t& /*value*/) { return false; }  // JSON text has none

    bool start_object(size_t /*size*/) {
        open_.push_back({.dict = heap_.dict()});
        return true;
    }
    bool key(const std::string& name) {
        open_.back().key = store(name);
        return true;
    }
    bool end_object() { return close(open_.back().dict); }

    bool start_array(size_t /*size*/) {
        open_.push_back({.list = ListBuilder(heap_)});
        return true;
    }
    bool end_array() { return close(open_.back().list->list()); }

    bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) const {
        std::string_view reason = error.what();
        reason.remove_prefix(reason.find("] ") + 2);  // the library's own error code
        fail("{} is not valid JSON: {}", source_, reason.substr(0, 300));
    }

private:
    struct Container {
        std::optional<ListBuilder> list;
        Dict* dict = nullptr;
        Text key;
    };

    Text store(std::string_view bytes) {
        const size_t start = strings_.text().size;
        strings_.append(bytes, Origin::message);
        return strings_.text().slice(start, start + bytes.size());
    }

    bool add(const Value& value) {
        if (open_.empty()) {
            result_ = value;
        } else if (open_.back().list) {
            open_.back().list->append(value);
        } else {
            heap_.set(*open_.back().dict, open_.back().key, value);
        }
        return true;
    }

    bool close(const Value& container) {
        open_.pop_back();
        return add(container);
    }

    Heap& heap_;
    std::string_view source_;
    TextBuilder strings_;  // one buffer for all of them
    std::vector<Container> open_;
    Value result_;
};

}  // namespace

Value read_json(Heap& heap, std::string_view text, std::string_view source) {
    check_json_nesting(text, source);
    Reader reader(heap, source);
    Json::sax_parse(text, &reader);
    return reader.result();
}

}  // namespace taruca::jinja
