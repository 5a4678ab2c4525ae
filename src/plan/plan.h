#pragma once

#include <cstdint>
#include <vector>

#include "formats/tensor.h"
#include "plan/operations.h"

namespace taruca {

// A list that only its own kind of id can index.
template <class Id, class Item>
class Table : public std::vector<Item> {
public:
    Id add(Item item) {
        this->push_back(std::move(item));
        return static_cast<Id>(this->size() - 1);
    }
    const Item& operator[](Id id) const { return this->at(static_cast<size_t>(id)); }
    Item& operator[](Id id) { return this->at(static_cast<size_t>(id)); }
};

// Rotates the first 2 * frequencies.size() values of each head. Pair j turns by the float32 product
// position * frequencies[j], and is multiplied by the magnitude.
struct Rope {
    enum class Pairing { adjacent, half };  // pair j is (2j, 2j + 1), or (j, j + frequencies.size())
    Pairing pairing;
    std::vector<float> frequencies;
    float magnitude = 1;
};

// What one attention layer keeps for each position of a sequence.
struct Cache {
    int heads;
    int key_size;
    int value_size;
};

struct Value {
    int width;
    int buffer = -1;  // from Plan::finish(); values that are never alive together share one
};

struct Buffer {
    int width;
    bool output_rows_only;  // used only after KeepOutputRows
};

// A model as a flat list of operations, built once and run for every batch. It holds no weights.
struct Plan {
    std::vector<Operation> operations;
    Table<ValueId, Value> values;
    Table<MatrixId, Tensor> matrices;
    Table<VectorId, Tensor> vectors;
    Table<RopeId, Rope> ropes;
    Table<CacheId, Cache> caches;
    std::vector<Buffer> buffers;
    ValueId result{};  // what a run returns: the logits, for a model

    ValueId add_value(int64_t width) { return values.add({static_cast<int>(width)}); }
    int width(ValueId value) const { return values[value].width; }

    // Call once, after the last operation: sets the result, adds KeepOutputRows and assigns buffers.
    void finish(ValueId final_value);
};

}  // namespace taruca
