#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "text/grammar/expressions.h"
#include "text/grammar/token_index.h"

namespace taruca::grammar {

// Where a reply stands, which may be inside a character.
struct Position {
    Expression rest = nothing;
    uint32_t bits = 0;    // of the character so far
    uint8_t missing = 0;  // its bytes that are still to come
    uint8_t length = 0;   // all its bytes; 0 once they cannot matter, and `rest` is then what follows it

    uint64_t key() const { return uint64_t{rest} << 32 | bits << 8 | missing << 4 | length; }
};

// Follows one grammar over bytes and tokens, and remembers what it learns: an automaton over bytes that is
// built as far as masks need it, and the masks. It serves one reply at a time.
class Matcher {
public:
    // `reserved` are text tokens that the grammar names, and that therefore never count as their bytes.
    Matcher(Expressions expressions, const TokenIndex& index, SymbolSet reserved);

    // More than one position only where a token counts both whole and as bytes that stop inside a character.
    using Positions = std::vector<Position>;

    // These give no positions if the grammar refuses.
    Positions after_token(const Positions& positions, Token token);
    Positions after_text(Positions positions, std::string_view text);  // control tokens may count as either

    bool may_end(const Positions& positions) const;

    // Empty if no token can follow. Valid until the next call.
    std::span<const uint64_t> mask(const Positions& positions);

    size_t memory() const;

    // For each call, and for the expressions. Beyond either it throws TooComplex.
    void limit(int64_t work, size_t bytes);

private:
    // Any `length` characters of these may come next.
    struct Run {
        Sketch characters;
        uint8_t length = 0;
    };

    struct MatchState {
        Position position;
        uint32_t row = 0;  // where its 256 entries start in transitions_; 0 until it is entered
        Run run;
    };

    void begin_step();
    Position step(Position position, uint8_t byte);
    Position step_inside(Position position);
    Positions advance(const Positions& positions, std::string_view bytes, Token token);
    uint32_t state_of(Position position);
    Run find_run(Expression expression);
    MatchState enter(uint32_t state);
    template <bool starts_full>
    void visit(const TokenIndex::Node& parent, uint32_t state, uint64_t* mask);
    const std::vector<uint64_t>& mask_at(Position position);

    Expressions expressions_;
    const TokenIndex& index_;
    SymbolSet reserved_;
    std::vector<MatchState> states_;
    std::unordered_map<uint64_t, uint32_t> state_numbers_;
    std::vector<uint32_t> transitions_;
    std::unordered_map<uint64_t, std::vector<uint64_t>> masks_;
    std::vector<uint64_t> joined_;
    int64_t max_work_ = 0;
    size_t max_bytes_ = 0;
};

}  // namespace taruca::grammar
