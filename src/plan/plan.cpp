#include "plan/plan.h"

#include <algorithm>
#include <cassert>

namespace taruca {
namespace {

// The first and last operations that touch a value.
struct Lifetime {
    int first = -1;
    int last = -1;
};

Table<ValueId, Lifetime> find_lifetimes(const Plan& plan) {
    Table<ValueId, Lifetime> lifetimes;
    lifetimes.resize(plan.values.size());
    for (int index = 0; index < std::ssize(plan.operations); ++index) {
        for (const ValueId value : values_of(plan.operations[index])) {
            if (lifetimes[value].first < 0) lifetimes[value].first = index;
            lifetimes[value].last = index;
        }
    }
    lifetimes[plan.result].last = static_cast<int>(plan.operations.size());
    return lifetimes;
}

// Returns the new operation's index.
int insert_keep_output_rows(Plan& plan) {
    const auto last_write =
        std::find_if(plan.operations.rbegin(), plan.operations.rend(),
                     [](const auto& step) { return std::holds_alternative<PrepareAttention>(step); });
    const int index = static_cast<int>(plan.operations.rend() - last_write);
    KeepOutputRows keep;
    for (int value = 0; const Lifetime& lifetime : find_lifetimes(plan)) {
        if (lifetime.first < index && lifetime.last >= index) keep.values.push_back(ValueId{value});
        ++value;
    }
    plan.operations.insert(plan.operations.begin() + index, std::move(keep));
    return index;
}

void assign_buffers(Plan& plan, int keep_index) {
    const auto lifetimes = find_lifetimes(plan);
    std::vector<int> busy_until;  // by buffer
    for (int index = 0; index < std::ssize(plan.operations); ++index) {
        for (const ValueId id : values_of(plan.operations[index])) {
            Value& value = plan.values[id];
            if (value.buffer >= 0) continue;
            value.buffer = 0;
            while (value.buffer < std::ssize(plan.buffers) &&
                   (busy_until[value.buffer] >= index || plan.buffers[value.buffer].width != value.width)) {
                ++value.buffer;
            }
            if (value.buffer == std::ssize(plan.buffers)) {
                plan.buffers.push_back({value.width, index > keep_index});
                busy_until.emplace_back();
            }
            busy_until[value.buffer] = lifetimes[id].last;
        }
    }
}

}  // namespace

void Plan::finish(ValueId final_value) {
    assert(buffers.empty());
    result = final_value;
    assign_buffers(*this, insert_keep_output_rows(*this));
}

}  // namespace taruca
