#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "base/base64.h"
#include "protocols/conversation.h"
#include "protocols/ollama_api.h"
#include "protocols/raw_prompts.h"
#include "protocols/request_options.h"

namespace taruca {
namespace ollama_request {
namespace {

constexpr int max_top_logprobs = 20;

constexpr std::pair<std::string_view, double> time_units[] = {
    {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};

// As Go writes it, such as "1h30m".
std::optional<double> parse_duration(std::string_view text) {
    constexpr std::string_view digits = "0123456789.";
    if (const auto seconds = parse_number<int64_t>(text)) return static_cast<double>(*seconds);
    const double sign = text.starts_with('-') ? -1 : 1;
    if (sign < 0) text.remove_prefix(1);
    double seconds = 0;
    do {
        const std::string_view number = text.substr(0, text.find_first_not_of(digits));
        text.remove_prefix(number.size());
        const std::string_view name = text.substr(0, text.find_first_of(digits));
        text.remove_prefix(name.size());
        const auto* unit = std::ranges::find(time_units, name, [](const auto& each) { return each.first; });
        if (unit == std::end(time_units) || !parse_number<double>(number)) return std::nullopt;
        seconds += *parse_number<double>(number) * unit->second;
    } while (!text.empty());
    return sign * seconds;
}

bool is_blank(const Field& field) {
    return field.is_text() ? field.text().empty() : field.json().empty();
}

GenerationJob start_job(const Field& body, const Llm& model) {
    GenerationJob job(model);
    job.options = read_request_options(body["options"], model);
    job.options.cache_salt = body["cache_salt"].text("");
    if (const Field limit = body["options"]["num_predict"]) {
        const int64_t tokens = limit.integer(std::numeric_limits<int>::min());
        job.options.max_tokens = tokens < 0 ? std::nullopt : std::optional<int>(tokens);
    }
    if (body["logprobs"].flag())
        job.options.top_logprobs =
            body["top_logprobs"] ? body["top_logprobs"].integer(0, max_top_logprobs) : 0;
    job.reply->keeps_logprobs = !body["stream"].flag(true);
    return job;
}

ApiJob finish_job(GenerationJob job, const Field& body, const Llm& model, bool chats,
                  std::optional<std::vector<Token>> prompt = {}) {
    ReplySetup setup{.model = model.id(),
                     .tokenizer = &model.tokenizer,
                     .reply = job.reply,
                     .stream = body["stream"].flag(true),
                     .with_logprobs = job.options.top_logprobs.has_value()};
    return {std::move(job), make_ollama_writer(std::move(setup), chats, std::move(prompt))};
}

ResponseFormat read_format(const Field& format) {
    if (format.is_object()) return {ResponseFormat::Kind::json_schema, format.dump()};
    if (is_blank(format)) return {};
    if (!format.is_text() || format.text() != "json") format.wrong("'json' or a JSON Schema");
    return {ResponseFormat::Kind::json_object};
}

Conversation start_conversation(const Field& body, const Llm& model) {
    Conversation conversation;
    conversation.format_path = "format";
    conversation.reasoning_path = "think";
    conversation.request.format = read_format(body["format"]);
    ReasoningOptions& reasoning = conversation.request.reasoning = model.options.reasoning;
    const Field think = body["think"];
    if (think.is_text()) {
        reasoning.effort = effort_named(think.text());
        if (!reasoning.effort) think.wrong("true, false, 'low', 'medium', 'high' or 'max'");
    }
    if (think) reasoning.enabled = think.is_text() || think.flag();
    return conversation;
}

// They go before the text.
std::vector<Attachment> read_images(const Field& images) {
    std::vector<Attachment> attachments;
    for (const Field& image : images.items()) {
        std::string digits = image.text();
        std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r'; });
        std::optional<std::string> bytes = decode_base64(digits);
        if (!bytes) image.wrong("a file in base64");
        attachments.push_back({Modality::image, std::make_shared<const std::string>(std::move(*bytes)),
                               fmt::format("'{}'", image.path())});
    }
    return attachments;
}

ChatMessage read_message(const Field& field) {
    const OrderedJson role = lower_case(field.object()["role"].text());
    ChatMessage message{.role = read_role(Field(&role, field["role"].path())),
                        .content = field["content"].text(""),
                        .call_id = field["tool_call_id"].text(""),
                        .name = field["tool_name"].text("")};
    if (message.role != Role::assistant) {
        message.attachments = read_images(field["images"]);
        return message;
    }
    if (field["images"].size() > 0) field["images"].refuse("an assistant's message cannot hold any");
    message.reasoning = field["thinking"].text("");
    for (const Field& call : field["tool_calls"].items()) {
        const Field function = call["function"].object();
        message.calls.push_back(
            {call["id"].text(""), function["name"].text(), read_arguments(function["arguments"])});
    }
    return message;
}

// Ollama's clients send all of a conversation, and count on the server to drop its oldest turns.
GenerationJob chat_job(const Field& body, const Llm& model, Conversation& conversation) {
    GenerationJob job = start_job(body, model);
    job.truncates = body["truncate"].flag(true);
    try {
        job.add_chat(conversation.request);
    } catch (const Error& error) {
        conversation.refuse(error);
    }
    return job;
}

GenerationJob prompt_job(const Field& body, const Llm& model, const std::vector<Token>& prompt) {
    GenerationJob job = start_job(body, model);
    const ResponseFormat format = read_format(body["format"]);
    std::string blamed = "format";
    try {
        job.set_format(format);
        blamed = "prompt";
        job.add_prompt(prompt);
    } catch (const Error& error) {
        refuse_field(blamed, error);
    }
    return job;
}

// The tokens of earlier exchanges, and then this one's. No parser reads its reply, so it must not reason.
std::vector<Token> continued_prompt(const Field& body, const Llm& model, Conversation conversation) {
    ChatRequest& chat = conversation.request;
    if (!chat.messages.back().attachments.empty() || (body["think"] && chat.reasoning.enabled == true))
        body["context"].refuse("it cannot be given with 'images' or 'think'; use /api/chat");
    std::vector<Token> tokens = read_tokens(body["context"], model, {}, model.context);
    chat.reasoning.enabled = false;
    Preamble{model.options.preamble.system}.add_to(chat);
    try {
        const std::vector<Token> more = model.chat().encode(chat, {}, model.context);
        tokens.insert(tokens.end(), more.begin() + (more.front() == model.tokenizer.bos() ? 1 : 0),
                      more.end());
    } catch (const Error& error) {
        conversation.refuse(error);
    }
    return tokens;
}

}  // namespace
}  // namespace ollama_request

ApiJob ollama_chat_job(const Field& body, const Llm& model) {
    Conversation conversation = ollama_request::start_conversation(body, model);
    for (const Field& message : body["messages"].items())
        conversation.request.messages.push_back(ollama_request::read_message(message));
    for (const Field& tool : body["tools"].items())
        add_function(conversation, tool["function"], "parameters");
    const std::vector<std::string> warnings = conversation.leave_out_unread_media(model);
    GenerationJob job = ollama_request::chat_job(body, model, conversation);
    job.warnings.insert(job.warnings.end(), warnings.begin(), warnings.end());
    return ollama_request::finish_job(std::move(job), body, model, true);
}

ApiJob ollama_generate_job(const Field& body, const Llm& model) {
    using ollama_request::finish_job, ollama_request::prompt_job;
    if (!body["template"].text("").empty())
        body["template"].refuse(R"(a request cannot bring its own; send the whole prompt with "raw": true)");
    const std::string system = body["system"].text("");
    const bool fills_gap = !body["suffix"].text("").empty();
    if (fills_gap || body["raw"].flag() || !has_chat_template(model.checkpoint.settings)) {
        for (const Field& field : {body["images"], body["context"]}) {
            if (field.size() > 0) field.refuse("it needs a chat template, which this prompt does not use");
        }
        if (!system.empty())
            body["system"].refuse("it needs a chat template, which this prompt does not use");
        const std::vector<Token> prompt = fills_gap ? read_gap_prompts(body, model).front().tokens
                                                    : read_tokens(body["prompt"], model, {}, model.context);
        return finish_job(prompt_job(body, model, prompt), body, model, false);
    }
    Conversation conversation = ollama_request::start_conversation(body, model);
    conversation.messages_path = "prompt";
    std::vector<ChatMessage>& messages = conversation.request.messages;
    if (!system.empty()) messages.push_back({Role::system, system});
    messages.push_back(
        {.content = body["prompt"].text(""), .attachments = ollama_request::read_images(body["images"])});
    GenerationJob job =
        body["context"].size() > 0
            ? prompt_job(body, model, ollama_request::continued_prompt(body, model, conversation))
            : ollama_request::chat_job(body, model, conversation);
    std::optional<std::vector<Token>> prompt;
    if (body["images"].size() == 0) prompt = job.request_for(0).prompt;
    return finish_job(std::move(job), body, model, false, std::move(prompt));
}

std::optional<double> read_keep_alive(const Field& field) {
    if (!field) return std::nullopt;
    std::optional<double> seconds;
    if (field.is_number()) seconds = field.json().get<double>();
    if (field.is_text()) seconds = ollama_request::parse_duration(field.text());
    if (!seconds) field.wrong("seconds, or a duration such as '5m'");
    return *seconds < 0 ? std::numeric_limits<double>::infinity() : *seconds;
}

std::optional<std::string> ollama_reply_without_input(std::string_view path, const Field& body,
                                                      bool unloads) {
    const Field input = body[path == "/api/chat" ? "messages" : path == "/api/embed" ? "input" : "prompt"];
    if (!ollama_request::is_blank(input) || !body["suffix"].text("").empty() || body["images"].size() > 0)
        return std::nullopt;
    if (path == "/api/embeddings") return R"({"embedding":[]})";
    OrderedJson reply = {{"model", body["model"].text("")}};
    if (path == "/api/embed") {
        reply["embeddings"] = OrderedJson::array();
        return json_text(reply);
    }
    reply.update(
        {{"created_at", ollama_time()}, {"done", true}, {"done_reason", unloads ? "unload" : "load"}});
    if (path == "/api/chat") reply["message"] = {{"role", "assistant"}, {"content", ""}};
    if (path == "/api/generate") reply["response"] = "";
    return json_text(reply) + "\n";
}

}  // namespace taruca
