#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "engine/page_pool.h"

namespace taruca {

// Remembers which tokens each computed page holds, for all requests. A node is one page, and the path to
// it spells the tokens before it. Only leaves may be partly filled.
//
// A sequence that uses a node's page uses those of all its ancestors too, and a node counts as less
// recently used than its parent. So the oldest unused node is always a leaf.
class PrefixTree {
public:
    struct Match {
        int length = 0;           // tokens
        std::vector<Page> pages;  // if the last is matched only in part, copy it before writing to it
    };

    explicit PrefixTree(PagePool& pool) : pool_(pool) {}
    PrefixTree(const PrefixTree&) = delete;
    PrefixTree& operator=(const PrefixTree&) = delete;

    // The longest start of `tokens` that is cached.
    Match find(std::span<const Token> tokens);

    // Records that a sequence's `pages` hold `tokens`. Where the tree already has an equal full page,
    // the sequence's own is exchanged for it.
    void insert(std::span<const Token> tokens, std::span<Page> pages);

    // Frees the least recently used page that no sequence uses. False if there is none.
    bool evict();

private:
    struct TokenOrder {
        using is_transparent = void;
        bool operator()(std::span<const Token> left, std::span<const Token> right) const {
            return std::ranges::lexicographical_compare(left, right);
        }
    };
    struct Node;
    using Nodes = std::list<Node>;
    using Children = std::map<std::vector<Token>, Nodes::iterator, TokenOrder>;  // no key starts another

    struct Node {
        Page page;
        Children* siblings;
        Children::iterator entry;  // its own, among the siblings
        Children children;
    };

    struct Closest {
        Nodes::iterator node;
        size_t shared = 0;  // tokens; if none, there is no node
    };

    static Closest closest_child(const Children& children, std::span<const Token> tokens);
    void remove_leaf(Nodes::iterator node);

    PagePool& pool_;
    Children roots_;
    Nodes nodes_;  // least recently used first
};

}  // namespace taruca
