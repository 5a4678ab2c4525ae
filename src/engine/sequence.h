#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "base/units.h"
#include "engine/kv_cache/keys.h"
#include "engine/request.h"
#include "plan/batch.h"

namespace taruca {

// A text that a model is prefilling or decoding.
struct Sequence {
    static constexpr int nowhere = std::numeric_limits<int>::max();

    struct Load {
        Address file;
        Page page;
    };

    explicit Sequence(std::vector<Token> text, std::vector<EmbeddingSpan> given = {},
                      std::vector<float> scales = {}, int source = 0, std::string salt = {});

    // The owner's. It appends a token whenever all the earlier ones are computed.
    std::vector<Token> tokens;
    std::vector<EmbeddingSpan> embeddings;
    std::vector<float> lora_scales;
    int source_length;       // see Request
    std::string cache_salt;  // likewise
    Keys keys;
    std::vector<int> marks;  // lengths that deserve a snapshot
    bool use_cache = true;
    int unscored = nowhere;    // the first row of the prompt whose logits are still wanted
    std::vector<Token> draft;  // the proposed next tokens, during one step

    // The pager's.
    bool running = false;
    int computed = 0;         // how many tokens its pages hold
    int cached = 0;           // how many they held when it last started; see PageLayout::overlaps
    PageTables tables;        // the state's has at most one page
    std::vector<Load> loads;  // pages that are still on disk
    int offered = 0;          // runs of page_positions that the tree has been given
    int64_t start_time = 0;
    std::optional<Stopwatch> started;
    std::optional<int> reused;  // tokens found in the tree when it first started

    // The scheduler's.
    bool held = false;
    bool is_long = false;  // it has outgrown PageLayout::short_context
    int preemptions = 0;
    int overtaken = 0;           // by later arrivals, while it waited
    Sequence* leader = nullptr;  // it waits for this one to compute the first `awaited` tokens
    int awaited = 0;
    int urgent = 0;  // the fewest tokens that it, or one that waits for it, has left to prefill

    int size() const { return static_cast<int>(tokens.size()); }
    int pending() const { return size() - computed; }
    int first_output() const { return std::min(unscored, size() - 1); }
    bool ready() const { return running && !held && loads.empty(); }

    // Rows that see each other are a group, and run in one step. Any other row is a group of its own.
    int end_of_group(int index) const;
    int start_of_group(int index) const;
    int min_step() const { return end_of_group(computed) - computed; }

    // These reach into the draft too.
    Token token(int index) const { return index < size() ? tokens[index] : draft[index - size()]; }
    Row row(int index, int number) const;

    SequenceView view() const;

    void append(Token token) {
        tokens.push_back(token);
        keys.append(token);
    }

private:
    // How far positions lag behind indices after each number of spans: an image has more rows than positions.
    std::vector<int> lags_;
};

// One sequence's share of a step: `count` rows of its text, and then any of its draft.
struct Part {
    struct Save {
        int length;  // the state after so many positions
        Page page;
    };

    Sequence* sequence;
    int first;
    int count;
    int room = 0;             // for rows of a draft
    std::vector<Save> saves;  // in order
    int kept = 0;             // after the run, the rows that stand: its own, and those of the accepted draft

    int end() const { return first + count; }
    int accepted() const { return kept - count; }

    // Adds the rows from index `from` up to `to`. The state before them must be the sequence's, or a save.
    void add_rows(Batch& batch, int from, int to) const;
};

}  // namespace taruca
