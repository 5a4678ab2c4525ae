#include <nlohmann/json.hpp>

#include "protocols/request_options.h"
#include "protocols/writers.h"

namespace taruca {
namespace {

// 0.8 and not 0.800000011920929.
double shortest(float value) {
    return OrderedJson::parse(fmt::format("{}", value)).get<double>();
}

// "a/b" takes b from the object a.
OrderedJson keep_fields(const OrderedJson& reply, const std::vector<std::string>& paths) {
    OrderedJson kept = OrderedJson::object();
    for (const std::string& path : paths) {
        const size_t slash = path.find('/');
        const OrderedJson* value = &reply;
        for (const std::string& key :
             {path.substr(0, slash), slash == std::string::npos ? "" : path.substr(slash + 1)}) {
            if (value != nullptr && !key.empty()) value = value->contains(key) ? &(*value)[key] : nullptr;
        }
        if (value != nullptr && value != &reply) kept[path] = *value;
    }
    return kept;
}

class LlamaWriter : public ReplyWriter {
public:
    LlamaWriter(ReplySetup setup, const Field& body, std::vector<RawPrompt> prompts, const Request& request)
        : ReplyWriter(std::move(setup)),
          prompts_(std::move(prompts)),
          settings_(settings_json(request)),
          seed_(request.sampling.seed),
          with_tokens_(body["return_tokens"].flag()) {
        for (const Field& path : body["response_fields"].items()) wanted_fields_.push_back(path.text());
    }

    void fail(const ApiError& error) override { emit(error_body(error, Dialect::llama)); }

private:
    void write(const ReplyEvent& event) override {
        if (!streams()) return;
        const Update& update = event.update;
        std::vector<Token> tokens;
        if (update.token) tokens.push_back(*update.token);
        OrderedJson chunk = piece(event.choice, update.text, tokens);
        if (!event.logprobs.empty()) chunk["completion_probabilities"] = logprobs_json(event.logprobs);
        if (add_progress(chunk, update) || update.token || !update.text.empty()) emit(chunk);
        if (update.outcome) emit(with_ending(event.choice, piece(event.choice, "", {})));
    }

    void end() override {
        if (streams()) return;
        const auto whole = [this](size_t index) {
            const Choice& choice = choices()[index];
            OrderedJson reply =
                piece(index, choice.message.content, with_tokens_ ? choice.tokens : std::vector<Token>());
            if (!choice.logprobs.empty())
                reply["completion_probabilities"] = logprobs_in_place(choice.logprobs);
            return with_ending(index, std::move(reply));
        };
        output().add(choices().size() == 1 ? whole(0) : output().list(choices().size(), whole));
    }

    OrderedJson piece(size_t index, const std::string& text, const std::vector<Token>& tokens) const {
        return {{"index", index},
                {"content", text},
                {"tokens", tokens},
                {"id_slot", -1},
                {"stop", false},
                {"tokens_predicted", choices()[index].tokens.size()},
                {"tokens_evaluated", prompt(index).tokens.size()}};
    }

    OrderedJson with_ending(size_t index, OrderedJson reply) const {
        const Choice& choice = choices()[index];
        const bool by_word = choice.outcome->finish == Finish::stop_string;
        reply.update({{"stop", true},
                      {"model", setup().model},
                      {"generation_settings", settings_},
                      {"prompt", prompt(index).text},
                      {"has_new_line", choice.message.content.find('\n') != std::string::npos},
                      {"truncated", choice.outcome->finish == Finish::context_full},
                      {"stop_type", choice.cut_short() ? "limit"
                                    : by_word          ? "word"
                                                       : "eos"},
                      {"stopping_word", by_word ? choice.outcome->detail : ""},
                      {"tokens_cached", choice.cached_tokens},
                      {"timings", timings_json(usage_of({&choice, 1}))}});
        reply["generation_settings"]["seed"] =
            static_cast<int64_t>(seed_ + index % setup().choices_per_prompt);
        return wanted_fields_.empty() ? reply : keep_fields(reply, wanted_fields_);
    }

    const RawPrompt& prompt(size_t index) const { return prompts_[index / setup().choices_per_prompt]; }

    std::vector<RawPrompt> prompts_;
    OrderedJson settings_;
    uint64_t seed_;
    bool with_tokens_;
    std::vector<std::string> wanted_fields_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_llama_writer(ReplySetup setup, const Field& body,
                                               std::vector<RawPrompt> prompts, const Request& request) {
    return std::make_unique<LlamaWriter>(std::move(setup), body, std::move(prompts), request);
}

OrderedJson settings_json(const Request& request) {
    OrderedJson settings = {{"n_predict", request.max_tokens.value_or(-1)},
                            {"max_tokens", request.max_tokens.value_or(-1)},
                            {"seed", static_cast<int64_t>(request.sampling.seed)}};
    for (const FloatOption& option : float_options)
        settings[option.name] = shortest(request.sampling.*option.member);
    for (const IntegerOption& option : integer_options)
        settings[option.name] = request.sampling.*option.member;
    if (request.sampling.order) {
        OrderedJson& names = settings["samplers"] = OrderedJson::array();
        for (const SamplerStep step : *request.sampling.order) names.push_back(name_of(step));
    }
    settings.update({{"repeat_last_n", request.sampling.repeat_window()},
                     {"dry_sequence_breakers", request.sampling.dry_breakers},
                     {"stop", request.stop_strings},
                     {"ignore_eos", request.ignore_eos},
                     {"n_indent", request.line_limits.min_indent},
                     {"n_probs", request.top_logprobs.value_or(0)}});
    return settings;
}

}  // namespace taruca
