#include "engine/prefix_tree.h"

#include <cassert>

namespace taruca {
namespace {

std::span<const Token> page_tokens(std::span<const Token> tokens, size_t start) {
    return tokens.subspan(start, std::min<size_t>(page_positions, tokens.size() - start));
}

}  // namespace

PrefixTree::Match PrefixTree::find(std::span<const Token> tokens) {
    Match match;
    const Children* children = &roots_;
    auto parent = nodes_.end();
    while (match.length % page_positions == 0) {
        const auto [node, shared] = closest_child(*children, page_tokens(tokens, match.length));
        if (shared == 0) break;
        match.length += static_cast<int>(shared);
        match.pages.push_back(node->page);
        nodes_.splice(parent, nodes_, node);
        parent = node;
        children = &node->children;
    }
    return match;
}

void PrefixTree::insert(std::span<const Token> tokens, std::span<Page> pages) {
    Children* children = &roots_;
    auto parent = nodes_.end();
    for (size_t start = 0; start < tokens.size(); start += page_positions) {
        const std::span<const Token> key = page_tokens(tokens, start);
        Page& page = pages[start / page_positions];
        auto [node, shared] = closest_child(*children, key);
        if (shared < key.size()) {
            const bool extends_leaf = shared > 0 && shared == node->entry->first.size();
            if (extends_leaf) remove_leaf(node);
            node = nodes_.insert(parent, {.page = page, .siblings = children});
            node->entry = children->emplace(std::vector(key.begin(), key.end()), node).first;
            pool_.set_cached(page, true);
        } else if (shared == page_positions && page != node->page) {
            pool_.retain(node->page);
            pool_.release(page);
            page = node->page;
        }
        nodes_.splice(parent, nodes_, node);
        parent = node;
        children = &node->children;
    }
}

bool PrefixTree::evict() {
    const auto oldest =
        std::ranges::find_if(nodes_, [&](const Node& node) { return !pool_.is_used(node.page); });
    if (oldest == nodes_.end()) return false;
    remove_leaf(oldest);
    return true;
}

// In sorted order, the key that shares most with `tokens` is one of its two neighbours.
PrefixTree::Closest PrefixTree::closest_child(const Children& children, std::span<const Token> tokens) {
    Closest closest;
    const auto consider = [&](const Children::value_type& child) {
        const size_t shared = std::ranges::mismatch(tokens, child.first).in1 - tokens.begin();
        if (shared > closest.shared) closest = {child.second, shared};
    };
    const auto next = children.lower_bound(tokens);
    if (next != children.begin()) consider(*std::prev(next));
    if (next != children.end()) consider(*next);
    return closest;
}

void PrefixTree::remove_leaf(Nodes::iterator node) {
    assert(node->children.empty());
    pool_.set_cached(node->page, false);
    node->siblings->erase(node->entry);
    nodes_.erase(node);
}

}  // namespace taruca
