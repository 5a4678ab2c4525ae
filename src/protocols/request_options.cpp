#include "protocols/request_options.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <random>
#include <utility>

#include "llm/llm.h"

namespace taruca {
namespace {

constexpr size_t max_stop_strings = 256;
constexpr size_t max_text_bytes = 4096;  // of a stop string, a biased text or a salt

// `name` is a token's id, or a text whose tokens all get the bias.
void add_bias(std::vector<LogitBias>& biases, const Field& name, const Field& amount, const Llm& model) {
    constexpr float ban = -std::numeric_limits<float>::infinity();
    const bool banned = amount.is_flag() && !amount.flag();
    const float bias = banned ? ban : static_cast<float>(amount.number(-1e6, 1e6));
    if (!name.is_text()) return biases.push_back({read_token(name, model), bias});
    if (name.text().size() > max_text_bytes) name.wrong(fmt::format("at most {} bytes long", max_text_bytes));
    if (std::ssize(biases) > 2 * model.vocabulary_size) name.refuse("too many tokens have a bias");
    for (const Token token : model.tokenizer.encode(name.text(), {.add_special = false}))
        biases.push_back({token, bias});
}

// OpenAI's {"15043": 1}, or llama-server's [[15043, 1], ["Hello", false]].
void read_biases(std::vector<LogitBias>& biases, const Field& field, const Llm& model) {
    if (!field.is_object()) {
        for (const Field& pair : field.items()) add_bias(biases, pair.list().item(0), pair.item(1), model);
    } else {
        for (const auto& [key, value] : field.json().items()) {
            int64_t id = 0;
            const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
            const OrderedJson name =
                error == std::errc() && *end == '\0' ? OrderedJson(id) : OrderedJson(key);
            const std::string path = fmt::format("{}[{}]", field.path(), quote(key));
            add_bias(biases, Field(&name, path), Field(&value, path), model);
        }
    }
    if (biases.size() > static_cast<size_t>(model.vocabulary_size) * 2)
        field.refuse("it names too many tokens");
}

// A string or a list of them. Empty ones are dropped.
std::vector<std::string> read_texts(const Field& field, size_t max, size_t longest) {
    std::vector<std::string> texts;
    const auto add = [&](const Field& text) {
        if (text.text().size() > longest) text.wrong(fmt::format("at most {} bytes long", longest));
        if (!text.text().empty()) texts.push_back(text.text());
        if (texts.size() > max) field.refuse(fmt::format("it may hold at most {} strings", max));
    };
    if (field.is_text()) {
        add(field);
    } else {
        for (const Field& text : field.items()) add(text);
    }
    return texts;
}

// -1 asks for a random one, also as llama.cpp's unsigned form of it.
uint64_t read_seed(const Field& field, std::optional<uint64_t> fallback) {
    using Limits = std::numeric_limits<int64_t>;
    if (!field && fallback) return *fallback;
    const int64_t seed = field ? field.integer(Limits::min(), Limits::max()) : -1;
    return seed == -1 || seed == UINT32_MAX ? std::random_device()() : static_cast<uint64_t>(seed);
}

// A list of names, or a string of letters.
std::vector<SamplerStep> read_order(const Field& list) {
    std::string names;
    for (const std::string& name : read_texts(list, 64, 64)) names += name + ";";
    try {
        return list.is_text() ? steps_from_letters(list.text()) : steps_from_names(names);
    } catch (const Error& error) {
        list.refuse(error.what());
    }
}

// Fields of other servers that would change the reply. Clients often send them switched off.
void refuse_missing_features(const Field& body) {
    constexpr std::pair<std::string_view, std::string_view> features[] = {
        {"use_beam_search", "ask for several replies with 'n' and 'logprobs', and choose"},
        {"guided_json guided_regex guided_choice guided_grammar structured_outputs grammar_lazy",
         "send 'response_format', 'regex' or 'grammar', which bind the whole answer"},
        {"bad_words allowed_token_ids", "send 'logit_bias'"},
        {"min_tokens", "send 'ignore_eos' and 'max_tokens'"},
        {"prompt_logprobs", "send 'echo' and 'logprobs' to /v1/completions"},
        {"truncate_prompt_tokens", "only a chat is truncated here, by turns, under --truncate"},
        {"include_stop_str_in_output", "a reply always ends before its stop string"},
        {"audio", "a reply is only text"}};
    for (const auto& [names, reason] : features) {
        for (const auto name : std::views::split(names, ' ')) {
            const Field field = body[std::string_view(name.begin(), name.end())];
            const OrderedJson& value = field.json();
            const bool is_off = value.is_number()   ? value <= 0
                                : value.is_string() ? field.text().empty()
                                                    : value.empty() || value == false;
            if (!is_off) field.refuse(reason);
        }
    }
}

void read_sampling(SamplingOptions& sampling, const Field& body, const Llm& model) {
    if (body["repetition_penalty"]) sampling.repeat_penalty = body["repetition_penalty"].number(0.001, 1000);
    for (const FloatOption& option : float_options) {
        if (const Field field = body[option.name])
            sampling.*option.member = field.number(option.min, option.max);
    }
    for (const IntegerOption& option : integer_options) {
        if (const Field field = body[option.name])
            sampling.*option.member = field.integer(option.min, option.max);
    }
    if (const Field window = body["repeat_last_n"]) sampling.penalty_window = window.integer(-1);
    // Other servers' ways to say "the most likely" and "all".
    sampling.temperature = std::max(sampling.temperature, 0.0F);
    sampling.top_k = std::max(sampling.top_k, 0);
    if (const Field breakers = body["dry_sequence_breakers"])
        sampling.dry_breakers = read_texts(breakers, 64, 256);
    read_biases(sampling.biases, body["logit_bias"], model);
    sampling.seed = read_seed(body["seed"], model.options.seed);
    if (body["samplers"]) sampling.order = read_order(body["samplers"]);
}

}  // namespace

Request read_request_options(const Field& body, const Llm& model) {
    refuse_missing_features(body);
    Request request = model.defaults;
    read_sampling(request.sampling, body, model);
    if (const Field limit =
            body.first_of({"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"})) {
        // The context ends a reply long before a larger number would.
        const int64_t tokens = limit.integer(-2, std::numeric_limits<int64_t>::max());
        if (tokens >= 0) request.max_tokens = std::min<int64_t>(tokens, std::numeric_limits<int>::max());
    }
    if (const Field stops = body.first_of({"stop", "stop_sequences"})) {
        request.stop_strings = read_texts(stops, max_stop_strings, max_text_bytes);
    }
    request.ignore_eos = body["ignore_eos"].flag(request.ignore_eos);
    const Field ends = body["stop_token_ids"];
    if (ends.size() > max_stop_strings)
        ends.refuse(fmt::format("it may hold at most {} tokens", max_stop_strings));
    for (const Field& token : ends.items()) request.end_tokens.push_back(read_token(token, model));
    if (const Field indent = body["n_indent"]) request.line_limits.min_indent = indent.integer(0);
    if (const Field time = body["t_max_predict_ms"])
        request.line_limits.max_seconds = time.number(-1, 1e15) / 1000;
    request.decoding.show_control = !body["skip_special_tokens"].flag(!request.decoding.show_control);
    request.use_cache = body["cache_prompt"].flag(true) && request.use_cache;
    request.cache_salt = body["cache_salt"].text("");
    if (request.cache_salt.size() > max_text_bytes) body["cache_salt"].refuse("it is too long");
    request.report_progress = body["return_progress"].flag();
    request.lora_scales = body["lora"] ? read_lora_scales(body["lora"], model) : model.lora_scales();
    return request;
}

std::vector<float> read_lora_scales(const Field& list, const Llm& model) {
    std::vector<float> lora_scales = model.lora_scales();
    const auto count = std::ssize(model.loras);
    std::fill_n(lora_scales.begin(), count, 0.0F);
    for (const Field& entry : list.list().items()) {
        if (count == 0) entry.refuse("the server has no adapters; start it with --lora FILE");
        const int64_t id = entry.object()["id"].integer(0, count - 1);
        lora_scales[id] = entry["scale"] ? static_cast<float>(entry["scale"].number(-1000, 1000)) : 1;
    }
    return lora_scales;
}

Token read_token(const Field& token, const Llm& model) {
    return static_cast<Token>(token.integer(0, model.vocabulary_size - 1));
}

}  // namespace taruca
