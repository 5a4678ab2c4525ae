// Jinja's tests: what may follow `is`.

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace taruca::jinja {
namespace {

template <class... Types>
Value has_type(const Call& call) {
    return (call.self.is<Types>() || ...);
}

template <Operator operation>
Value compares(const Call& call) {
    return apply(call.heap, operation, call.self, call.required(0));
}

Value leaves_remainder(const Call& call, const Value& divisor, int64_t remainder) {
    return equal(call.heap, apply(call.heap, Operator::modulo, call.self, divisor), remainder);
}

Value is_sequence(const Call& call) {
    if (const List* list = call.self.as<List>()) return list->indexable();
    return has_type<Text, const Dict*, Undefined>(call);
}

// Values have no addresses to compare. This is exact for none, true and false, which is how it is used.
Value is_same(const Call& call) {
    const Value other = call.required(0);
    return std::string_view(call.self.type_name()) == other.type_name() && !other.is<Undefined>() &&
           equal(call.heap, call.self, other);
}

Value ask_text(const Call& call, std::string_view method) {
    const Value text = call.self_as_text();
    return invoke(call.heap, *find_method(text, method), text, {});
}

constexpr Builtin tests[] = {
    {"defined", "", [](const Call& call) -> Value { return !call.self.is<Undefined>(); }},
    {"undefined", "", has_type<Undefined>},
    {"none", "", has_type<None>},
    {"string", "", has_type<Text>},
    {"mapping", "", has_type<const Dict*>},
    {"iterable", "", has_type<Text, List, const Dict*, Undefined>},
    {"sequence", "", is_sequence},
    {"boolean", "", has_type<bool>},
    {"integer", "", has_type<int64_t, LongInteger>},
    {"float", "", has_type<double>},
    {"number", "", has_type<bool, int64_t, LongInteger, double>},
    {"callable", "", has_type<Object*, Undefined>},
    {"true", "", [](const Call& call) -> Value { return call.self.is<bool>() && call.self.truthy(); }},
    {"false", "", [](const Call& call) -> Value { return call.self.is<bool>() && !call.self.truthy(); }},
    {"escaped", "",
     [](const Call& call) -> Value { return call.self.is<Text>() && call.self.as<Text>()->safe; }},
    {"lower", "", [](const Call& call) { return ask_text(call, "islower"); }},
    {"upper", "", [](const Call& call) { return ask_text(call, "isupper"); }},
    {"even", "", [](const Call& call) { return leaves_remainder(call, int64_t{2}, 0); }},
    {"odd", "", [](const Call& call) { return leaves_remainder(call, int64_t{2}, 1); }},
    {"divisibleby", "num", [](const Call& call) { return leaves_remainder(call, call.required(0), 0); }},
    {"sameas", "other", is_same},
    {"in", "seq", compares<Operator::in>},
    {"==", "other", compares<Operator::equal>},
    {"eq", "other", compares<Operator::equal>},
    {"equalto", "other", compares<Operator::equal>},
    {"!=", "other", compares<Operator::not_equal>},
    {"ne", "other", compares<Operator::not_equal>},
    {"<", "other", compares<Operator::less>},
    {"lt", "other", compares<Operator::less>},
    {"lessthan", "other", compares<Operator::less>},
    {"<=", "other", compares<Operator::less_or_equal>},
    {"le", "other", compares<Operator::less_or_equal>},
    {">", "other", compares<Operator::greater>},
    {"gt", "other", compares<Operator::greater>},
    {"greaterthan", "other", compares<Operator::greater>},
    {">=", "other", compares<Operator::greater_or_equal>},
    {"ge", "other", compares<Operator::greater_or_equal>},
};

}  // namespace

const Builtin& test_named(std::string_view name) {
    const Builtin* test = find_builtin(tests, name);
    if (test == nullptr) fail("there is no test named '{}'", excerpt(name));
    return *test;
}

}  // namespace taruca::jinja
