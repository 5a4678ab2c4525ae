#include "text/jinja/loop.h"

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace taruca::jinja {
namespace {

Loop& loop_of(const Call& call) {
    return static_cast<Loop&>(*call.self.as_object());
}

constexpr Builtin methods[] = {
    {"changed", "*", [](const Call& call) { return loop_of(call).changed(call.arguments); }},
    {"cycle", "*", [](const Call& call) { return loop_of(call).cycle(call.arguments); }},
};

}  // namespace

Loop::Loop(Heap& heap, const List& source, int64_t depth, Condition condition, Recursion recursion)
    : heap_(heap),
      source_(source),
      depth_(depth),
      condition_(std::move(condition)),
      recursion_(std::move(recursion)) {
    if (condition_) accepted_.emplace(heap);
}

bool Loop::has_item(int64_t index) {
    while (condition_ && index >= items().size && examined_ < source_.size) {
        const Value item = source_[examined_++];
        if (condition_(item)) accepted_->append(item);
    }
    return index < items().size;
}

std::optional<Value> Loop::next() {
    if (!has_item(index_ + 1)) return {};
    return items()[++index_];
}

void Loop::finish() {
    condition_ = nullptr;
    recursion_ = nullptr;
}

std::optional<Value> Loop::attribute(std::string_view name) {
    if (name == "index") return index_ + 1;
    if (name == "index0") return index_;
    if (name == "first") return index_ == 0;
    if (name == "last") return !has_item(index_ + 1);
    if (name == "previtem" && index_ > 0) return items()[index_ - 1];
    if (name == "nextitem" && has_item(index_ + 1)) return items()[index_ + 1];
    if (name == "depth") return depth_ + 1;
    if (name == "depth0") return depth_;
    if (name == "length" || name == "revindex" || name == "revindex0") {
        has_item(source_.size);
        return items().size - (name == "length" ? 0 : name == "revindex" ? index_ : index_ + 1);
    }
    if (const Builtin* method = find_builtin(methods, name)) return bind(heap_, *method, this);
    return {};
}

Value Loop::call(Arguments arguments) {
    if (!recursion_) fail("loop() works only inside a for loop marked 'recursive'");
    if (arguments.positional.size() != 1)
        fail("loop() takes 1 argument, not {}", arguments.positional.size());
    return recursion_(arguments.positional[0]);
}

Value Loop::cycle(const Arguments& arguments) const {
    if (arguments.positional.empty()) fail("loop.cycle() needs at least one item");
    return arguments.positional[index_ % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
    const Value seen = heap_.list(arguments.positional);
    return !equal(heap_, std::exchange(last_seen_, seen), seen);
}

}  // namespace taruca::jinja
