#include <nlohmann/json.hpp>

#include <ctime>
#include <map>

#include "protocols/writers.h"

namespace taruca {
namespace {

using Kind = ReplyDelta::Kind;

// What differs between the kinds of output item.
struct ItemShape {
    const char* type;
    const char* id_prefix;
    const char* events;  // its deltas are response.<events>.delta; null if it has none
    const char* key;     // of its text, in the item or its part
    const char* part;    // the type of its one content part, if it has content
};

constexpr ItemShape reasoning_shape = {"reasoning", "rs_", "reasoning_text", "text", "reasoning_text"};
constexpr ItemShape message_shape = {"message", "msg_", "output_text", "text", "output_text"};
constexpr ItemShape function_shape = {"function_call", "fc_", "function_call_arguments", "arguments",
                                      nullptr};
constexpr ItemShape custom_shape = {"custom_tool_call", "ctc_", "custom_tool_call_input", "input", nullptr};
constexpr ItemShape search_shape = {"tool_search_call", "tsc_", nullptr, "arguments", nullptr};

OrderedJson responses_usage(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens},
            {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", usage.reply_tokens},
            {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
            {"total_tokens", usage.prompt_tokens + usage.reply_tokens}};
}

// A response repeats its request's options, or else gives those that it had by default.
OrderedJson repeated_options(const Field& body, const Request& request) {
    const OrderedJson settings = settings_json(request);
    OrderedJson options = {{"tools", OrderedJson::array()},
                           {"tool_choice", "auto"},
                           {"parallel_tool_calls", true},
                           {"instructions", nullptr},
                           {"max_output_tokens", nullptr},
                           {"metadata", OrderedJson::object()},
                           {"previous_response_id", nullptr},
                           {"reasoning", nullptr},
                           {"temperature", settings["temperature"]},
                           {"text", {{"format", {{"type", "text"}}}}},
                           {"top_logprobs", 0},
                           {"top_p", settings["top_p"]},
                           {"truncation", "disabled"}};
    for (const auto& option : options.items()) {
        if (body[option.key()]) option.value() = body[option.key()].json();
    }
    return options;
}

// Long lists of them are worded only as the client reads.
OrderedJson without_logprobs(OrderedJson response) {
    for (OrderedJson& item : response["output"]) {
        if (item["type"] == "message") item["content"][0]["logprobs"] = OrderedJson::array();
    }
    return response;
}

class ResponsesWriter : public ReplyWriter {
public:
    ResponsesWriter(ReplySetup setup, const Field& body, const Conversation& conversation,
                    const Request& request)
        : ReplyWriter(std::move(setup)), options_(repeated_options(body, request)) {
        for (size_t index = 0; index < conversation.tool_sources.size(); ++index) {
            tools_[conversation.request.tools[index].name] = conversation.tool_sources[index];
        }
    }

    void begin() override {
        emit_event("created", {{"response", response("in_progress")}});
        keep_alive();
    }

    void fail(const ApiError& error) override {
        OrderedJson reply = response("failed");
        reply["error"] = {{"code", error.status == 429  ? "rate_limit_exceeded"
                                   : error.status < 500 ? "invalid_prompt"
                                                        : "server_error"},
                          {"message", error.what()}};
        emit_event("failed", {{"response", std::move(reply)}});
    }

    // Codex's timeout counts only real events, so a comment would not do.
    void keep_alive() override { emit_event("in_progress", {{"response", response("in_progress")}}); }

private:
    void write(const ReplyEvent& event) override {
        for (const ReplyDelta& delta : event.deltas) {
            if (delta.kind == Kind::call || (delta.kind != Kind::arguments && open_ != &shape_of(delta)))
                open_item(delta);
            if (delta.kind == Kind::call) continue;
            text_ += delta.text;
            if (open_->events == nullptr) continue;
            OrderedJson fields = {{"delta", delta.text}};
            if (open_ == &message_shape) fields["logprobs"] = take_logprobs();
            emit_piece(fmt::format("{}.delta", open_->events), fields);
        }
    }

    void end() override {
        const bool cut_short = choices().front().cut_short();
        const char* status = cut_short ? "incomplete" : "completed";
        const bool stopped = choices().front().outcome->finish == Finish::stop_string;
        close_item(stopped && open_ != &message_shape ? "incomplete" : status);
        OrderedJson reply = response(status);
        if (cut_short) reply["incomplete_details"] = {{"reason", "max_output_tokens"}};
        if (!cut_short) reply["completed_at"] = std::time(nullptr);
        reply["usage"] = responses_usage(usage());
        reply["timings"] = timings_json(usage());
        if (keeper()) keeper()(without_logprobs(reply));
        if (!streams()) return output().add(reply);
        emit_event(status, {{"response", reply}});
    }

    const ItemShape& shape_of(const ReplyDelta& delta) const {
        if (delta.kind == Kind::reasoning) return reasoning_shape;
        if (delta.kind == Kind::content) return message_shape;
        if (tools_.at(delta.text).is_search) return search_shape;
        return delta.free_text ? custom_shape : function_shape;
    }

    void open_item(const ReplyDelta& delta) {
        close_item("completed");
        open_ = &shape_of(delta);
        OrderedJson item = {
            {"id", random_id(open_->id_prefix)}, {"type", open_->type}, {"status", "in_progress"}};
        if (open_ == &reasoning_shape) item["summary"] = OrderedJson::array();
        if (open_ == &message_shape) item["role"] = "assistant";
        if (open_->part != nullptr) {
            item["content"] = OrderedJson::array();
        } else if (open_ == &search_shape) {
            item.update(
                {{"call_id", choices().front().message.calls[delta.call].id}, {"execution", "client"}});
            item[open_->key] = OrderedJson::object();
        } else {
            item.update({{"call_id", choices().front().message.calls[delta.call].id},
                         {"name", delta.text},
                         {open_->key, ""}});
            const ToolSource& tool = tools_.at(delta.text);
            if (!tool.group.empty()) item.update({{"name", tool.name}, {"namespace", tool.group}});
        }
        emit_event("output_item.added", {{"output_index", items_.size()}, {"item", item}});
        items_.push_back(std::move(item));
        if (open_->part != nullptr) emit_piece("content_part.added", {{"part", part()}});
    }

    void close_item(const char* status) {
        if (open_ == nullptr) return;
        OrderedJson& item = items_.back();
        OrderedJson fields = {{open_->key, text_}};
        if (open_ == &message_shape) fields["logprobs"] = item_logprobs();
        if (open_ == &function_shape) fields["name"] = item["name"];
        if (open_->events != nullptr) emit_piece(fmt::format("{}.done", open_->events), fields);
        if (open_->part != nullptr) {
            emit_piece("content_part.done", {{"part", part()}});
            item["content"].push_back(part());
        } else {
            item[open_->key] = open_ == &search_shape ? parse_arguments(text_) : OrderedJson(text_);
        }
        item["status"] = status;
        emit_event("output_item.done", {{"output_index", items_.size() - 1}, {"item", item}});
        open_ = nullptr;
        text_.clear();
        first_logprob_ = logprobs_taken_;
    }

    OrderedJson part() {
        OrderedJson result = {{"type", open_->part}, {"text", text_}};
        if (open_ == &message_shape)
            result.update({{"annotations", OrderedJson::array()}, {"logprobs", item_logprobs()}});
        return result;
    }

    // Those that are new, for a delta. An end token is no part of the message.
    OrderedJson take_logprobs() {
        std::span<const Probabilities> fresh = std::span(choices().front().logprobs).subspan(logprobs_taken_);
        if (!fresh.empty() && choices().front().outcome &&
            choices().front().outcome->finish == Finish::end_token)
            fresh = fresh.first(fresh.size() - 1);
        logprobs_taken_ += fresh.size();
        return streams() ? logprobs_json(fresh) : OrderedJson();
    }

    // The open item's so far. The choice's list may move as it grows.
    OrderedJson item_logprobs() {
        return output().list(logprobs_taken_ - first_logprob_, [this, first = first_logprob_](size_t index) {
            return logprobs_json({&choices().front().logprobs[first + index], 1}).front();
        });
    }

    // An event about the open item.
    void emit_piece(std::string_view name, const OrderedJson& fields) {
        OrderedJson all = {{"item_id", items_.back()["id"]}, {"output_index", items_.size() - 1}};
        if (open_->part != nullptr) all["content_index"] = 0;
        all.update(fields);
        emit_event(name, all);
    }

    void emit_event(std::string_view name, const OrderedJson& fields) {
        OrderedJson event = {{"type", fmt::format("response.{}", name)}, {"sequence_number", events_sent_++}};
        event.update(fields);
        emit_typed(event);
    }

    OrderedJson response(const char* status) const {
        OrderedJson result = {{"id", id_},
                              {"object", "response"},
                              {"created_at", created()},
                              {"status", status},
                              {"error", nullptr},
                              {"incomplete_details", nullptr},
                              {"model", setup().model},
                              {"output", items_},
                              {"store", static_cast<bool>(keeper())}};
        result.update(options_);
        return result;
    }

    std::string id_ = random_id("resp_");
    OrderedJson options_;
    std::map<std::string, ToolSource> tools_;  // by the name that the model sees
    int events_sent_ = 0;

    std::vector<OrderedJson> items_;
    const ItemShape* open_ = nullptr;  // the last item's, until it is closed
    std::string text_;                 // and its text so far
    size_t first_logprob_ = 0;         // its first, among the choice's
    size_t logprobs_taken_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_responses_writer(ReplySetup setup, const Field& body,
                                                   const Conversation& conversation, const Request& request) {
    return std::make_unique<ResponsesWriter>(std::move(setup), body, conversation, request);
}

}  // namespace taruca
