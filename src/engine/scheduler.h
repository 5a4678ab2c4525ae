#pragma once

#include <optional>
#include <vector>

#include "engine/page_pool.h"
#include "engine/prefix_tree.h"
#include "plan/backend.h"

namespace taruca {

// Its owner appends a token whenever all the earlier ones are computed. The rest is the scheduler's.
struct Sequence {
    std::vector<Token> tokens;
    int computed = 0;           // how many tokens have their keys and values in `pages`
    std::vector<Page> pages;    // empty while it waits
    std::optional<int> reused;  // tokens found in the prefix tree when it first started
    int pauses = 0;

    int pending() const { return static_cast<int>(tokens.size()) - computed; }
};

struct PageCopy {
    Page from;
    Page to;
};

struct Step {
    std::vector<PageCopy> copies;  // to make first, in this order
    Batch batch;
    std::vector<Sequence*> sequences;  // by Row::sequence
};

// Decides which rows each step computes, and which pages they use. Sequences start in order of arrival.
// When pages run out, unused cache goes first, and then the latest arrival waits again.
class Scheduler {
public:
    explicit Scheduler(const Capacity& capacity);

    // The sequence must stay in place until it is removed, and must fit in the pages when alone.
    void add(Sequence& sequence) { queue_.push_back(&sequence); }

    // What it has computed stays in the prefix tree.
    void remove(Sequence& sequence);

    // One row for each sequence that is generating, then at most `prompt_rows` rows of prompts.
    // A sequence's last token wants logits.
    const Step& schedule(int prompt_rows);

    // Records that the scheduled step has been run.
    void account();

    const Step& last_step() const { return step_; }
    const PagePool& pool() const { return pool_; }
    void clear_cache();

private:
    bool start(Sequence& sequence);
    bool make_room_for_next_token(Sequence& sequence);
    void release_pages(Sequence& sequence);
    void add_rows(Sequence& sequence, int count);
    void cache(Sequence& sequence);
    Page allocate();

    int rows_;
    int most_running_;
    PagePool pool_;
    PrefixTree tree_{pool_};
    std::vector<Sequence*> queue_;  // in order of arrival
    int running_ = 0;               // the first so many of the queue hold pages
    Step step_;
};

}  // namespace taruca
