#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

namespace taruca {

// Limits which tokens one reply may go on with. It sees each token of the reply once, in order, and never
// has to take one back.
class Constraint {
public:
    virtual ~Constraint() = default;

    // Token t may come next if bit t % 64 of word t / 64 is set. Tokens past the end may not, but an empty
    // mask allows everything. Valid until the next call of any function here.
    virtual std::span<const uint64_t> allowed() = 0;

    // What the engine calls, for rules that weigh the model's own logits. Those stay valid through accept().
    virtual std::span<const uint64_t> allowed_given(std::span<const float> /*logits*/) { return allowed(); }

    // True for such rules. Otherwise the logits may stay on a GPU, and the engine calls allowed().
    virtual bool weighs_logits() const { return false; }

    virtual void accept(Token token) = 0;

    // For a drafter: what would be allowed after these further tokens, or anything if it cannot tell. It does
    // not throw, and changes nothing that the other functions give.
    virtual std::span<const uint64_t> allowed_after(std::span<const Token> /*draft*/) { return {}; }
};

}  // namespace taruca
