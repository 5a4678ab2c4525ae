#include "protocols/reply_writer.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <ctime>

#include "base/utf8.h"

namespace taruca {
namespace {

// Member by member, since a list in braces costs several times as much, and a reply may have millions.
OrderedJson scored_json(const ReplySetup& setup, const ScoredToken& scored) {
    const Tokenizer& tokenizer = *setup.tokenizer;
    const std::string_view bytes = tokenizer.bytes(scored.token);
    OrderedJson::object_t entry;
    entry.reserve(5);
    entry.emplace_back("id", scored.token);
    entry.emplace_back("token", token_text(tokenizer, scored.token));
    entry.emplace_back("bytes", std::vector<uint8_t>(bytes.begin(), bytes.end()));
    entry.emplace_back("logprob", finite_logprob(scored.log_probability));
    if (setup.with_probs) entry.emplace_back("prob", std::exp(scored.log_probability));
    return entry;
}

OrderedJson logprob_json(const ReplySetup& setup, const Probabilities& step) {
    OrderedJson entry = scored_json(setup, step.chosen);
    OrderedJson& top = entry[setup.with_probs ? "top_probs" : "top_logprobs"] = OrderedJson::array();
    for (const ScoredToken& candidate : step.top) top.push_back(scored_json(setup, candidate));
    return entry;
}

OrderedJson usage_json(const Usage& usage) {
    return {{"prompt_tokens", usage.prompt_tokens},
            {"completion_tokens", usage.reply_tokens},
            {"total_tokens", usage.prompt_tokens + usage.reply_tokens},
            {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
            {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

double ratio(double amount, double divisor) {
    return divisor > 0 ? amount / divisor : 0;
}

}  // namespace

ReplyWriter::ReplyWriter(ReplySetup setup) : setup_(std::move(setup)), created_(std::time(nullptr)) {}

void ReplyWriter::take(const ReplyEvent& event) {
    write(event);
    if (finished()) end();
}

void ReplyWriter::fail(const ApiError& error) {
    emit(error_body(error, Dialect::openai));
}

void ReplyWriter::emit(const OrderedJson& data) {
    if (!streams()) return;
    output_.add_text("data: ");
    output_.add(data);
    output_.add_text("\n\n");
}

void ReplyWriter::emit_typed(const OrderedJson& data) {
    if (streams()) output_.add_text(fmt::format("event: {}\n", data["type"].get<std::string>()));
    emit(data);
}

OrderedJson ReplyWriter::logprobs_in_place(std::span<const Probabilities> tokens) {
    return output_.list(tokens.size(),
                        [this, tokens](size_t index) { return logprob_json(setup_, tokens[index]); });
}

OrderedJson ReplyWriter::logprobs_json(std::span<const Probabilities> tokens) const {
    OrderedJson result = OrderedJson::array();
    for (const Probabilities& step : tokens) result.push_back(logprob_json(setup_, step));
    return result;
}

void ReplyWriter::end_completion(OrderedJson reply, const JsonOutput::Element& choice) {
    reply["usage"] = usage_json(usage());
    reply["timings"] = timings_json(usage());
    if (setup_.with_usage) emit(reply);
    if (streams()) return output_.add_text("data: [DONE]\n\n");
    reply["choices"] = output_.list(choices().size(), choice);
    output_.add(reply);
}

bool ReplyWriter::add_progress(OrderedJson& chunk, const Update& update) const {
    if (setup_.with_timings) chunk["timings"] = timings_json(usage());
    if (!setup_.with_progress || !update.progress) return false;
    chunk["prompt_progress"] = {{"total", update.progress->total},
                                {"cache", update.progress->reused},
                                {"processed", update.progress->done},
                                {"time_ms", std::lround(update.progress->seconds * 1000)}};
    return true;
}

OrderedJson timings_json(const Usage& usage) {
    const int64_t computed = usage.prompt_tokens - usage.cached_tokens;
    OrderedJson timings = {{"cache_n", usage.cached_tokens},
                           {"prompt_n", computed},
                           {"prompt_ms", usage.prefill_seconds * 1000},
                           {"prompt_per_token_ms", ratio(usage.prefill_seconds * 1000, computed)},
                           {"prompt_per_second", ratio(computed, usage.prefill_seconds)},
                           {"predicted_n", usage.reply_tokens},
                           {"predicted_ms", usage.decode_seconds * 1000},
                           {"predicted_per_token_ms", ratio(usage.decode_seconds * 1000, usage.timed_tokens)},
                           {"predicted_per_second", ratio(usage.timed_tokens, usage.decode_seconds)}};
    if (usage.drafted_tokens > 0) {
        timings.update({{"draft_n", usage.drafted_tokens}, {"draft_n_accepted", usage.accepted_tokens}});
    }
    return timings;
}

OrderedJson parse_arguments(const std::string& arguments) {
    try {
        OrderedJson input = parse_ordered_json(arguments, "a call's arguments");
        return input.is_object() ? input : OrderedJson::object();
    } catch (const Error&) {
        return OrderedJson::object();
    }
}

std::string token_text(const Tokenizer& tokenizer, Token token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (is_valid_utf8(bytes)) return std::string(bytes);
    std::string text = "bytes:";
    for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    return text;
}

double finite_logprob(float logprob) {
    return std::isfinite(logprob) ? logprob : -9999;
}

}  // namespace taruca
