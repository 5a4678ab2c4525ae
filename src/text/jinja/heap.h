#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "text/jinja/value.h"

namespace taruca::jinja {

struct Limits {
    uint64_t steps = 200'000'000;        // a step is one expression, one item or 8 bytes of text
    uint32_t text_bytes = 64U << 20;     // the output, and any one string
    uint32_t memory_bytes = 512U << 20;  // all the values that a rendering makes
};

// Owns every value of one rendering, and counts its work. Nothing is freed before the end, so values
// need no reference counts, cycles cannot leak, and no destructor recurses.
class Heap {
public:
    explicit Heap(Limits limits = {}) : limits_(limits) {}
    Heap(const Heap&) = delete;
    Heap& operator=(const Heap&) = delete;

    // These throw an Error past the limits. Call them before the work, not after.
    void spend(uint64_t steps) {
        steps_ += steps;
        if (steps_ > limits_.steps) fail_on_steps();
    }
    void spend_on_bytes(uint64_t bytes) { spend(1 + bytes / 8); }
    void spend_on_key(const Value& key) { spend_on_bytes(key.is<Text>() ? key.as<Text>()->size : 0); }
    void reserve(uint64_t bytes);

    Text text(std::string_view bytes, Origin origin = Origin::template_text);
    List list(const std::vector<Value>& items, ListKind kind = ListKind::list);
    Dict* dict(Dict entries = {});
    void set(Dict& dict, const Value& key, const Value& value);

    template <class Type, class... Parameters>
    Type* make(Parameters&&... parameters) {
        reserve(sizeof(Type) + 64);
        auto object = std::make_unique<Type>(std::forward<Parameters>(parameters)...);
        Type* result = object.get();
        objects_.push_back(std::move(object));
        return result;
    }

    // One step and one level of recursion, so that the stack is bounded too.
    class Descent {
    public:
        explicit Descent(Heap& heap) : heap_(heap) {
            heap.spend(1);
            if (heap.depth_ == max_depth) fail_on_depth();
            ++heap.depth_;
        }
        ~Descent() { --heap_.depth_; }
        Descent(const Descent&) = delete;
        Descent& operator=(const Descent&) = delete;

    private:
        Heap& heap_;
    };

private:
    friend class ListBuilder;
    friend class TextBuilder;

    static constexpr int max_depth = 2048;  // statements and expressions, through all the open macro calls

    [[noreturn]] void fail_on_steps() const;
    [[noreturn]] static void fail_on_depth();

    Limits limits_;
    uint64_t steps_ = 0;
    uint64_t bytes_ = 0;
    int depth_ = 0;
    std::deque<TextBuffer> texts_;
    std::deque<std::vector<Value>> lists_;
    std::deque<Dict> dicts_;
    std::vector<std::unique_ptr<Object>> objects_;
};

// Throws if `depth` is past max_nesting. `what` is the subject: "a value".
void check_nesting(int depth, std::string_view what);

class TextBuilder {
public:
    explicit TextBuilder(Heap& heap);
    // Starts with `prefix`, without copying it if its buffer can grow in place. This makes
    // `ns.text = ns.text + piece` linear over a loop.
    TextBuilder(Heap& heap, Text prefix);

    void append(Text text);
    void append(std::string_view bytes, Origin origin = Origin::template_text);
    void repeat(Text text, int64_t count);
    Text text() const { return {buffer_, 0, static_cast<uint32_t>(buffer_->bytes.size())}; }

private:
    void start_buffer();

    Heap& heap_;
    TextBuffer* buffer_ = nullptr;
};

class ListBuilder {
public:
    explicit ListBuilder(Heap& heap);
    ListBuilder(Heap& heap, const List& prefix);  // in place if possible, like TextBuilder

    void append(const Value& item);
    List list(ListKind kind = ListKind::list) const {
        return {.buffer = buffer_, .size = static_cast<uint32_t>(buffer_->size()), .kind = kind};
    }

private:
    void start_buffer();

    Heap& heap_;
    std::vector<Value>* buffer_ = nullptr;
};

}  // namespace taruca::jinja
