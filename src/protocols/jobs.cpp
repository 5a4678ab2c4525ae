#include "protocols/jobs.h"

#include <algorithm>

#include "protocols/raw_prompts.h"
#include "protocols/request_options.h"
#include "protocols/writers.h"

namespace taruca {
namespace {

constexpr int max_top_logprobs = 100;  // for each token

// A job before it has a writer.
struct JobReader {
    JobReader(const Field& body, const Llm& model)
        : llm(model),
          job(model),
          setup{.model = model.id(),
                .tokenizer = &model.tokenizer,
                .reply = job.reply,
                .stream = body["stream"].flag(),
                .with_usage = body["stream_options"]["include_usage"].flag(),
                .with_progress = body["return_progress"].flag(),
                .with_timings = body["timings_per_token"].flag(),
                .with_probs = body["post_sampling_probs"].flag()} {
        job.options = read_request_options(body, model);
        job.options.scores_draws = setup.with_probs;
        job.options.sampling.penalize_reply_only = true;
        job.reply->keeps_logprobs = !setup.stream;
    }

    void ask_for_choices(const Field& count) {
        setup.choices_per_prompt = job.choices_per_prompt = count ? count.integer(1, 128) : 1;
    }

    void ask_for_logprobs(const Field& top_logprobs) {
        job.options.top_logprobs = top_logprobs ? top_logprobs.integer(0, max_top_logprobs) : 0;
        setup.with_logprobs = true;
    }

    void add_chat(Conversation& conversation) {
        job.warnings = conversation.leave_out_unread_media(llm);
        try {
            job.add_chat(conversation.request);
        } catch (const Error& error) {
            conversation.refuse(error);
        }
    }

    void add_raw(const Field& body, const std::vector<RawPrompt>& prompts, const std::string& path) {
        const FormatField format = read_format(body, body["response_format"]);
        const std::string* blamed = &format.path;
        try {
            job.set_format(format.format);
            blamed = &path;
            for (const RawPrompt& prompt : prompts) job.add_prompt(prompt.tokens);
        } catch (const Error& error) {
            refuse_field(*blamed, error);
        }
    }

    ApiJob finish(std::unique_ptr<ReplyWriter> writer) { return {std::move(job), std::move(writer)}; }

    const Llm& llm;
    GenerationJob job;
    ReplySetup setup;
};

bool asks_for_probabilities(const Field& body) {
    return body["n_probs"] && body["n_probs"].integer(0, max_top_logprobs) > 0;
}

ApiJob llama_job(const Field& body, const Llm& model, std::vector<RawPrompt> prompts,
                 const std::string& path) {
    JobReader reader(body, model);
    reader.job.options.sampling.penalize_reply_only = false;  // llama-server counts the prompt's tokens too
    reader.ask_for_choices(body.first_of({"n_cmpl", "n"}));
    if (asks_for_probabilities(body)) reader.ask_for_logprobs(body["n_probs"]);
    reader.add_raw(body, prompts, path);
    return reader.finish(make_llama_writer(reader.setup, body, std::move(prompts), reader.job.options));
}

}  // namespace

ApiJob openai_chat_job(const Field& body, const Llm& model) {
    JobReader reader(body, model);
    reader.ask_for_choices(body["n"]);
    if (body["logprobs"].flag() || asks_for_probabilities(body)) {
        reader.ask_for_logprobs(body.first_of({"top_logprobs", "n_probs"}));
    }
    Conversation conversation = read_openai_conversation(body, model.options.reasoning);
    reader.add_chat(conversation);
    return reader.finish(make_chat_writer(reader.setup));
}

ApiJob responses_job(const Field& body, const Llm& model) {
    JobReader reader(body, model);
    const auto is_logprobs = [](const Field& item) { return item.text() == "message.output_text.logprobs"; };
    if (std::ranges::any_of(body["include"].items(), is_logprobs))
        reader.ask_for_logprobs(body["top_logprobs"]);
    Conversation conversation = read_responses_conversation(body, model.options.reasoning);
    if (const Field truncation = body["truncation"]) reader.job.truncates = truncation.text() == "auto";
    reader.add_chat(conversation);
    reader.job.reply->keeps_logprobs = true;  // the last events repeat them
    return reader.finish(make_responses_writer(reader.setup, body, conversation, reader.job.options));
}

ApiJob anthropic_job(const Field& body, const Llm& model) {
    JobReader reader(body, model);
    Conversation conversation = read_anthropic_conversation(body, model.options.reasoning);
    reader.add_chat(conversation);
    reader.job.reply->call_id_prefix = "toolu_";
    return reader.finish(make_anthropic_writer(reader.setup));
}

ApiJob openai_completion_job(const Field& body, const Llm& model) {
    JobReader reader(body, model);
    reader.ask_for_choices(body["n"]);
    if (body["best_of"] && body["best_of"].integer(0) > reader.setup.choices_per_prompt) {
        body["best_of"].wrong("at most 'n'; ask for every candidate with 'n' and 'logprobs', and choose");
    }
    const Field logprobs = body["logprobs"];
    if (logprobs.is_flag() ? logprobs.flag() : logprobs || asks_for_probabilities(body)) {
        reader.ask_for_logprobs(logprobs.is_number() ? logprobs : body["n_probs"]);
        reader.job.options.score_prompt = body["echo"].flag();
    }
    if (logprobs && !logprobs.is_flag()) logprobs.integer(0, max_top_logprobs);
    const bool fills_gap = !body["suffix"].text("").empty();
    if (fills_gap && body["echo"].flag()) body["echo"].refuse("it cannot be given with 'suffix'");
    std::vector<RawPrompt> prompts =
        fills_gap ? read_gap_prompts(body, model) : read_prompts(body["prompt"], model);
    reader.add_raw(body, prompts, "prompt");
    return reader.finish(make_completions_writer(reader.setup, body, std::move(prompts), reader.job.options));
}

ApiJob llama_completion_job(const Field& body, const Llm& model) {
    return llama_job(body, model, read_prompts(body["prompt"], model), "prompt");
}

ApiJob infill_job(const Field& body, const Llm& model) {
    RawPrompt prompt = read_infill_prompt(body, model);
    return llama_job(body, model, {std::move(prompt)}, "input_prefix");
}

}  // namespace taruca
