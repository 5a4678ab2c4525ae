#pragma once

#include "backends/cpu/kv_cache.h"

namespace taruca::cpu {

// See Attend in plan/operations.h.
void attend(Workspace& workspace, const Attend& operation, const Cache& shape, const KvCache& cache,
            const Batch& batch, Rows queries, Rows output);
int64_t attend_scratch_bytes(const Cache& shape, int query_heads, int rows, int threads);

}  // namespace taruca::cpu
