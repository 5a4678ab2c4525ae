#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "formats/npy.h"
#include "llm/generation_job.h"
#include "llm/loaded_llm.h"
#include "os/file.h"
#include "runtime/model.h"
#include "tools/draft_feeder.h"
#include "tools/text_feeder.h"

namespace taruca {
namespace {

// Takes "1,2,3", and the JSON array that `tokenize` prints.
std::vector<Token> parse_tokens(std::string_view text) {
    std::vector<Token> tokens;
    for (const std::string_view word : split(text, "[], \t\r\n")) {
        const std::optional<Token> token = parse_number<Token>(word);
        if (!token) fail_usage("--tokens holds '{}', but takes ids such as 1,2,3", word.substr(0, 40));
        tokens.push_back(*token);
    }
    if (tokens.empty()) fail_usage("--tokens is empty, but takes ids such as 1,2,3");
    return tokens;
}

void check_tokens(std::span<const Token> tokens, int drafts, const Placement& placement,
                  bool has_embeddings) {
    for (const Token token : tokens) {
        if (token >= (has_embeddings ? -1 : 0) && token < placement.vocabulary_size()) continue;
        fail("--tokens holds {}, but the model's ids are 0 to {}", token, placement.vocabulary_size() - 1);
    }
    if (std::ssize(tokens) + drafts > placement.context) {
        fail("--tokens holds {} ids{}, but the context is {}; raise it with -c", tokens.size(),
             drafts > 0 ? " before the drafts" : "", describe_context(placement));
    }
}

// What takes the place of text: a row of `embeddings` for each token -1, and three coordinates for every row.
struct OtherInputs {
    NpyMatrix embeddings;
    NpyMatrix positions;
};

OtherInputs read_other_inputs(const std::string& embeddings, const std::string& positions,
                              std::span<const Token> tokens) {
    OtherInputs inputs;
    if (!embeddings.empty()) {
        inputs.embeddings = read_npy(embeddings);
        if (const int64_t wanted = std::ranges::count(tokens, -1); inputs.embeddings.rows != wanted) {
            fail("{} has {} rows, but --tokens holds -1 in {} places", embeddings, inputs.embeddings.rows,
                 wanted);
        }
    }
    if (positions.empty()) return inputs;
    inputs.positions = read_npy(positions);
    if (inputs.positions.rows != std::ssize(tokens) || inputs.positions.columns != 3) {
        fail("{} has the shape ({}, {}), but must have ({}, 3)", positions, inputs.positions.rows,
             inputs.positions.columns, tokens.size());
    }
    for (const float position : inputs.positions.values) {
        if (position >= 0 && position < tokens.size()) continue;
        fail("{} holds {}, but positions run from 0 to {}", positions, position, tokens.size() - 1);
    }
    return inputs;
}

void write_logits(Model& model, std::span<const Token> tokens, int source_length, const OtherInputs& inputs,
                  OutputFile& file) {
    int64_t next_embedding = 0;
    const auto change = [&](Row& row) {
        if (row.token < 0) row.embedding = inputs.embeddings.row(next_embedding++);
        if (inputs.positions.rows > 0)
            std::ranges::copy(inputs.positions.row(row.index), row.position.begin());
    };
    file.write(npy_header(std::ssize(tokens) - source_length, model.vocabulary_size()));
    for (TextFeeder feeder(model, tokens, 0, source_length); !feeder.done();)
        file.write(std::as_bytes(feeder.step(change)));
}

void write_drafts(Model& model, std::span<const Token> tokens, int chunk, int drafts, OutputFile& file) {
    file.write(
        npy_header(divide_rounding_up(std::ssize(tokens) - 1, chunk) * drafts, model.vocabulary_size()));
    for (DraftFeeder feeder(model, tokens, chunk, drafts); !feeder.done();) {
        const std::vector<float> logits = feeder.step();
        file.write(std::as_bytes(std::span(logits)));
    }
}

// The one row that a reply's first token is drawn from. Images need the engine, which knows how they attend.
void write_reply_logits(Llm& llm, ChatMessage message, int chunk, OutputFile& file) {
    GenerationJob job(llm);
    job.options = {.max_tokens = 0, .give_logits = true};
    ChatRequest chat;
    chat.messages.push_back(std::move(message));
    job.add_chat(chat);
    LoadedLlm loaded(llm, {.prefill_rows = chunk});
    job.encode_media();
    const Update update = loaded.run_to_end(job.request_for(0));
    file.write(npy_header(1, llm.vocabulary_size));
    file.write(std::as_bytes(std::span(update.logits)));
    file.commit();
}

}  // namespace

void logits_command(CommandLine& line) {
    std::string name;
    std::optional<std::string> token_text;
    std::optional<std::string> prompt;
    std::string source_text;
    std::string path;
    std::string embeddings;
    std::string positions;
    int chunk = 64;
    int drafts = 0;
    line.add_required("MODEL", name, "The model");
    line.add("--tokens", token_text, "Token ids, such as 1,2,3; '-' reads them from standard input");
    line.add("-p,--prompt", prompt,
             "In place of --tokens: write the logits that start the reply to this message");
    std::vector<Attachment> attachments;
    add_attachment_options(line, attachments);
    line.add_required("-o,--output", path, "The .npy file to write: float32 [tokens, vocabulary]");
    line.add("--source", source_text,
             "Token ids for the encoder of a model such as T5; --tokens are the decoder's");
    line.add("--chunk", chunk, "How many tokens to feed in each step (default: 64)");
    line.add("--embeddings", embeddings, "A float32 .npy file with a ready-made row for each token -1");
    line.add("--positions", positions, "A float32 .npy file of [tokens, 3] coordinates for RoPE");
    line.add("--drafts", drafts,
             "After each step, write the logits of this many drafts by the MTP head instead");
    LlmOptions options;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading, OptionGroup::projector});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, options);
    if (chunk < 1) fail_usage("--chunk is {}, but must be at least 1", chunk);
    if (drafts < 0 || drafts > 64) fail_usage("--drafts is {}, but must be from 0 to 64", drafts);
    if (drafts > 0 && !(embeddings + positions).empty()) fail_usage("--drafts takes only text");
    if (token_text.has_value() == prompt.has_value()) fail_usage("either --tokens or -p is required");
    if (prompt) {
        if (drafts > 0 || !(embeddings + positions + source_text).empty())
            fail_usage("--drafts, --source, --embeddings and --positions need --tokens");
        require_utf8(*prompt, "-p");
        Llm llm(name, options, Needs::network_and_tokenizer);
        OutputFile file(path);
        return write_reply_logits(llm, {.content = *prompt, .attachments = attachments}, chunk, file);
    }
    if (!attachments.empty()) fail_usage("--image, --audio and --video need -p");
    std::vector<Token> tokens = parse_tokens(token_text == "-" ? read_input_text() : *token_text);
    chunk = static_cast<int>(std::min<size_t>(chunk, tokens.size()));
    const std::vector<Token> source = source_text.empty() ? std::vector<Token>() : parse_tokens(source_text);
    const auto source_length = static_cast<int>(source.size());
    tokens.insert(tokens.begin(), source.begin(), source.end());
    options.model.output_rows = chunk + drafts;
    options.model.rows = std::max(options.model.output_rows, source_length);
    if (drafts > 0) options.model.speculation = Speculation::mtp;

    Placement placement = place(open_model(name, options), options.model);
    if (drafts > 0 && placement.speculation != Speculation::mtp)
        fail(ErrorKind::unsupported, "--drafts takes only an MTP head; see 'run --draft-log'");
    require_fit(placement);
    check_tokens(tokens, drafts, placement, !embeddings.empty());
    const OtherInputs inputs = read_other_inputs(embeddings, positions, tokens);
    OutputFile file(path);
    Model model(std::move(placement));
    if (drafts > 0) {
        write_drafts(model, tokens, chunk, drafts, file);
    } else {
        write_logits(model, tokens, source_length, inputs, file);
    }
    file.commit();
}

}  // namespace taruca
