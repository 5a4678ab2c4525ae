#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/constraint.h"
#include "text/grammar/builder.h"

namespace taruca {

class Tokenizer;

// A compiled grammar, for one vocabulary. Any number of threads may share it.
class Grammar {
public:
    struct Parts;
    explicit Grammar(std::shared_ptr<Parts> parts) : parts_(std::move(parts)) {}

    // For one reply; it may outlive the grammar. Its functions throw an Error if given a token that was not
    // allowed, if the vocabulary cannot go on, or if the grammar proves too ambiguous to follow.
    // The reply may have begun with `text`, read as by matches(). Null if the grammar refuses that.
    std::unique_ptr<Constraint> start(std::string_view text = "") const;

    // Whether `text` is a whole reply. Control tokens that it spells count as those tokens.
    bool matches(std::string_view text) const;

    // One line for each keyword that a lenient schema had to drop.
    const std::vector<std::string>& warnings() const;

    size_t memory() const;  // bytes, with the masks that it remembers

private:
    std::shared_ptr<Parts> parts_;
};

// Compiles grammars for one tokenizer, which must outlive it, and remembers the latest. Any number of threads
// may call it. Compiling runs on the caller's thread, and holds no lock that a mask or another compilation
// needs.
class GrammarCompiler {
public:
    explicit GrammarCompiler(const Tokenizer& tokenizer);  // cheap: the first grammar indexes the vocabulary
    ~GrammarCompiler();

    std::shared_ptr<const Grammar> gbnf(std::string_view source) const;
    std::shared_ptr<const Grammar> regex(std::string_view pattern) const;
    std::shared_ptr<const Grammar> json_schema(const OrderedJson& schema,
                                               const SchemaOptions& options = {}) const;

    // `root` runs only if `key` is not remembered, so the key must hold all that it depends on.
    using Recipe = std::function<Piece(GrammarBuilder&)>;
    std::shared_ptr<const Grammar> build(std::string_view key, const Recipe& root) const;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace taruca
