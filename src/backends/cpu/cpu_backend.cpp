#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/cpu_executor.h"
#include "base/log.h"
#include "base/units.h"
#include "os/machine.h"
#include "os/memory.h"
#include "os/thread_pool.h"

namespace taruca {
namespace {

template <class Task>
double best_seconds(ThreadPool& pool, const Task& task) {
    double best = 1e9;
    for (int run = 0; run < 4; ++run) {
        const Stopwatch stopwatch;
        pool.for_each(pool.size(), [&](int64_t index, int) { task(index); });
        best = std::min(best, stopwatch.seconds());
    }
    return best;
}

class CpuBackend final : public Backend {
public:
    CpuBackend(int threads, cpu::InstructionSet instruction_set, std::vector<NumaNode> nodes)
        : name_(instruction_set.name), processor_{*instruction_set.kernels, threads, std::move(nodes)} {}

    std::string description() const override {
        const auto& [kernels, threads, nodes] = processor_;
        return fmt::format("cpu ({}, {} thread{}{})", name_, threads, threads == 1 ? "" : "s",
                           nodes.empty() ? "" : fmt::format(" on {} NUMA nodes", nodes.size()));
    }

    BackendFacts facts() const override { return {"cpu", std::string(name_)}; }

    std::optional<Ceilings> measure_ceilings() const override {
        const cpu::Kernels& kernels = processor_.kernels;
        const int threads = processor_.threads;
        ThreadPool pool(threads, hybrid_cores(), processor_.nodes);
        // Far more than any cache holds, if there is room.
        const int64_t share = std::min<int64_t>(1 << 30, available_memory() / 4) / threads / 4096 * 4096;
        const Memory memory(share * threads);
        for (int64_t thread = 0; thread < threads && !pool.nodes().empty(); ++thread) {
            place_on(pool.nodes()[thread * pool.nodes().size() / threads],
                     {memory.data() + thread * share, static_cast<size_t>(share)});
        }
        pool.for_each(threads,
                      [&](int64_t index, int) { std::memset(memory.data() + index * share, 1, share); });
        double read_seconds = 1e9;
        for (const int streams : {1, 2, 4, 8}) {
            const auto read = [&](int64_t index) {
                kernels.read_memory(memory.data() + index * share, share, streams);
            };
            read_seconds = std::min(read_seconds, best_seconds(pool, read));
        }
        constexpr int64_t rounds = 10'000'000;
        const double multiply_seconds =
            best_seconds(pool, [&](int64_t) { kernels.run_multiply_adds(rounds); });
        const auto multiply_adds = static_cast<double>(kernels.run_multiply_adds(1) * rounds * threads);
        return Ceilings{static_cast<double>(share * threads) / read_seconds,
                        multiply_adds / multiply_seconds};
    }

    Footprint footprint(const Plan& plan, const Capacity& capacity) const override {
        return cpu::footprint_of(plan, capacity, processor_);
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        return cpu::make_executor(plan, capacity, processor_);
    }

private:
    std::string_view name_;
    cpu::Processor processor_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
    const char* cap = std::getenv("TARUCA_ISA");
    const auto usable = cpu::usable_instruction_sets(cap != nullptr ? cap : "");
    if (usable.size() == 1 && cap == nullptr) {
        log_warning("this processor has neither AVX2 nor Arm's dot product, so models will run slowly");
    }
    return make_cpu_backend(threads, usable.back(), nodes_to_share(threads));
}

std::unique_ptr<Backend> make_cpu_backend(int threads, cpu::InstructionSet instruction_set,
                                          std::vector<NumaNode> nodes) {
    return std::make_unique<CpuBackend>(threads, instruction_set, std::move(nodes));
}

}  // namespace taruca
