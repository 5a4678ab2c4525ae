#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "plan/operations.h"
#include "plan/paging.h"
#include "tensor/tensor.h"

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

// Rotates 2 * frequencies.size() values of each head. Pair j turns by the float32 product
// position * frequencies[j], and is multiplied by the magnitude.
struct Rope {
    enum class Pairing { adjacent, half };  // pair j is (2j, 2j + 1), or (j, j + frequencies.size())
    Pairing pairing;
    std::vector<float> frequencies;
    float magnitude = 1;
    int first = 0;          // of the head's values that turn
    std::vector<int> axes;  // which of a row's coordinates each pair follows; if empty, the first

    // LongRoPE: in a text of more than `short_context` tokens, every row turns by these instead.
    std::vector<float> long_frequencies;
    int short_context = std::numeric_limits<int>::max();

    float angle(const Row& row, size_t pair) const {
        const float frequency = (row.text_length > short_context ? long_frequencies : frequencies)[pair];
        return static_cast<float>(row.position[axes.empty() ? 0 : axes[pair]]) * frequency;
    }
    void fields(auto visit) {
        visit(pairing, frequencies, magnitude, first, axes, long_frequencies, short_context);
    }
};

// What one attention layer keeps of a sequence: an entry for each position, or for each run of them.
struct Cache {
    int heads;
    int key_size;
    int value_size;
    int window = 0;          // if not 0, a row sees no index that is this far behind its own
    bool chunked = false;    // nor any before the last multiple of the window
    bool latent = false;     // only keys are kept, and a value is the start of its key
    bool symmetric = false;  // the window also hides what is as far ahead; with none, all that is ahead
    // A compressed cache has one entry for so many positions. The last row of each such run writes it.
    int stride = 1;
    PageKind kind = PageKind::full;  // from Plan::finish()
    bool gathered = false;           // its entries are read one by one, so each is best kept in one piece
    bool exact = false;              // it holds floats, whatever the other caches do

    void fields(auto visit) {
        visit(heads, key_size, value_size, window, chunked, latent, symmetric, stride, kind, gathered, exact);
    }

    TensorType stored_as(TensorType usual) const { return exact ? TensorType::f32 : usual; }
    int64_t numbers() const { return int64_t{heads} * (key_size + (latent ? 0 : value_size)); }  // an entry
    bool is_written_at(int index) const { return (index + 1) % stride == 0; }
    int first_visible(int index) const {
        if (window == 0) return 0;
        return chunked ? index - index % window : std::max(index - window + 1, 0);
    }

    // The head sizes for hadamard_transform(), which comes before a quantized cache's rounding.
    int mixed_key_size() const { return latent ? std::gcd(key_size, value_size) : key_size; }
    int mixed_value_size() const { return latent ? mixed_key_size() : value_size; }
};

// Throws unless the cache's heads are whole numbers of the type's blocks.
void require_whole_blocks(const Cache& cache, TensorType type);

// Where a Compress keeps the rows that it has yet to pool into `cache`: each row's keys, any gates with their
// bias, and its three coordinates.
Cache pending_cache(const Cache& cache, int key_width, bool gated);

// The floats that one recurrent operation keeps for a sequence, whatever its length.
struct RecurrentState {
    int heads;
    int rows;
    int columns;

    int64_t floats() const { return int64_t{heads} * rows * columns; }
    void fields(auto visit) { visit(heads, rows, columns); }
};

struct Value {
    int width;
    int buffer = -1;  // from Plan::finish(); values that are never alive together share one
};

struct Buffer {
    int width;
    bool output_rows_only;  // used only after KeepOutputRows
};

// A second result, such as the state that an MTP head starts from.
struct Hidden {
    ValueId value;
    bool all_rows;  // or only those that want logits; if all, no operation may read it after its last write
};

// A run of operations that a batch goes through. The first is the model; an MTP head or an encoder
// adds others.
struct Pass {
    int begin;
    int end;
    ValueId result;  // the logits, for a model
    std::optional<Hidden> hidden;
    bool encoder = false;  // for the rows before SequenceView::source_length
};

struct IndexRange {
    int first;
    int last;

    int size() const { return last + 1 - first; }
};

// How many entries a row attends to.
struct Kept {
    int chosen;       // by a selection
    IndexRange rest;  // of the same cache
    IndexRange nearby;

    int count() const { return chosen + rest.size() + nearby.size(); }
};

// A model as a flat list of operations, built once and run for every batch. It holds no weights.
struct Plan {
    std::vector<Operation> operations;
    Table<ValueId, Value> values;
    Table<MatrixId, Tensor> matrices;
    Table<VectorId, Tensor> vectors;
    Table<RopeId, Rope> ropes;
    Table<CacheId, Cache> caches;
    Table<StateId, RecurrentState> states;
    std::vector<Buffer> buffers;
    std::vector<Pass> passes;

    ValueId add_value(int64_t width) { return values.add({static_cast<int>(width)}); }
    int width(ValueId value) const { return values[value].width; }

    ValueId result() const { return passes.front().result; }
    Paging paging() const;
    std::optional<int> encoder_pass() const;
    Combine::Columns columns(const Combine& combine) const;
    IndexRange visible(const Attend& attend, const Row& row, int source_length) const;  // of entries
    IndexRange visible(CacheId id, const Row& row, int source_length = 0) const;
    Kept kept(const Attend& attend, const Row& row) const;  // of a gathered cache
    int key_head(const Scan& scan, int head) const;

    // Ends a pass with the operations appended since the last: adds KeepOutputRows, unless they have one,
    // and assigns buffers and kinds of page. Passes share weights and pages, but no values.
    void finish(ValueId final_value, std::optional<Hidden> hidden = {});
};

}  // namespace taruca
