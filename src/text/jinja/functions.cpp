// The global functions: Jinja's own, and those that transformers adds.

#include <ctime>

#include "base/error.h"
#include "base/utf8.h"
#include "os/calendar.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace taruca::jinja {
namespace {

Value range(const Call& call) {
    constexpr int64_t max_size = 100'000;  // as in Jinja's sandbox
    const bool has_start = call.arguments.positional.size() > 1;
    const int64_t start = has_start ? call.required(0).integer("a range's start") : 0;
    const int64_t stop = call.required(has_start ? 1 : 0).integer("a range's end");
    const int64_t step = call.optional_integer(2).value_or(1);
    if (step == 0) fail("a range's step cannot be zero");
    const int64_t distance = *apply(call.heap, Operator::subtract, start, stop).as_integer();
    const int64_t size = *negate(apply(call.heap, Operator::floor_divide, distance, step)).as_integer();
    if (size > max_size) fail("a range of {} items is past the limit of {}", size, max_size);
    if (size <= 0) return List();
    return List{.start = start, .step = size > 1 ? step : 1, .size = static_cast<uint32_t>(size)};
}

Dict* collect_entries(const Call& call) {
    Heap& heap = call.heap;
    Dict* result = heap.dict();
    if (call.arguments.positional.size() > 1)
        fail("a dict or a namespace takes at most one unnamed argument");
    for (const Value& source : call.arguments.positional) {
        const Dict* dict = source.as_dict();
        for (const Value& item :
             dict != nullptr ? dict_view(heap, *dict, ListKind::dict_items) : iterate(heap, source)) {
            const List pair = iterate(heap, item);
            if (pair.size != 2) fail("a dict is made from pairs, not from {} items", pair.size);
            heap.set(*result, pair[0], pair[1]);
        }
    }
    for (const auto& [key, value] : call.arguments.named.entries()) heap.set(*result, key, value);
    return result;
}

Value raise_exception(const Call& call) {
    constexpr size_t longest = 1000;
    const std::string_view message = to_text(call.heap, call.required(0)).view();
    fail("{}{}", repair_utf8(message.substr(0, longest)), message.size() > longest ? "..." : "");
}

Value strftime_now(const Call& call) {
    constexpr size_t longest = 256;
    const Text pattern = call.text(0);
    if (pattern.size > longest)
        fail("a date format of {} bytes is past the limit of {}", pattern.size, longest);
    call.heap.spend(1000);
    const std::time_t now = std::time(nullptr);
    TextBuilder result(call.heap);
    pattern.for_each_span([&](size_t from, size_t to, Origin origin) {
        result.append(format_local_time(std::string(pattern.slice(from, to).view()), now), origin);
    });
    return result.text();
}

constexpr Builtin functions[] = {
    {"dict", "*", [](const Call& call) -> Value { return collect_entries(call); }},
    {"namespace", "*", [](const Call& call) -> Value { return Namespace{collect_entries(call)}; }},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop step", range},
    {"strftime_now", "format", strftime_now},
};

}  // namespace

const Builtin* find_function(std::string_view name) {
    return find_builtin(functions, name);
}

}  // namespace taruca::jinja
