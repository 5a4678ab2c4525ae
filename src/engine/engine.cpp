#include "engine/engine.h"

#include <cassert>
#include <utility>

#include "base/log.h"
#include "engine/request_checks.h"
#include "engine/speculative/speculator.h"
#include "os/thread_pool.h"

namespace taruca {
namespace {

// How long a step may copy pages for the disk, with and without requests that wait for it.
constexpr double busy_saving_seconds = 0.002;
constexpr double idle_saving_seconds = 0.02;

// One trip to the device serves all the parts that need nothing more.
void draw_together(std::span<Part> parts, std::span<PartLogits> logits) {
    std::vector<Draw> draws;
    std::vector<PartLogits*> owners;
    for (size_t index = 0; index < parts.size(); ++index) {
        const auto draw = Generation::of(parts[index]).plain_draw(parts[index], logits[index].row);
        if (!draw) continue;
        draws.push_back(*draw);
        owners.push_back(&logits[index]);
    }
    if (draws.empty()) return;
    std::vector<Token> tokens(draws.size());
    logits.front().kept->draw(draws, tokens);
    for (size_t index = 0; index < owners.size(); ++index) owners[index]->drawn = tokens[index];
}

}  // namespace

Engine::Engine(EngineSetup setup, const Tokenizer* tokenizer)
    : setup_(std::move(setup)),
      tokenizer_(tokenizer),
      disk_(setup_.disk ? std::make_unique<DiskCache>(*setup_.disk, setup_.model.layout.bytes) : nullptr),
      scheduler_(*setup_.model.executor, setup_.model.layout, setup_.max_running, disk_.get()) {
    for (Token token = 0; tokenizer != nullptr && token < setup_.model.vocabulary_size; ++token) {
        if (tokenizer->ends_generation(token)) end_tokens_.push_back(token);
    }
    const ThreadPool* threads = setup_.model.executor->threads();
    samplers_.assign(threads != nullptr ? threads->size() : 1, Sampler(tokenizer));
    if (setup_.speculation.kind != Speculation::off)
        speculator_ = std::make_unique<Speculator>(setup_, tokenizer);
}

Engine::~Engine() {
    try {
        end_all(Finish::cancelled, "");
        scheduler_.tree().save(std::numeric_limits<double>::infinity(), true);
    } catch (const std::exception& error) {
        log_warning("the cache was not saved: {}", error.what());
    }
}

std::unique_ptr<Generation> Engine::prepare(Request request) const {
    if (!request.lora_scales) request.lora_scales = setup_.lora_scales;
    if (setup_.decoder_start && request.source_length == 0 && !request.prompt.empty()) {
        request.source_length = static_cast<int>(request.prompt.size());
        request.prompt.push_back(*setup_.decoder_start);
        request.decoding.starts_text = true;
    }
    check_request(request, setup_);
    assert(tokenizer_ != nullptr || request.stop_strings.empty());
    if (request.ignore_eos) {
        for (const Token token : end_tokens_) request.sampling.biases.push_back({token, last_resort_bias});
    }
    return std::make_unique<Generation>(RequestId{submitted_++}, std::move(request), context_length(),
                                        tokenizer_);
}

RequestId Engine::admit(std::unique_ptr<Generation> generation) {
    const RequestId id = generation->id();
    scheduler_.add(*generations_.emplace(id, std::move(generation)).first->second);
    return id;
}

std::optional<Update> Engine::cancel(RequestId id) {
    const auto found = generations_.find(id);
    if (found == generations_.end()) return std::nullopt;
    Update update = found->second->abort(Finish::cancelled, "");
    remove(id);
    return update;
}

std::vector<Update> Engine::end_all(Finish finish, const std::string& detail) {
    scheduler_.abandon_step();
    std::vector<Update> updates;
    while (!idle()) {
        updates.push_back(generations_.begin()->second->abort(finish, detail));
        remove(updates.back().id);
    }
    return updates;
}

void Engine::hold(RequestId id, bool held) {
    if (const auto found = generations_.find(id); found != generations_.end())
        scheduler_.hold(*found->second, held);
}

std::span<Update> Engine::step(StepLimits limits) {
    updates_.clear();
    batch_.rows.clear();
    batch_.sequences.clear();
    const bool busy = scheduler_.has_work();
    scheduler_.tree().save(busy ? busy_saving_seconds : idle_saving_seconds, !busy);

    const std::span<Part> parts =
        scheduler_.schedule({limits.prefill_rows, limits.seconds * prefill_work_per_second_});
    if (parts.empty()) return updates_;
    try {
        run(parts);
        scheduler_.account();
    } catch (const std::exception& error) {
        updates_.clear();
        for (const Part& part : parts)
            updates_.push_back(Generation::of(part).abort(Finish::error, error.what()));
        scheduler_.abandon_step();
    }
    for (const Update& update : updates_) {
        if (update.outcome) remove(update.id);
    }
    return updates_;
}

Statistics Engine::statistics() const {
    Statistics statistics = totals_;
    statistics.running = scheduler_.running();
    statistics.waiting = static_cast<int>(generations_.size()) - statistics.running;
    statistics.preemptions = scheduler_.preemptions();
    for (const PageKind kind : page_kinds) {
        const PagePool& pool = scheduler_.tree().pool(kind);
        const uint64_t bytes = setup_.model.layout.bytes[kind];
        statistics.page_bytes += bytes * pool.size();
        statistics.touched_bytes += bytes * pool.touched_count();
        statistics.used_bytes += bytes * pool.used_count();
        statistics.cached_bytes += bytes * (pool.held_count() - pool.used_count());
    }
    if (disk_) statistics.disk_bytes = disk_->bytes();
    return statistics;
}

void Engine::run(std::span<Part> parts) {
    const Stopwatch whole;
    if (speculator_) speculator_->draft(parts, scheduler_);
    for (const Part& part : parts) {
        part.add_rows(batch_, part.first, part.end() + static_cast<int>(part.sequence->draft.size()));
    }
    const Stopwatch verifying;
    if (setup_.encoder_pass) encode_sources();
    std::vector<PartLogits> logits = run_model(parts.size());
    sample(parts, logits);
    if (speculator_) speculator_->observe(parts, batch_, verifying.seconds());
    count(parts, whole.seconds());
    for (const Part& part : parts) part.sequence->draft.clear();
}

// Runs the batch's rows that are the encoder's, and takes them out of it.
void Engine::encode_sources() {
    const auto is_source = [&](const Row& row) {
        return row.index < batch_.sequences[row.sequence].source_length;
    };
    if (std::ranges::none_of(batch_.rows, is_source)) return;
    Batch sources{.sequences = batch_.sequences, .pass = *setup_.encoder_pass};
    std::ranges::copy_if(batch_.rows, std::back_inserter(sources.rows), is_source);
    std::erase_if(batch_.rows, is_source);
    setup_.model.executor->run(sources);
}

std::vector<PartLogits> Engine::run_model(size_t parts) {
    Executor& executor = *setup_.model.executor;
    PartLogits first{.vocabulary = setup_.model.vocabulary_size};
    if (!batch_.rows.empty()) {
        first.kept = executor.run_and_keep(batch_);
        if (first.kept == nullptr) first.all = executor.run(batch_);
    }
    std::vector<int> outputs(parts);
    for (const Row& row : batch_.rows) outputs[row.sequence] += row.wants_logits ? 1 : 0;
    std::vector<PartLogits> logits;
    logits.reserve(parts);
    for (const int count : outputs) {
        logits.push_back(first);
        first.row += count;
    }
    return logits;
}

void Engine::sample(std::span<Part> parts, std::span<PartLogits> logits) {
    const bool kept = logits.front().kept != nullptr;
    if (kept) draw_together(parts, logits);
    std::vector<std::vector<Update>> news(parts.size());
    const auto advance = [&](int64_t index, int thread) {
        news[index] = Generation::of(parts[index]).advance(parts[index], logits[index], samplers_[thread]);
    };
    if (ThreadPool* threads = setup_.model.executor->threads(); threads != nullptr && !kept) {
        threads->for_each(std::ssize(parts), advance);
    } else {
        for (int64_t index = 0; index < std::ssize(parts); ++index) advance(index, 0);
    }
    for (std::vector<Update>& updates : news) std::ranges::move(updates, std::back_inserter(updates_));
}

void Engine::count(std::span<const Part> parts, double seconds) {
    int rows = 0;
    int prefill_rows = 0;
    double prefill_work = 0;
    for (const Part& part : parts) {
        if (part.count > 1 || part.first < Generation::of(part).prompt_tokens()) prefill_rows += part.count;
        if (part.count > 1) prefill_work += part.count * row_work(part.first);
        const size_t drafted = part.sequence->draft.size();
        rows += part.count + static_cast<int>(drafted);
        totals_.drafted_by_position.resize(std::max(drafted, totals_.drafted_by_position.size()));
        totals_.accepted_by_position.resize(totals_.drafted_by_position.size());
        for (size_t index = 0; index < drafted; ++index) ++totals_.drafted_by_position[index];
        for (int index = 0; index < part.accepted(); ++index) ++totals_.accepted_by_position[index];
    }
    // The whole step's time, so that the chunks settle at the size that makes a step last as long as is
    // asked.
    if (prefill_work > 0) prefill_work_per_second_ = prefill_work / std::max(seconds, 1e-9);
    const double prefill_share = prefill_rows / static_cast<double>(rows);
    ++totals_.steps;
    totals_.prompt_tokens += prefill_rows;
    totals_.prefill_seconds += seconds * prefill_share;
    totals_.decode_seconds += seconds * (1 - prefill_share);
    for (const Update& update : updates_) {
        if (update.token) ++totals_.reply_tokens;
    }
}

void Engine::remove(RequestId id) {
    Generation& generation = *generations_.at(id);
    ++totals_.requests;
    totals_.reused_tokens += generation.reused.value_or(0);
    if (speculator_) speculator_->forget(generation);
    scheduler_.remove(generation);
    generations_.erase(id);
}

}  // namespace taruca
