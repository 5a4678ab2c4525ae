#include "text/grammar/grammar.h"

#include <nlohmann/json.hpp>

#include <list>
#include <utility>

#include "base/log.h"
#include "text/grammar/compiled.h"

namespace taruca {
namespace {

using grammar::Matcher;

constexpr size_t expression_bytes = 256 << 20;
constexpr size_t scout_bytes = 16 << 20;
constexpr int64_t scout_work = grammar::Budget::whole / 16;
constexpr size_t idle_bytes = 24 << 20;  // in one grammar's matchers
constexpr size_t cached_bytes = 96 << 20;
constexpr size_t cached_grammars = 64;

size_t idle_memory(const Grammar::Parts& parts) {
    size_t bytes = 0;
    for (const std::unique_ptr<Matcher>& matcher : parts.idle) bytes += matcher->memory();
    return bytes;
}

class GrammarConstraint final : public Constraint {
public:
    explicit GrammarConstraint(std::shared_ptr<Grammar::Parts> parts, int64_t work = grammar::Budget::whole,
                               size_t bytes = expression_bytes)
        : parts_(std::move(parts)), positions_{{parts_->root}} {
        if (const std::lock_guard lock(parts_->mutex); !parts_->idle.empty()) {
            matcher_ = std::move(parts_->idle.back());
            parts_->idle.pop_back();
        }
        if (!matcher_)
            matcher_ = std::make_unique<Matcher>(parts_->expressions, *parts_->index, parts_->reserved);
        matcher_->limit(work, bytes);
    }

    ~GrammarConstraint() override {
        const std::lock_guard lock(parts_->mutex);
        if (matcher_ && idle_memory(*parts_) + matcher_->memory() <= idle_bytes)
            parts_->idle.push_back(std::move(matcher_));
    }

    std::span<const uint64_t> allowed() override {
        const std::span<const uint64_t> mask = guarded([&] { return matcher_->mask(positions_); });
        if (mask.empty()) fail("the grammar needs text that no token of the model's vocabulary can spell");
        return mask;
    }

    void accept(Token token) override {
        Matcher::Positions next = guarded([&] { return matcher_->after_token(positions_, token); });
        if (next.empty()) fail(ErrorKind::internal, "the grammar does not allow token {} here", token);
        positions_ = std::move(next);
        trail_.clear();
        if (is_scouted_) unscouted_.push_back(token);
    }

    // A scout does it, since a wrong draft may lead where the grammar is too ambiguous to follow. It has
    // tighter limits, and once it meets one the reply goes on without it.
    std::span<const uint64_t> allowed_after(std::span<const Token> draft) override {
        if (!is_scouted_) return {};
        try {
            if (!scout_) {
                scout_ = std::make_unique<GrammarConstraint>(parts_, scout_work, scout_bytes);
                scout_->is_scouted_ = false;
                scout_->read(begun_);
            }
            for (const Token token : std::exchange(unscouted_, {})) scout_->accept(token);
            return scout_->mask_after(draft);
        } catch (const Error&) {
            is_scouted_ = false;
            scout_.reset();
            return {};
        }
    }

    bool read(std::string_view text) {
        begun_ = text;
        positions_ = guarded([&] { return matcher_->after_text(positions_, text); });
        return !positions_.empty();
    }

    bool may_end() const { return matcher_->may_end(positions_); }

private:
    struct Stride {
        Token token;
        Matcher::Positions positions;  // after it
    };

    std::span<const uint64_t> mask_after(std::span<const Token> draft) {
        return guarded([&] {
            trail_.erase(std::ranges::mismatch(trail_, draft, {}, &Stride::token).in1, trail_.end());
            const auto ahead = [&] { return trail_.empty() ? positions_ : trail_.back().positions; };
            for (const Token token : draft.subspan(trail_.size()))
                trail_.push_back({token, matcher_->after_token(ahead(), token)});
            return matcher_->mask(ahead());
        });
    }

    // A matcher that was stopped halfway is of no further use.
    template <class Action>
    std::invoke_result_t<Action> guarded(const Action& action) {
        try {
            if (matcher_) return action();
        } catch (const grammar::TooComplex&) {
            matcher_.reset();
        } catch (...) {
            matcher_.reset();
            throw;
        }
        fail("the grammar is too ambiguous to follow: it has too many ways to read the reply so far");
    }

    std::shared_ptr<Grammar::Parts> parts_;
    std::unique_ptr<Matcher> matcher_;
    Matcher::Positions positions_;
    std::string begun_;
    std::vector<Stride> trail_;  // of a scout's latest draft
    bool is_scouted_ = true;
    std::vector<Token> unscouted_;
    std::unique_ptr<GrammarConstraint> scout_;
};

}  // namespace

std::unique_ptr<Constraint> Grammar::start(std::string_view text) const {
    auto reply = std::make_unique<GrammarConstraint>(parts_);
    return reply->read(text) ? std::move(reply) : nullptr;
}

bool Grammar::matches(std::string_view text) const {
    GrammarConstraint reply(parts_);
    return reply.read(text) && reply.may_end();
}

const std::vector<std::string>& Grammar::warnings() const {
    return parts_->warnings;
}

size_t Grammar::memory() const {
    const std::lock_guard lock(parts_->mutex);
    return parts_->expressions.memory() + idle_memory(*parts_);
}

struct GrammarCompiler::Parts {
    using Entries = std::list<std::pair<std::string, std::shared_ptr<const Grammar>>>;

    explicit Parts(const Tokenizer& source) : tokenizer(source) {}

    // Makes `key` the latest and gives its grammar. If it has none, that becomes `fresh`, which may be null.
    std::shared_ptr<const Grammar> use(const std::string& key, std::shared_ptr<const Grammar> fresh) {
        Entries dropped;  // freed after the lock is released
        const std::lock_guard lock(mutex);
        auto entry = std::ranges::find(latest, key, &Entries::value_type::first);
        if (entry != latest.end()) {
            fresh = entry->second;
            latest.splice(latest.begin(), latest, entry);
        } else if (fresh) {
            latest.emplace_front(key, fresh);
        }
        // Grammars grow as they are used, so they are weighed every time.
        entry = latest.begin();
        for (size_t count = 0, bytes = 0; entry != latest.end(); ++entry) {
            bytes += entry->first.size() + entry->second->memory();
            if (++count > cached_grammars || bytes > cached_bytes) break;
        }
        dropped.splice(dropped.begin(), latest, entry, latest.end());
        return fresh;
    }

    std::shared_ptr<const Grammar> compile(const std::string& key, const Recipe& root) {
        if (auto known = use(key, nullptr)) return known;
        std::call_once(is_indexed, [&] { index = std::make_shared<TokenIndex>(tokenizer); });
        GrammarBuilder builder(index);
        try {
            return use(key, builder.finish(root(builder)));
        } catch (const grammar::TooComplex& error) {
            fail("the grammar as a whole {}", error.what());
        }
    }

    const Tokenizer& tokenizer;
    std::once_flag is_indexed;
    std::shared_ptr<const TokenIndex> index;
    std::mutex mutex;
    Entries latest;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer) : parts_(std::make_unique<Parts>(tokenizer)) {}
GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::gbnf(std::string_view source) const {
    return parts_->compile("gbnf " + std::string(source),
                           [&](GrammarBuilder& builder) { return builder.gbnf(source); });
}

std::shared_ptr<const Grammar> GrammarCompiler::regex(std::string_view pattern) const {
    return parts_->compile("regex " + std::string(pattern),
                           [&](GrammarBuilder& builder) { return builder.regex(pattern); });
}

std::shared_ptr<const Grammar> GrammarCompiler::json_schema(const OrderedJson& schema,
                                                            const SchemaOptions& options) const {
    return parts_->compile(
        fmt::format("schema {} {} {} {}\n{}", options.strict, options.closed, static_cast<int>(options.order),
                    printable(options.name),
                    schema.dump(-1, ' ', false, OrderedJson::error_handler_t::replace)),
        [&](GrammarBuilder& builder) { return builder.value(builder.schema(schema, options)); });
}

std::shared_ptr<const Grammar> GrammarCompiler::build(std::string_view key, const Recipe& root) const {
    return parts_->compile("built " + std::string(key), root);
}

}  // namespace taruca
