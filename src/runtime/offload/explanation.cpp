#include <fmt/ranges.h>

#include <set>

#include "plan/work.h"
#include "runtime/offload/assignment.h"

namespace taruca {
namespace {

struct Tally {
    int on_cpu = 0;
    int all = 0;
};

template <class... Kinds>
Tally tally(const Plan& plan, const Sides& on_gpu) {
    Tally counts;
    for (size_t index = 0; index < on_gpu.size(); ++index) {
        if (!(std::holds_alternative<Kinds>(plan.operations[index]) || ...)) continue;
        ++counts.all;
        counts.on_cpu += on_gpu[index] ? 0 : 1;
    }
    return counts;
}

}  // namespace

std::string describe_cpu_share(const Plan& plan, const Sides& on_gpu) {
    std::vector<std::string> parts;
    const auto mention = [&](Tally counts, std::string_view what) {
        if (counts.on_cpu > 0) parts.push_back(fmt::format("{} of {} {}", counts.on_cpu, counts.all, what));
    };
    mention(tally<Experts>(plan, on_gpu), "layers of experts");
    mention(tally<Attend, Scan>(plan, on_gpu), "attention and recurrent layers");
    mention(tally<Project, GatedProject, ProjectHeads>(plan, on_gpu), "projections");
    mention(tally<Embed, EmbedNgrams>(plan, on_gpu), "embedding look-ups");
    return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_unsupported(const Plan& plan, const Sides& supported) {
    std::set<std::string> kinds;
    for (size_t index = 0; index < supported.size(); ++index) {
        if (supported[index]) continue;
        std::set<std::string_view> types;
        for (const MatrixId matrix : matrices_of(plan.operations[index]))
            types.insert(type_info(plan.matrices[matrix].type).name);
        std::string_view inputs;
        for_each_field(plan.operations[index], [&](const InputTransform& transform, bool) {
            inputs = transform.order ? " with reordered inputs" : " with rotated inputs";
        });
        kinds.insert(
            fmt::format("{}{}", name_of(plan.operations[index]),
                        types.empty() ? "" : fmt::format(" ({}{})", fmt::join(types, ", "), inputs)));
    }
    return fmt::format("{}", fmt::join(kinds, ", "));
}

double predicted_speed(const Plan& plan, const Sides& on_gpu, TensorType cache_type, const Ceilings& gpu,
                       const Ceilings& cpu) {
    std::vector<Work> works(plan.operations.size());
    count_work(plan, cache_type, std::array{text_row(0, 0, 0, true)}, works);
    double seconds = 0;
    for (size_t index = 0; index < works.size(); ++index)
        seconds += works[index].bytes / (on_gpu[index] ? gpu : cpu).bytes_per_second;
    return 1 / seconds;
}

}  // namespace taruca
