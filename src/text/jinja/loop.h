#pragma once

#include <functional>

#include "text/jinja/heap.h"

namespace taruca::jinja {

// The `loop` of one for statement. As in Jinja, the statement's condition is asked about each item only
// when that item is needed, so it sees what the body has done so far.
class Loop : public Object {
public:
    using Condition = std::function<bool(const Value& item)>;
    using Recursion = std::function<Value(const Value& items)>;

    // `condition` and `recursion` may be empty. `depth` counts from 0.
    Loop(Heap& heap, const List& source, int64_t depth, Condition condition, Recursion recursion);

    std::optional<Value> next();
    // Drops the two functions, since a template can keep `loop` after the statement has ended.
    void finish();

    const char* type_name() const override { return "loop"; }
    std::optional<Value> attribute(std::string_view name) override;
    Value call(Arguments arguments) override;

    Value cycle(const Arguments& arguments) const;
    Value changed(const Arguments& arguments);

private:
    bool has_item(int64_t index);
    List items() const { return accepted_ ? accepted_->list() : source_; }

    Heap& heap_;
    List source_;
    int64_t depth_;
    Condition condition_;
    Recursion recursion_;
    std::optional<ListBuilder> accepted_;  // with a condition, the items that have passed it
    size_t examined_ = 0;
    int64_t index_ = -1;
    Value last_seen_;  // by changed()
};

}  // namespace taruca::jinja
