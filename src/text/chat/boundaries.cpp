#include "text/chat/boundaries.h"

#include <algorithm>
#include <set>

#include "text/chat/attachments.h"
#include "text/chat/opening.h"

namespace taruca::chat {

// Templates rewrite earlier turns when later ones come, so the only sure way is to render what may come.
std::vector<int> find_boundaries(const Dialect& dialect, std::vector<Turn> turns,
                                 const RenderOptions& options, const Tokenizer& tokenizer,
                                 std::span<const MediaSlot> slots, std::span<const Token> prompt) {
    if (is_continued(turns)) turns.pop_back();
    if (turns.empty() || prompt.empty()) return {};

    std::set<int> boundaries;
    const auto compare = [&](size_t kept, std::initializer_list<Turn> more) {
        std::vector<Turn> later(turns.begin(), turns.begin() + kept);
        later.insert(later.end(), more);
        try {
            const std::vector<Token> tokens =
                encode_slots(open_reply(dialect, std::move(later), options).prompt, slots, tokenizer).tokens;
            const auto shared =
                std::ranges::mismatch(prompt.first(prompt.size() - 1), tokens).in1 - prompt.begin();
            boundaries.insert(static_cast<int>(shared));
        } catch (const Error&) {
            return;  // no such prompt will come
        }
    };
    const Turn question = text_turn(Role::user, "QAsk");

    const size_t leading = turns.front().role == Role::system ? 1 : 0;
    compare(leading, {question});  // another conversation with the same system message and tools
    if (turns.size() > leading + 1 && turns.back().role == Role::user)
        compare(turns.size() - 1, {question});  // the last message, edited
    compare(turns.size(), {text_turn(Role::assistant, "QAnswer"), question});
    if (!options.tools.empty()) {
        const std::string& name = options.tools.front().name;
        const std::string id = call_id(*dialect.calls, name, 0);
        compare(turns.size(), {{.role = Role::assistant, .calls = {{id, name}}},
                               {.role = Role::tool, .call_id = id, .name = name}});
    }
    boundaries.erase(0);
    return {boundaries.begin(), boundaries.end()};
}

}  // namespace taruca::chat
