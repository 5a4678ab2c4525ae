#include "tools/speed_limit.h"

#include <algorithm>

#include "plan/work.h"

namespace taruca {
namespace {

// Each operation waits for the memory or for the arithmetic, whichever is slower.
double tokens_per_second(const Placement& placement, const Ceilings& ceilings, int first, int count) {
    std::vector<Row> rows;
    rows.reserve(count);
    for (int index = 0; index < count; ++index)
        rows.push_back(text_row(0, 0, first + index, index == count - 1));
    std::vector<Work> works(placement.plan.operations.size());
    count_work(placement.plan, placement.capacity.cache_type, rows, works);
    double seconds = 0;
    for (const Work& work : works) {
        seconds += std::max(work.bytes / ceilings.bytes_per_second,
                            work.multiply_adds / ceilings.multiply_adds_per_second);
    }
    return count / seconds;
}

}  // namespace

std::optional<SpeedLimit> estimate_speed(const Placement& placement) {
    const std::optional<Ceilings> ceilings = placement.backend->measure_ceilings();
    if (!ceilings) return std::nullopt;
    return SpeedLimit{
        .prompt =
            tokens_per_second(placement, *ceilings, 0, std::min(placement.capacity.rows, placement.context)),
        .reply = tokens_per_second(placement, *ceilings, 0, 1),
        .reply_at_full_context = tokens_per_second(placement, *ceilings, placement.context - 1, 1)};
}

}  // namespace taruca
