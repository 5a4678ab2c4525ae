#include "engine/speculative/block_drafter.h"

// A block is the text's last token and a mask for each token of the draft. Its rows write to the head's cache
// just where the model's pass will write next, so nothing has to be undone.
namespace taruca {
namespace {

constexpr int block_pass = 1;
constexpr int codes_pass = 2;

// What a selector needs of one mask's row.
struct Shortlist {
    std::vector<Token> tokens;
    std::vector<float> scores;
    std::vector<float> gate;  // [rank]
};

class BlockDrafter : public Drafter {
public:
    BlockDrafter(const EngineSetup& setup, DraftSampler& sampler)
        : model_(setup.model), head_(setup.speculation.head), draft_sampler_(sampler) {}

    Prospect prospect(const Generation& /*generation*/, int max) const override {
        return {.longest = std::min(max, head_.block_size - 1), .at_once = true};
    }

    Work draft(std::span<Part> parts, int /*backlog_rows*/) override {
        Batch batch{.pass = block_pass};
        for (const Part& part : parts) {
            if (part.room > 0) add_block(batch, part);
        }
        std::span<const float> logits = model_.executor->run(batch);
        std::span<const float> gates = model_.executor->hidden();
        const size_t width = draft_sampler_.width();
        const size_t rank = gates.size() / (logits.size() / width);
        std::vector<std::vector<Shortlist>> shortlists(parts.size());
        for (size_t index = 0; index < parts.size(); ++index) {
            Generation& generation = Generation::of(parts[index]);
            for (int mask = 0; mask < parts[index].room; ++mask) {
                if (head_.candidates > 0) {
                    shortlists[index].push_back(shortlist(logits.first(width), gates.first(rank)));
                } else if (draft_sampler_.goes_on(parts[index])) {
                    draft_sampler_.sample(generation, logits.first(width));
                }
                logits = logits.subspan(width);
                gates = gates.subspan(rank);
            }
        }
        for (size_t index = 0; index < parts.size(); ++index) {
            if (!shortlists[index].empty()) select(parts[index], shortlists[index]);
        }
        return {1, static_cast<int>(batch.rows.size())};
    }

    void observe(std::span<const Part> /*parts*/, const Batch& /*batch*/) override {}
    void forget(RequestId /*id*/) override {}

private:
    void add_block(Batch& batch, const Part& part) const {
        Row row = part.sequence->row(part.first, static_cast<int>(batch.sequences.size()));
        for (int offset = 0; offset <= part.room; ++offset) {
            row.wants_logits = offset > 0;
            row.last_visible = head_.causal ? row.index : part.first + part.room;
            batch.rows.push_back(row);
            row.token = head_.mask;
            ++row.index;
            for (int& coordinate : row.position) ++coordinate;
        }
        batch.sequences.push_back(part.sequence->view());
    }

    Shortlist shortlist(std::span<const float> logits, std::span<const float> gate) {
        Shortlist list{.gate = {gate.begin(), gate.end()}};
        try {
            for (const Candidate& candidate : sampler_.best(logits, head_.candidates)) {
                list.tokens.push_back(draft_sampler_.token_at(candidate.token));
                list.scores.push_back(candidate.logit);
            }
        } catch (const Error&) {
            return {};  // which ends the draft
        }
        return list;
    }

    // [tokens][as the first of a pair, as the second][rank]
    std::vector<float> codes_of(std::span<const Token> tokens, const SequenceView& view) const {
        std::vector<float> codes;
        Batch batch{.sequences = {view}, .pass = codes_pass};
        for (size_t index = 0; index < tokens.size(); ++index) {
            batch.rows.push_back(text_row(tokens[index], 0, 0, false));
            if (std::ssize(batch.rows) < model_.layout.capacity.rows && index + 1 < tokens.size()) continue;
            model_.executor->run(batch);
            std::ranges::copy(model_.executor->hidden(), std::back_inserter(codes));
            batch.rows.clear();
        }
        return codes;
    }

    // A candidate gains the product of the gate, its own code and that of the token before it.
    void select(const Part& part, std::span<Shortlist> lists) {
        Generation& generation = Generation::of(part);
        std::vector<Token> tokens{generation.tokens.back()};
        for (const Shortlist& list : lists)
            tokens.insert(tokens.end(), list.tokens.begin(), list.tokens.end());
        const std::vector<float> codes = codes_of(tokens, generation.view());
        const size_t rank = codes.size() / tokens.size() / 2;
        size_t before = 0;
        for (size_t first = 1; Shortlist & list : lists) {
            for (size_t index = 0; index < list.tokens.size(); ++index) {
                for (size_t column = 0; column < rank; ++column) {
                    list.scores[index] += list.gate[column] * codes[2 * before * rank + column] *
                                          codes[(2 * (first + index) + 1) * rank + column];
                }
            }
            draft_sampler_.sample(generation, list.scores, list.tokens);
            if (!draft_sampler_.goes_on(part)) return;
            const auto chosen = std::ranges::find(list.tokens, generation.draft.back());
            if (chosen == list.tokens.end()) return;  // look-up's, for which there is no code
            before = first + (chosen - list.tokens.begin());
            first += list.tokens.size();
        }
    }

    Runnable model_;
    HeadFacts head_;
    DraftSampler& draft_sampler_;
    Sampler sampler_;
};

}  // namespace

std::unique_ptr<Drafter> make_block_drafter(const EngineSetup& setup, DraftSampler& sampler) {
    return std::make_unique<BlockDrafter>(setup, sampler);
}

}  // namespace taruca
