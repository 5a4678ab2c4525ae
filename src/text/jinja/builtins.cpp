#include "text/jinja/builtins.h"

#include "base/error.h"
#include "text/jinja/printing.h"

namespace taruca::jinja {
namespace {

class BoundBuiltin : public Object {
public:
    BoundBuiltin(Heap& heap, const Builtin& builtin, const Value& self)
        : heap_(heap), builtin_(builtin), self_(self) {}
    Value call(Arguments arguments) override { return invoke(heap_, builtin_, self_, arguments); }

private:
    Heap& heap_;
    const Builtin& builtin_;
    Value self_;
};

}  // namespace

Call::Call(Heap& owner, const Builtin& builtin, const Value& subject, const Arguments& passed)
    : heap(owner), self(subject), arguments(passed), builtin_(builtin) {
    if (builtin.parameters == "*") return;
    const size_t count = passed.positional.size();
    if (count > 0 && parameter(count - 1).empty()) {
        fail("too many arguments for {}({}): found {}", builtin.name, builtin.parameters, count);
    }
    for (const Dict::Entry& entry : passed.named.entries()) {
        const std::string_view name = entry.key.text("an argument's name").view();
        size_t index = count;
        while (!parameter(index).empty() && parameter(index) != name) ++index;
        if (parameter(index).empty()) {
            fail("unexpected argument '{}' for {}({})", excerpt(name), builtin.name, builtin.parameters);
        }
    }
}

std::string_view Call::parameter(size_t index) const {
    std::string_view rest = builtin_.parameters;
    for (; index > 0; --index) {
        const size_t space = rest.find(' ');
        if (space == std::string_view::npos) return {};
        rest.remove_prefix(space + 1);
    }
    return rest.substr(0, rest.find(' '));
}

std::string Call::describe(size_t index) const {
    return fmt::format("argument {} of {}({})", index + 1, builtin_.name, builtin_.parameters);
}

const Value* Call::find(size_t index) const {
    if (index < arguments.positional.size()) return &arguments.positional[index];
    for (const Dict::Entry& entry : arguments.named.entries()) {
        if (entry.key.as<Text>()->view() == parameter(index)) return &entry.value;
    }
    return nullptr;
}

Value Call::required(size_t index) const {
    const Value* value = find(index);
    if (value == nullptr) fail("{} is missing", describe(index));
    return *value;
}

Value Call::optional(size_t index, const Value& fallback) const {
    const Value* value = find(index);
    return value != nullptr ? *value : fallback;
}

Text Call::text(size_t index) const {
    const Value value = required(index);
    if (!value.is<Text>()) value.reject(describe(index), "a string");
    return *value.as<Text>();
}

std::optional<Text> Call::optional_text(size_t index) const {
    if (optional(index).is<None>()) return {};
    return text(index);
}

std::optional<int64_t> Call::optional_integer(size_t index) const {
    const Value value = optional(index);
    if (!value.is<None>() && !value.as_integer()) value.reject(describe(index), "an integer");
    return value.as_integer();
}

Text Call::self_as_text() const {
    return to_text(heap, self);
}

Value invoke(Heap& heap, const Builtin& builtin, const Value& self, const Arguments& arguments) {
    const Heap::Descent descent(heap);  // map can call map
    heap.spend(2 + arguments.positional.size() + 4 * arguments.named.size());
    return builtin.function(Call(heap, builtin, self, arguments));
}

Value bind(Heap& heap, const Builtin& builtin, const Value& self) {
    return heap.make<BoundBuiltin>(heap, builtin, self);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
    const auto found = std::ranges::find(table, name, &Builtin::name);
    return found == table.end() ? nullptr : &*found;
}

}  // namespace taruca::jinja
