#include "tools/bench.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/ranks.h"
#include "llm/open_model.h"
#include "os/memory.h"

namespace taruca {
namespace {

constexpr double giga = 1e9;

// llama-bench's way to name cases.
struct CaseLists {
    void add_to(std::vector<std::string>& names) const {
        const std::string depth_list = depths.value_or("0");
        for (const std::string_view depth : split(depth_list, ",")) {
            for (const auto& [kind, list] :
                 {std::pair('p', prompts.value_or("512")), std::pair('g', replies.value_or("128"))}) {
                for (const std::string_view length : split(list, ",")) {
                    if (length == "0") continue;
                    names.push_back(fmt::format("{}{}", kind, length) +
                                    (depth == "0" ? "" : fmt::format("@{}", depth)));
                }
            }
        }
    }

    std::optional<std::string> prompts;
    std::optional<std::string> replies;
    std::optional<std::string> depths;
};

struct Measurement {
    BenchCase bench_case;
    BenchResult result;

    double rate(double seconds) const {
        return static_cast<double>(bench_case.tokens) * bench_case.sequences / seconds;
    }
};

struct Report {
    std::string device;
    double load_seconds = 0;
    uint64_t peak_bytes = 0;
    std::vector<Measurement> measurements;
    std::optional<Ceilings> ceilings;
};

Report measure(Placement placement, std::span<const BenchCase> cases, int repetitions, bool profile) {
    const Stopwatch stopwatch;
    Model model(std::move(placement));
    Report report{.device = model.device_description(), .load_seconds = stopwatch.seconds()};
    log_info("loaded in {:.2f} s", report.load_seconds);
    for (const BenchCase& bench_case : cases) {
        log_info("timing {}", bench_case.name);
        report.measurements.push_back({bench_case, run_bench_case(model, bench_case, repetitions, profile)});
    }
    report.peak_bytes = peak_memory();
    log_info("peak memory {}", format_size(report.peak_bytes));
    return report;
}

// Two columns of a table: GB/s and GMAC/s, each with its share of the ceiling.
std::string format_rates(const Work& work, double seconds, const std::optional<Ceilings>& ceilings) {
    const auto column = [&](double amount, double Ceilings::* ceiling) {
        if (amount == 0 || seconds <= 0) return fmt::format("{:>9}{:7}", "-", "");
        const double rate = amount / seconds;
        const std::string share = ceilings ? fmt::format("({:.0f}%)", 100 * rate / (*ceilings).*ceiling) : "";
        return fmt::format("{:9.1f} {:<6}", rate / giga, share);
    };
    return column(work.bytes, &Ceilings::bytes_per_second) +
           column(work.multiply_adds, &Ceilings::multiply_adds_per_second);
}

void print_profile(const Measurement& measurement, const std::optional<Ceilings>& ceilings) {
    fmt::print("\n{:<18}{:>10}{:>8}{:>9}{:>16}{:7}matrices\n", measurement.bench_case.name, "ms", "time",
               "GB/s", "GMAC/s", "");
    double total = 0;
    for (const ProfileEntry& entry : measurement.result.profile) total += entry.seconds;
    for (const ProfileEntry& entry : measurement.result.profile) {
        fmt::print("{:<18}{:10.2f}{:7.1f}%{}{}\n", entry.operation, entry.seconds * 1000,
                   100 * entry.seconds / total, format_rates(entry.work, entry.seconds, ceilings),
                   entry.matrices);
    }
    if (const auto& scaling = measurement.result.scaling) {
        fmt::print(
            "a step is {:.2f}% serial, with {:.0f} barriers and at least {} tasks between two; "
            "threads could speed it up {:.0f} times\n",
            100 * scaling->serial_share, scaling->barriers, scaling->least_tasks, scaling->max_speed_up);
    }
}

void print_tables(const Report& report, bool profile) {
    fmt::print("{:<14}{:>10}{:>20}{:>9}{:>16}\n", "case", "tokens/s", "range", "GB/s", "GMAC/s");
    for (const Measurement& measurement : report.measurements) {
        const BenchResult& result = measurement.result;
        const auto [shortest, longest] = std::ranges::minmax(result.repetitions);
        fmt::print("{:<14}{:10.2f}{:>20}{}\n", measurement.bench_case.name, measurement.rate(result.seconds),
                   fmt::format("{:.1f}-{:.1f}", measurement.rate(longest), measurement.rate(shortest)),
                   format_rates(result.work, result.seconds, report.ceilings));
    }
    if (!profile) return;
    for (const Measurement& measurement : report.measurements) print_profile(measurement, report.ceilings);
}

void add_work(OrderedJson& object, const Work& work, double seconds,
              const std::optional<Ceilings>& ceilings) {
    object["seconds"] = seconds;
    object["bytes"] = work.bytes;
    object["multiply_adds"] = work.multiply_adds;
    if (seconds <= 0) return;
    object["gb_per_second"] = work.bytes / seconds / giga;
    object["gmac_per_second"] = work.multiply_adds / seconds / giga;
    if (!ceilings) return;
    object["bandwidth_share"] = work.bytes / seconds / ceilings->bytes_per_second;
    object["compute_share"] = work.multiply_adds / seconds / ceilings->multiply_adds_per_second;
}

void print_json(const Report& report, bool profile) {
    OrderedJson objects = OrderedJson::array();
    for (const Measurement& measurement : report.measurements) {
        const BenchResult& result = measurement.result;
        OrderedJson& object = objects.emplace_back();
        object["case"] = measurement.bench_case.name;
        object["tokens_per_second"] = measurement.rate(result.seconds);
        for (const double seconds : result.repetitions)
            object["samples"].push_back(measurement.rate(seconds));
        add_work(object, result.work, result.seconds, report.ceilings);
        object["device"] = report.device;
        object["load_seconds"] = report.load_seconds;
        object["peak_memory_bytes"] = report.peak_bytes;
        if (!profile) continue;
        if (const auto& scaling = result.scaling) {
            object["serial_share"] = scaling->serial_share;
            object["barriers"] = scaling->barriers;
            object["least_tasks"] = scaling->least_tasks;
            object["max_speed_up"] = scaling->max_speed_up;
        }
        for (const ProfileEntry& entry : result.profile) {
            OrderedJson& line = object["profile"].emplace_back();
            line["operation"] = entry.operation;
            line["matrices"] = entry.matrices;
            add_work(line, entry.work, entry.seconds, report.ceilings);
        }
    }
    fmt::print("{}\n", objects.dump(2));
}

}  // namespace

void bench_command(CommandLine& line) {
    std::string name;
    std::vector<std::string> case_names;
    CaseLists lists;
    int repetitions = 3;
    bool json = false;
    bool profile = false;
    bool no_ceilings = false;
    line.add_required("MODEL", name, "A GGUF file, a Hugging Face folder or a hub name");
    line.add(
        "CASE", case_names,
        "p512: a prompt; g128: generating; g32@8192: after that much context; g32x8: 8 sequences at once "
        "(default: p512 g128)");
    line.add("-p,--n-prompt", lists.prompts,
             "As in llama-bench: prompts' lengths, such as 128,512; 0 for none");
    line.add("-n,--n-gen", lists.replies, "Likewise, how many tokens to generate");
    line.add("-d,--n-depth", lists.depths, "Likewise, how much context comes first");
    line.add("-r,--repetitions", repetitions, "Report the median of this many runs (default: 3)");
    line.add("--json", json, "Print a JSON array");
    line.add("--profile", profile, "Give the time by operation");
    line.add("--no-ceilings", no_ceilings, "Do not measure the device's limits");
    LlmOptions options;
    add_options(line, options, {OptionGroup::device, OptionGroup::loading});
    parse_with_foreign_flags(line);

    if (repetitions < 1) fail_usage("-r is {}, but must be at least 1", repetitions);
    if (case_names.empty() || lists.prompts || lists.replies || lists.depths) lists.add_to(case_names);
    if (case_names.empty()) fail_usage("-p and -n are both 0, which leaves nothing to measure");
    std::vector<BenchCase> cases(case_names.size());
    std::ranges::transform(case_names, cases.begin(), parse_bench_case);
    const auto ranks = join_ranks(line, options);
    options.model = fit_to_cases(options.model, cases);

    const Checkpoint checkpoint = open_model(name, options);
    Placement placement = place(checkpoint, options.model);
    const std::shared_ptr<Backend> backend = placement.backend;
    Report report = measure(std::move(placement), cases, repetitions, profile);
    // Only now, so that this neither counts in the peak nor needs memory beside the model's.
    if (!no_ceilings) report.ceilings = backend->measure_ceilings();
    if (report.ceilings) {
        log_info("ceilings: {:.1f} GB/s, {:.0f} GMAC/s", report.ceilings->bytes_per_second / giga,
                 report.ceilings->multiply_adds_per_second / giga);
    }
    (json ? print_json : print_tables)(report, profile);
}

}  // namespace taruca
