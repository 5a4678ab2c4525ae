#include "engine/kv_cache/pager.h"

#include <utility>

#include "base/units.h"

namespace taruca {
namespace {

using enum PageKind;

constexpr int min_snapshot_interval = 2048;
constexpr int windows_between_snapshots = 8;

}  // namespace

PrefixTree::Match Pager::find(const Sequence& sequence) const {
    // Layers may share one cache for a group's rows, so that a part of a group is of no use.
    for (int limit = sequence.use_cache ? sequence.first_output() : 0;;) {
        PrefixTree::Match match = tree_.find(sequence.keys, limit);
        limit = sequence.start_of_group(match.length);
        if (limit != match.length) continue;
        // The row must lie in a page that the sequence copies.
        const int earlier = limit - (limit % page_positions == 1 ? 2 : 1);
        if (!layout_.overlaps || earlier <= 0 || sequence.start_of_group(earlier) != earlier) return match;
        PrefixTree::Match shorter = tree_.find(sequence.keys, earlier);
        shorter.overlaps = true;
        shorter.known = match.known > match.length ? match.known : 0;
        return shorter.length == earlier ? shorter : match;
    }
}

bool Pager::start(Sequence& sequence, const PrefixTree::Match& match, int promised) {
    // Finished pages in memory are shared. The others leave holes.
    for (const PageKind kind : page_kinds) {
        std::vector<Page>& table = sequence.tables[kind];
        if (kind == windowed && layout_.has(kind))
            table.assign(layout_.first_window_page(match.length), no_page);
        for (const PrefixTree::Source& source : match.sources[kind]) {
            const bool finished =
                kind == state || std::ssize(table) < match.length / layout_.paging.positions[kind];
            table.push_back(finished ? source.page : no_page);
            if (table.back() != no_page) tree_.pool(kind).retain(source.page);
        }
        if (layout_.has(kind) && is_kept_whole(kind))
            table.resize(layout_.paging.pages_for(kind, sequence.size()), no_page);
    }
    sequence.computed = match.length;

    const int behind = layout_.has(windowed) ? layout_.first_window_page(match.length) : 0;
    const auto is_short_of = [&](PageKind kind) {
        const auto holes = std::ranges::count(sequence.tables[kind], no_page);
        return holes + (kind == windowed ? windowed_growth(sequence) + promised - behind : 0) >
               available(kind);
    };
    if (std::ranges::any_of(page_kinds, is_short_of)) {
        release(sequence);
        return false;
    }
    for (const PageKind kind : page_kinds) fill(sequence, kind, match);
    // Two texts part here, so a third may well.
    if (match.known > match.length) sequence.marks.push_back(match.known);
    sequence.running = true;
    sequence.cached = match.length + (match.overlaps ? 1 : 0);
    sequence.offered = match.length / page_positions;
    sequence.start_time = clock_;
    if (!sequence.started) sequence.started.emplace();
    if (!sequence.reused) sequence.reused = match.length;
    return true;
}

int Pager::windowed_growth(const Sequence& sequence) const {
    if (!layout_.has(windowed)) return 0;
    const int max = std::min(pages_for(layout_.paging.window - 1) + 1, pages_for(sequence.size()));
    const auto held = std::ssize(sequence.tables.windowed) - layout_.first_window_page(sequence.computed);
    return std::max(max - static_cast<int>(held), 0);
}

bool Pager::load_page(Sequence& sequence) {
    const Sequence::Load& load = sequence.loads.back();
    std::vector<std::byte> bytes(layout_.bytes[load.file.kind]);
    if (!disk_->read(load.file, bytes)) {
        if (sequence.preemptions == 0) sequence.reused.reset();
        return false;
    }
    executor_.write_page(load.file.kind, load.page, bytes);
    sequence.loads.pop_back();
    if (sequence.loads.empty()) offer_everything(sequence);
    return true;
}

int Pager::rows_that_fit(const Sequence& sequence, int count) const {
    if (layout_.has(state) && !owns_state(sequence) && available(state) == 0) return 0;
    const int length = length_that_fits(sequence, sequence.computed + count);
    return std::max(sequence.start_of_group(length) - sequence.computed, 0);
}

Part Pager::reserve(Sequence& sequence, int count) {
    Part part{.sequence = &sequence, .first = sequence.computed, .count = count, .kept = count};
    grow(sequence, part.end());
    if (!layout_.has(state)) return part;

    if (owns_state(sequence)) {
        part.saves.push_back({part.end(), sequence.tables.state.front()});
        tree_.pool(state).retain(part.saves.front().page);
    } else {
        part.saves.push_back({part.end(), tree_.allocate(state, 1).front()});
    }
    const std::vector<Snapshot> wanted = snapshots(sequence, part.first, part.end() - 1);
    for (auto snapshot = wanted.rbegin(); snapshot != wanted.rend() && optional_states() > 0; ++snapshot) {
        part.saves.insert(part.saves.begin(), {snapshot->length, tree_.allocate(state, 1).front()});
    }
    return part;
}

void Pager::reserve_draft(Part& part, int count) {
    if (layout_.has(state)) count = std::min(count, optional_states());
    part.room = length_that_fits(*part.sequence, part.end() + count) - part.end();
    grow(*part.sequence, part.end() + part.room);
    if (!layout_.has(state)) return;
    for (int length = part.end(); const Page page : tree_.allocate(state, part.room)) {
        part.saves.push_back({++length, page});
    }
}

void Pager::account(Part& part) {
    Sequence& sequence = *part.sequence;
    sequence.computed = part.first + part.kept;
    clock_ += part.kept;
    for (const Page page : sequence.tables.state) tree_.pool(state).release(page);
    sequence.tables.state.clear();

    const std::vector<Snapshot> taken = snapshots(sequence, part.first, sequence.computed);
    // Others can use a prompt at once. A reply is offered page by page, to keep its steps cheap.
    if (part.count > 1 || !taken.empty() || sequence.computed / page_positions > sequence.offered) {
        offer_whole_kinds(sequence, sequence.offered * page_positions);
    }
    for (const Snapshot& snapshot : taken) offer_window(sequence, snapshot);
    for (auto [length, page] : part.saves) {
        const auto snapshot = std::ranges::find(taken, length, &Snapshot::length);
        if (snapshot != taken.end()) page = tree_.offer(sequence.keys, state, length, page, snapshot->worth);
        if (length == sequence.computed) {
            sequence.tables.state.push_back(page);
        } else {
            tree_.pool(state).release(page);
        }
    }
    part.saves.clear();

    if (!layout_.has(windowed)) return;
    const int first_kept = layout_.first_window_page(sequence.computed);
    for (int page = layout_.first_window_page(part.first); page < first_kept; ++page) {
        tree_.pool(windowed).release(std::exchange(sequence.tables.windowed[page], no_page));
    }
}

void Pager::abandon(Part& part) {
    for (const Part::Save& save : part.saves) tree_.pool(state).release(save.page);
    part.saves.clear();
    part.sequence->use_cache = false;
}

void Pager::stop(Sequence& sequence) {
    if (sequence.loads.empty()) offer_everything(sequence);
    release(sequence);
}

// For drafts and snapshots, which a sequence can do without. They leave the cache its best third of the pool.
int Pager::optional_states() const {
    const PagePool& pool = tree_.pool(state);
    return pool.available_count() - std::min(pool.held_count() - pool.used_count(), pool.size() / 3);
}

int Pager::length_that_fits(const Sequence& sequence, int length) const {
    for (const PageKind kind : page_kinds) {
        if (!layout_.has(kind) || kind == state) continue;
        const int64_t pages = std::ssize(sequence.tables[kind]) + available(kind);
        length = static_cast<int>(std::min<int64_t>(length, pages * layout_.paging.positions[kind]));
    }
    return length;
}

// If so, the next state can take its place.
bool Pager::owns_state(const Sequence& sequence) const {
    return !sequence.tables.state.empty() && tree_.pool(state).has_one_holder(sequence.tables.state.front());
}

// What another sequence left in a page's gaps must reach neither the disk nor a drafter.
void Pager::wipe(PageKind kind, Page page) {
    if (layout_.has_gaps) executor_.write_page(kind, page, std::vector<std::byte>(layout_.bytes[kind]));
}

void Pager::grow(Sequence& sequence, int length) {
    for (const PageKind kind : page_kinds) {
        if (!layout_.has(kind) || kind == state) continue;
        std::vector<Page>& table = sequence.tables[kind];
        const int missing = layout_.paging.pages_for(kind, length) - static_cast<int>(table.size());
        if (missing <= 0) continue;
        for (const Page page : tree_.allocate(kind, missing)) wipe(kind, table.emplace_back(page));
    }
}

// Gives the holes in a starting sequence's table pages of their own.
void Pager::fill(Sequence& sequence, PageKind kind, const PrefixTree::Match& match) {
    if (!layout_.has(kind)) return;
    const auto table = std::span(sequence.tables[kind])
                           .subspan(kind == windowed ? layout_.first_window_page(match.length) : 0);
    const std::vector<Page> fresh =
        tree_.allocate(kind, static_cast<int>(std::ranges::count(table, no_page)));
    auto next = fresh.begin();
    for (size_t index = 0; index < table.size(); ++index) {
        if (table[index] != no_page) continue;
        table[index] = *next++;
        if (index >= match.sources[kind].size()) {
            wipe(kind, table[index]);
            continue;
        }
        // If the very page to be copied has just been evicted, its contents are still there.
        const PrefixTree::Source& source = match.sources[kind][index];
        if (source.file) {
            sequence.loads.push_back({*source.file, table[index]});
        } else if (source.page != table[index]) {
            executor_.copy_page(kind, source.page, table[index]);
        }
    }
}

// In order. Those at intervals are a last resort, and worth less than any mark of the same request.
std::vector<Pager::Snapshot> Pager::snapshots(const Sequence& sequence, int after, int up_to) const {
    std::vector<Snapshot> found;
    if (!sequence.use_cache) return found;
    for (const int mark : sequence.marks) {
        if (mark > after && mark <= up_to) found.push_back({mark, clock_ + mark});
    }
    const int64_t interval = std::max<int64_t>(
        min_snapshot_interval,
        round_up(int64_t{layout_.paging.window} * windows_between_snapshots, page_positions));
    for (int64_t length = round_up(after + 1, interval); length <= up_to; length += interval) {
        found.push_back({static_cast<int>(length), sequence.start_time + length / interval});
    }
    std::ranges::sort(found, {}, [](const Snapshot& one) { return std::pair(one.length, -one.worth); });
    found.erase(std::ranges::unique(found, {}, &Snapshot::length).begin(), found.end());
    return found;
}

// The pages from the one that holds position `from`.
void Pager::offer_whole_kinds(Sequence& sequence, int from) {
    if (!sequence.use_cache) return;
    for (const PageKind kind : page_kinds) {
        if (!layout_.has(kind) || !is_kept_whole(kind)) continue;
        const int positions = layout_.paging.positions[kind];
        for (int page = from / positions; page * positions < sequence.computed; ++page) {
            const int length = std::min((page + 1) * positions, sequence.computed);
            Page& own = sequence.tables[kind][page];
            own = tree_.offer(sequence.keys, kind, length, own, clock_ + sequence.computed);
        }
    }
    sequence.offered = sequence.computed / page_positions;
}

void Pager::offer_window(Sequence& sequence, const Snapshot& snapshot) {
    if (!layout_.has(windowed)) return;
    for (int page = layout_.first_window_page(snapshot.length); page < pages_for(snapshot.length); ++page) {
        Page& own = sequence.tables.windowed[page];
        const int length =
            std::min((page + 1) * page_positions, own == no_page ? snapshot.length : sequence.computed);
        own = tree_.offer(sequence.keys, windowed, length, own, snapshot.worth);
    }
}

// Its pages and its present state, and a new lease for the snapshots at its marks.
void Pager::offer_everything(Sequence& sequence) {
    if (!sequence.use_cache || sequence.computed == 0) return;
    offer_whole_kinds(sequence, 0);
    for (const int mark : sequence.marks) {
        if (mark >= sequence.computed) continue;
        offer_window(sequence, {mark, clock_ + mark});
        tree_.offer(sequence.keys, state, mark, no_page, clock_ + mark);
    }
    const int64_t worth = clock_ + sequence.computed;
    offer_window(sequence, {sequence.computed, worth});
    for (Page& page : sequence.tables.state)
        page = tree_.offer(sequence.keys, state, sequence.computed, page, worth);
}

void Pager::release(Sequence& sequence) {
    for (const PageKind kind : page_kinds) {
        for (const Page page : sequence.tables[kind]) {
            if (page != no_page) tree_.pool(kind).release(page);
        }
        sequence.tables[kind].clear();
    }
    sequence.loads.clear();
    sequence.computed = 0;
    sequence.running = false;
}

}  // namespace taruca
