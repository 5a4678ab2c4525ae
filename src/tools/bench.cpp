#include "tools/bench.h"

#include <algorithm>
#include <cassert>
#include <charconv>
#include <numeric>
#include <random>

#include "base/units.h"
#include "engine/engine.h"
#include "os/thread_pool.h"

namespace taruca {
namespace {

constexpr int max_tokens = 1 << 24;
constexpr int max_sequences = 512;
// As short as llama-bench's, so that single runs compare. The median leaves out a slow first run.
constexpr int warm_up_tokens = 2;

// Takes `mark` and a number from the front of `text`, if they are there.
bool take_number(std::string_view& text, char mark, int lowest, int highest, int& number) {
    if (!text.starts_with(mark)) return false;
    const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), number);
    if (error != std::errc() || number < lowest || number > highest) return false;
    text.remove_prefix(end - text.data());
    return true;
}

// Makes a case's requests, and runs them through an engine of its own.
class Workload {
public:
    Workload(Model& model, const BenchCase& bench_case)
        : model_(model), case_(bench_case), engine_(model, nullptr), contexts_(bench_case.sequences) {
        if (case_.depth == 0) return;
        for (std::vector<Token>& context : contexts_) {
            append_random(context, case_.depth);
            engine_.submit({.prompt = context, .max_tokens = 0});
        }
        while (!engine_.idle()) engine_.step();
    }

    int64_t steps() const { return steps_; }

    // Returns the seconds spent in steps, and adds their work to `work`.
    double run(int tokens, std::span<Work> work) {
        for (const std::vector<Token>& context : contexts_) {
            // A flat draw among the top tokens keeps a random model from repeating one token, whose
            // experts would then stay in the processor's cache.
            Request request{.prompt = context,
                            .max_tokens = case_.decodes ? tokens : 1,
                            .sampling = {.temperature = 1000, .seed = random_()},
                            .use_cache = case_.depth > 0};
            append_random(request.prompt, case_.decodes ? 1 : tokens);
            engine_.submit(std::move(request));
        }
        double seconds = 0;
        while (!engine_.idle()) {
            const Stopwatch stopwatch;
            const std::span<const Update> updates = engine_.step();
            seconds += stopwatch.seconds();
            ++steps_;
            count_work(model_.plan(), model_.capacity().cache_type, engine_.last_rows(), work);
            for (const Update& update : updates) {
                if (update.outcome) check(*update.outcome);
            }
        }
        return seconds;
    }

private:
    // Each run of tokens starts differently, so that the prefix tree has none of it.
    void append_random(std::vector<Token>& tokens, int count) {
        const int vocabulary = model_.vocabulary_size();
        tokens.push_back(runs_++ % vocabulary);
        for (int index = 1; index < count; ++index)
            tokens.push_back(static_cast<Token>(random_() % vocabulary));
    }

    void check(const Outcome& outcome) const {
        if (outcome.finish == Finish::error) throw Error(outcome.detail);
        if (outcome.reused_tokens == case_.depth && outcome.preemptions == 0) return;
        fail(
            "{} cannot be timed: a sequence found {} tokens in the cache where {} were meant, and was "
            "preempted {} times; use fewer sequences or repetitions",
            case_.name, outcome.reused_tokens, case_.depth, outcome.preemptions);
    }

    Model& model_;
    const BenchCase& case_;
    Engine engine_;
    std::vector<std::vector<Token>> contexts_;
    std::mt19937 random_;
    int runs_ = 0;
    int64_t steps_ = 0;
};

// Records a pool's jobs while it lives.
class JobLog {
public:
    explicit JobLog(ThreadPool* pool) : pool_(pool) {
        if (pool_ != nullptr) pool_->log_jobs(&jobs_);
    }
    ~JobLog() {
        if (pool_ != nullptr) pool_->log_jobs(nullptr);
    }
    JobLog(const JobLog&) = delete;
    JobLog& operator=(const JobLog&) = delete;

    // Of so many steps, which took so long in all.
    std::optional<Scaling> scaling(int64_t steps, double seconds) const {
        if (jobs_.empty()) return std::nullopt;
        double serial = seconds;
        double shared = 0;
        double longest_tasks = 0;
        for (const auto& [tasks, own] : jobs_) {
            const double work = own * std::min<int64_t>(tasks, pool_->size());
            serial -= own;
            shared += work;
            longest_tasks += work / tasks;
        }
        return Scaling{.serial_share = serial / (serial + shared),
                       .barriers = static_cast<double>(jobs_.size()) / steps,
                       .least_tasks = std::ranges::min(jobs_, {}, &ThreadPool::Job::tasks).tasks,
                       .max_speed_up = (serial + shared) / (serial + longest_tasks)};
    }

private:
    ThreadPool* pool_;
    std::vector<ThreadPool::Job> jobs_;
};

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void add_to_profile(std::vector<ProfileEntry>& profile, const ProfileEntry& entry) {
    const auto same = std::ranges::find_if(profile, [&](const ProfileEntry& other) {
        return other.operation == entry.operation && other.matrices == entry.matrices;
    });
    if (same == profile.end()) return profile.push_back(entry);
    same->seconds += entry.seconds;
    same->work += entry.work;
}

}  // namespace

BenchCase parse_bench_case(std::string_view text) {
    BenchCase result{.name = std::string(text), .decodes = text.starts_with('g')};
    const bool started = take_number(text, result.decodes ? 'g' : 'p', 1, max_tokens, result.tokens);
    const bool depth_first = take_number(text, '@', 0, max_tokens, result.depth);
    take_number(text, 'x', 1, max_sequences, result.sequences);
    if (!depth_first) take_number(text, '@', 0, max_tokens, result.depth);
    if (started && text.empty()) return result;
    fail_usage(
        "'{}' is not a bench case; write p512 (a prompt), g128 (generating), g32@8192 (after that much "
        "context) or g32x8 (8 sequences at once), with up to {} tokens and {} sequences",
        result.name, max_tokens, max_sequences);
}

ModelOptions fit_to_cases(ModelOptions options, std::span<const BenchCase> cases) {
    const BenchCase& longest = *std::ranges::max_element(cases, {}, &BenchCase::context);
    options.context = options.context.value_or(longest.context());
    if (*options.context < longest.context()) {
        fail_usage("{} needs a context of {} tokens, but -c is {}; leave -c out", longest.name,
                   longest.context(), *options.context);
    }
    for (const BenchCase& bench_case : cases) {
        // With a page to spare, one sequence's start cannot evict the end of another's context.
        const int spare = bench_case.sequences > 1 && bench_case.depth > 0 ? 1 : 0;
        const int64_t pages = int64_t{bench_case.sequences} * (pages_for(bench_case.context()) + spare);
        options.sequences =
            std::max<int>(options.sequences, divide_rounding_up(pages, pages_for(*options.context)));
        options.output_rows = std::max(options.output_rows, bench_case.sequences);
        options.concurrent = std::max(options.concurrent, bench_case.sequences);
    }
    return options;
}

BenchResult run_bench_case(Model& model, const BenchCase& bench_case, int repetitions, bool profile) {
    assert(repetitions > 0);
    const Plan& plan = model.plan();
    Workload workload(model, bench_case);
    std::vector<Work> work(plan.operations.size());
    const auto clocks = [&] {
        std::vector<double> seconds(plan.operations.size());
        if (profile) std::ranges::copy(model.executor().operation_seconds(), seconds.begin());
        return seconds;
    };
    workload.run(std::min(bench_case.tokens, warm_up_tokens), work);

    std::ranges::fill(work, Work{});
    const std::vector<double> before = clocks();
    BenchResult result{};
    const JobLog log(model.executor().threads());
    const int64_t warm_steps = workload.steps();
    for (int index = 0; index < repetitions; ++index) {
        result.repetitions.push_back(workload.run(bench_case.tokens, work));
    }
    result.seconds = median(result.repetitions);
    const double seconds = std::reduce(result.repetitions.begin(), result.repetitions.end());
    result.scaling = log.scaling(workload.steps() - warm_steps, seconds);

    const std::vector<double> after = clocks();
    double unaccounted = seconds / repetitions;
    for (size_t index = 0; index < plan.operations.size(); ++index) {
        const ProfileEntry entry{std::string(name_of(plan.operations[index])),
                                 describe_matrices(plan, plan.operations[index]),
                                 (after[index] - before[index]) / repetitions,
                                 {work[index].bytes / repetitions, work[index].multiply_adds / repetitions}};
        add_to_profile(result.profile, entry);
        result.work += entry.work;
        unaccounted -= entry.seconds;
    }
    result.profile.push_back({.operation = "engine", .seconds = unaccounted});
    std::ranges::sort(result.profile, std::greater(), &ProfileEntry::seconds);
    return result;
}

}  // namespace taruca
