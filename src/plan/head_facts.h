#pragma once

#include <vector>

#include "base/token.h"

namespace taruca {

// What the engine needs to know of a drafter's head, beyond its passes.
struct HeadFacts {
    std::vector<Token> tokens;  // that its logits are for; empty for the model's whole vocabulary

    // Of DFlash.
    int block_size = 0;
    Token mask = 0;
    bool causal = false;  // a block's rows do not see those after them
    int candidates = 0;   // for each row, of which a further pass gives the codes; 0 without a selector
};

}  // namespace taruca
