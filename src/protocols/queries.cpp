#include "protocols/queries.h"

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "engine/chat_media.h"
#include "protocols/request_options.h"
#include "protocols/writers.h"

namespace taruca {
namespace {

// `form` makes it of the model's format, the request and its slots.
template <class Form>
auto prompt_of(Conversation conversation, const Field& body, const Llm& model, Form form) {
    model.options.preamble.add_to(conversation.request);
    conversation.leave_out_unread_media(model);
    const ChatMedia media(conversation.request, model.media.get(), body["cache_salt"].text(""));
    try {
        return form(model.chat(), conversation.request, media.slots());
    } catch (const Error& error) {
        conversation.refuse(error);
    }
}

// What `tokenize` gives for a limit, which is not the context's.
template <class Tokenize>
std::vector<Token> within_limit(const Llm& model, const Tokenize& tokenize) {
    const int limit = std::max(max_counted_tokens, model.context);
    try {
        return tokenize(limit);
    } catch (const Error& error) {
        if (error.kind != ErrorKind::too_long) throw;
        throw Error(fmt::format("prompt is too long: no more than {} tokens are counted at once", limit),
                    error.kind, error.field);
    }
}

size_t count_tokens(Conversation conversation, const Field& body, const Llm& model) {
    const auto encode = [&](const ChatFormat& format, const ChatRequest& request, auto slots) {
        return within_limit(model, [&](int limit) { return format.encode(request, slots, limit); });
    };
    return prompt_of(std::move(conversation), body, model, encode).size();
}

OrderedJson modalities_json(const Llm& model) {
    return {{"vision", model.reads(Modality::image)},
            {"audio", model.reads(Modality::audio)},
            {"video", model.reads(Modality::video)}};
}

}  // namespace

std::string tokenize_query(const Field& body, Llm& model) {
    const EncodeOptions options = {body.first_of({"add_special", "add_special_tokens"}).flag(),
                                   body["parse_special"].flag(true)};
    const std::vector<Token> tokens = within_limit(model, [&](int limit) {
        return read_tokens(body.first_of({"content", "prompt"}), model, options, limit);
    });
    if (!body["with_pieces"].flag()) return json_text({{"tokens", tokens}});
    std::string list;  // as a tree, a large text's pieces would take gigabytes
    for (const Token token : tokens) {
        const std::string_view bytes = model.tokenizer.bytes(token);
        const OrderedJson piece = is_valid_utf8(bytes)
                                      ? OrderedJson(bytes)
                                      : OrderedJson(std::vector<uint8_t>(bytes.begin(), bytes.end()));
        list += (list.empty() ? "" : ",") + json_text({{"id", token}, {"piece", piece}});
    }
    return R"({"tokens":[)" + list + "]}";
}

std::string detokenize_query(const Field& body, Llm& model) {
    // The tokens may be from the middle of a text, so a leading space stays.
    Detokenizer detokenizer(model.tokenizer, {.starts_text = false, .show_control = true});
    std::string text;
    for (const Field& token : body["tokens"].list().items())
        text += detokenizer.push(read_token(token, model));
    text += detokenizer.finish();
    return json_text({{"content", text}, {"prompt", text}});  // the second is vLLM's
}

std::string tokenizer_query(const Field& /*body*/, Llm& model) {
    const auto spelling = [&](std::optional<Token> token) {
        return token ? OrderedJson(model.tokenizer.bytes(*token)) : OrderedJson();
    };
    return json_text({{"bos_token", spelling(model.tokenizer.bos())},
                      {"eos_token", spelling(model.tokenizer.eos())},
                      {"chat_template", model.checkpoint.settings.text("tokenizer.chat_template", "")}});
}

std::string template_query(const Field& body, Llm& model) {
    const Prompt prompt = prompt_of(read_openai_conversation(body, model.options.reasoning), body, model,
                                    std::mem_fn(&ChatFormat::render));
    return json_text({{"prompt", prompt_text(prompt)}});
}

std::string anthropic_count_query(const Field& body, Llm& model) {
    const size_t count =
        count_tokens(read_anthropic_conversation(body, model.options.reasoning), body, model);
    return json_text({{"input_tokens", count}});
}

std::string chat_count_query(const Field& body, Llm& model) {
    const size_t count = count_tokens(read_openai_conversation(body, model.options.reasoning), body, model);
    return json_text({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

std::string responses_count_query(const Field& body, Llm& model) {
    const size_t count =
        count_tokens(read_responses_conversation(body, model.options.reasoning), body, model);
    return json_text({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

std::string properties_query(const Field& /*body*/, Llm& model) {
    const auto spelling = [&](std::optional<Token> token) {
        return token ? model.tokenizer.bytes(*token) : "";
    };
    OrderedJson settings = settings_json(model.defaults);
    settings["seed"] = model.options.seed ? static_cast<int64_t>(*model.options.seed) : -1;
    return json_text({{"default_generation_settings", {{"n_ctx", model.context}, {"params", settings}}},
                      {"total_slots", model.options.model.output_rows},
                      {"model_alias", model.id()},
                      {"model_path", model.source},
                      {"modalities", modalities_json(model)},
                      {"chat_template", model.checkpoint.settings.text("tokenizer.chat_template", "")},
                      {"chat_template_caps",
                       {{"supports_tools", model.can_chat()},
                        {"supports_reasoning", model.can_chat() && model.chat().can_reason()},
                        {"tool_syntax", model.can_chat() ? model.chat().tool_syntax() : ""}}},
                      {"bos_token", spelling(model.tokenizer.bos())},
                      {"eos_token", spelling(model.tokenizer.eos())}});
}

std::string adapters_query(const Field& /*body*/, Llm& model) {
    const std::vector<float> lora_scales = model.lora_scales();
    OrderedJson list = OrderedJson::array();
    for (size_t id = 0; id < model.loras.size(); ++id) {
        list.push_back({{"id", id}, {"path", model.loras[id]}, {"scale", lora_scales[id]}});
    }
    return json_text(list);
}

std::string set_adapters_query(const Field& body, Llm& model) {
    model.set_lora_scales(read_lora_scales(body["lora"], model));
    return json_text({{"success", true}});
}

}  // namespace taruca
