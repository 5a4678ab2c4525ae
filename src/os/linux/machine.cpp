#include "os/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "os/memory.h"

namespace taruca {
namespace {

using std::filesystem::path;

// A missing file has no words: each kernel and container shows only some of these files.
std::vector<std::string> words_of(const path& file) {
    std::vector<std::string> words;
    std::ifstream stream(file);
    for (std::string word; stream >> word;) words.push_back(word);
    return words;
}

// Nothing for "max" and "-1", which mean no limit.
std::optional<uint64_t> number_at(const std::vector<std::string>& words, size_t index) {
    return index < words.size() ? parse_number<uint64_t>(words[index]) : std::nullopt;
}

std::optional<uint64_t> number_in(const path& file, size_t index = 0) {
    return number_at(words_of(file), index);
}

std::optional<uint64_t> number_after(const std::vector<std::string>& words, std::string_view key) {
    return number_at(words, std::ranges::find(words, key) - words.begin() + 1);
}

// This process's control groups and their ancestors, in both versions. Any of them may set a limit.
std::vector<path> control_groups(const path& root, const std::string& controller) {
    std::vector<path> folders;
    std::ifstream stream(root / "proc/self/cgroup");
    for (std::string id, controllers, group; std::getline(stream, id, ':') &&
                                             std::getline(stream, controllers, ':') &&
                                             std::getline(stream, group);) {
        const bool unified = controllers.empty();
        if (!unified && !contains("," + controllers + ",", "," + controller + ",")) continue;
        folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
        for (const path& part : path(group).relative_path()) folders.push_back(folders.back() / part);
    }
    return folders;
}

path folder_of_cpu(int cpu, const path& root) {
    return root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
}

// From a list such as "4-7,12".
std::set<int> cpus_in(const path& file) {
    std::set<int> cpus;
    std::ifstream stream(file);
    char before = ',';
    for (int last = 0, cpu = 0; stream >> cpu; stream >> before) {
        while (before == '-' && ++last < cpu) cpus.insert(last);
        cpus.insert(last = cpu);
    }
    return cpus;
}

// By CPU, as a share of the best one's. The kernel rates cores on Arm, and on x86 only without
// hyper-threading. Otherwise the clock rate must do, with a guess that Intel's small cores do a quarter less
// in a cycle.
std::map<int, double> relative_speeds(std::span<const int> cpus, const path& root) {
    const std::set<int> atoms = cpus_in(root / "sys/devices/cpu_atom/cpus");
    std::map<int, double> speeds;
    std::set<double> distinct;
    for (const auto& [file, atom_share] :
         {std::pair("cpu_capacity", 1.0), {"cpufreq/cpuinfo_max_freq", 0.75}}) {
        if (distinct.size() > 1) break;
        distinct.clear();
        for (const int cpu : cpus) {
            const auto rating = static_cast<double>(number_in(folder_of_cpu(cpu, root) / file).value_or(0));
            distinct.insert(speeds[cpu] = rating * (atoms.contains(cpu) ? atom_share : 1));
        }
    }
    for (auto& [cpu, speed] : speeds) speed = distinct.contains(0) ? 1 : speed / *distinct.rbegin();
    return speeds;
}

int count_cores(const std::map<int, double>& speeds, double min_speed, const path& root) {
    std::set<int> cores;
    for (const auto& [cpu, speed] : speeds) {
        const std::set<int> siblings = cpus_in(folder_of_cpu(cpu, root) / "topology/thread_siblings_list");
        if (speed >= min_speed) cores.insert(siblings.empty() ? cpu : *siblings.begin());
    }
    return static_cast<int>(cores.size());
}

}  // namespace

std::vector<int> allowed_cpus() {
    std::vector<cpu_set_t> mask(8);  // room for 8,192 CPUs
    const size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
    std::vector<int> allowed;
    if (sched_getaffinity(0, mask_bytes, mask.data()) == 0) {
        for (size_t cpu = 0; cpu < mask_bytes * 8; ++cpu) {
            if (CPU_ISSET_S(cpu, mask_bytes, mask.data())) allowed.push_back(static_cast<int>(cpu));
        }
    }
    return allowed;
}

int current_cpu() {
    return sched_getcpu();
}

int default_thread_count(std::span<const int> cpus, const path& root) {
    uint64_t count = count_cores(relative_speeds(cpus, root), 0.5, root);
    const auto obey = [&count](std::optional<uint64_t> quota, std::optional<uint64_t> period) {
        if (quota && period > 0U) count = std::min(count, (*quota + *period / 2) / *period);
    };
    for (const path& group : control_groups(root, "cpu")) {
        obey(number_in(group / "cpu.max", 0), number_in(group / "cpu.max", 1));
        obey(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
    }
    return std::max(static_cast<int>(count), 1);
}

HybridCores hybrid_cores(std::span<const int> cpus, const path& root) {
    constexpr double min_fast_speed = 0.8;  // cores of one kind differ a little in their top clock rates
    const std::map<int, double> speeds = relative_speeds(cpus, root);
    HybridCores cores{count_cores(speeds, min_fast_speed, root)};
    for (const auto& [cpu, speed] : speeds) {
        if (speed < min_fast_speed) cores.efficiency_cpus.insert(cpu);
    }
    return cores;
}

uint64_t available_memory(const path& root) {
    const auto kibibytes = number_after(words_of(root / "proc/meminfo"), "MemAvailable:");
    if (!kibibytes)
        fail(ErrorKind::internal, "cannot find how much memory is free in /proc/meminfo; give --memory");
    uint64_t available = *kibibytes * 1024;
    for (const path& group : control_groups(root, "memory")) {
        const auto statistics = words_of(group / "memory.stat");
        const auto obey = [&](const char* limit_file, const char* usage_file, const std::string& prefix) {
            const auto limit = number_in(group / limit_file);
            if (!limit) return;
            const uint64_t cache = number_after(statistics, prefix + "active_file").value_or(0) +
                                   number_after(statistics, prefix + "inactive_file").value_or(0);
            const uint64_t usage = std::max(number_in(group / usage_file).value_or(0), cache) - cache;
            available = std::min(available, *limit - std::min(usage, *limit));
        };
        obey("memory.max", "memory.current", "");
        obey("memory.high", "memory.current", "");  // beyond which the process is throttled
        obey("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
    }
    return available;
}

uint64_t peak_memory() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<uint64_t>(usage.ru_maxrss) * 1024;
}

}  // namespace taruca
