#include <fmt/ranges.h>

#include <deque>

#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "engine/embedding/embedder.h"
#include "llm/llm.h"
#include "os/line_reader.h"
#include "runtime/model.h"

namespace taruca {
namespace {

struct EmbedFlags {
    std::optional<std::string> query;
    std::optional<std::string> instruction;
    std::optional<std::string> prompt_name;
    std::optional<int> dimensions;
    bool normalize = false;
    bool no_normalize = false;
    bool truncate = false;
};

void check_flags(const EmbedFlags& flags, const EmbeddingTask& task, int width) {
    if (task.ranks && !flags.query)
        fail_usage("the model is a reranker: give --query, and each line is scored as a document");
    if (!task.ranks && (flags.query || flags.instruction))
        fail_usage("--query and --instruction are for a reranker, which this model is not");
    if (task.ranks && (flags.dimensions || flags.prompt_name))
        fail_usage("--dimensions and --prompt-name are for vectors, and a reranker gives scores");
    if (flags.dimensions && (*flags.dimensions < 1 || *flags.dimensions > width))
        fail_usage("--dimensions is {}, but must be from 1 to {}", *flags.dimensions, width);
}

void print_result(std::vector<float>& values, const EmbedFlags& flags, const EmbeddingTask& task, int width) {
    const bool normalize = flags.normalize || (task.normalizes && !flags.no_normalize);
    const int dimensions = flags.dimensions.value_or(width);
    finish_vectors(values, width, dimensions, normalize && !task.ranks);
    if (task.ranks) return fmt::print("{}\n", normalize ? probability_of(values.front()) : values.front());
    if (task.pooling != Pooling::none) return fmt::print("[{}]\n", fmt::join(values, ", "));
    for (size_t start = 0; start < values.size(); start += dimensions)
        fmt::print("{}[{}]", start == 0 ? "[" : ", ",
                   fmt::join(std::span(values).subspan(start, dimensions), ", "));
    fmt::print("]\n");
}

}  // namespace

void embed_command(CommandLine& line) {
    std::string name;
    EmbedFlags flags;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder or a hub name");
    line.add("--dimensions", flags.dimensions, "Keep only this many values of each vector");
    line.add("--normalize", flags.normalize,
             "Give unit vectors, or scores from 0 to 1 (default: as the model says)");
    line.add("--no-normalize", flags.no_normalize, "Give vectors and scores as they are");
    line.add("--truncate", flags.truncate, "Cut a text that is too long, instead of failing");
    line.add("--prompt-name", flags.prompt_name,
             "Put one of the model's prompts before each text, such as query");
    line.add("--query", flags.query, "For a reranker: score each line as a document for this query");
    line.add("--instruction", flags.instruction, "For Qwen3's rerankers: what makes a document relevant");
    LlmOptions options;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading, OptionGroup::pooling});
    parse_with_foreign_flags(line);
    const auto ranks = join_ranks(line, options);
    options.embeddings = true;
    require_utf8(flags.query.value_or(""), "--query");
    require_utf8(flags.instruction.value_or(""), "--instruction");
    if (flags.normalize && flags.no_normalize) fail_usage("give --normalize or --no-normalize, not both");

    Llm llm(name, options);
    const EmbeddingTask& task = llm.embedding.value();
    const int width = llm.embedding_width;
    check_flags(flags, task, width);
    const InputWriter& writer = *llm.inputs;
    const std::string prompt(writer.prompt(flags.prompt_name));
    Model model(llm.take_placement());
    Embedder embedder(model);

    std::deque<EmbeddingInput> batch;
    const auto flush = [&] {
        for (std::vector<float>& values : embedder.run()) {
            print_result(values, flags, task, width);
            batch.pop_front();
        }
        if (std::fflush(stdout) != 0) fail("cannot write to standard output");
    };
    LineReader lines;
    size_t texts = 0;
    size_t tokens = 0;
    const Stopwatch stopwatch;
    while (std::optional<std::string> text = lines.next(flush)) {
        if (++texts == 1) text = normalize_text(*text);
        if (!is_valid_utf8(*text)) flush();
        require_utf8(*text, "standard input", texts);
        try {
            batch.push_back(task.ranks ? writer.pair(*flags.query, *text, flags.instruction, flags.truncate)
                                       : writer.text(prompt + *text, flags.truncate));
        } catch (const Error& error) {
            flush();
            const bool may_cut = error.kind == ErrorKind::too_long && !flags.truncate;
            fail(error.kind, "line {}: {}{}", texts, error.what(),
                 may_cut ? "; shorten it, or pass --truncate" : "");
        }
        tokens += batch.back().tokens.size();
        while (!embedder.add(batch.back(), model.default_lora_scales())) flush();
    }
    flush();
    log_info("{} texts of {} tokens in {:.3f} s", texts, tokens, stopwatch.seconds());
}

}  // namespace taruca
