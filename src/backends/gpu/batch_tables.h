#pragma once

#include "backends/gpu/device_pages.h"
#include "backends/gpu/memory.h"
#include "plan/plan.h"

namespace taruca::gpu {

struct RowTables {
    int count = 0;
    int run_count = 0;
    int max_run = 0;
    Address rows = 0;  // RowEntry[]
    Address runs = 0;  // Run[]

    bool operator==(const RowTables&) const = default;
};

// All that recording a step may know of its batch. Batches with equal tables share a recording, as most
// steps of decoding do: what differs between them lies behind the addresses.
struct BatchTables {
    int pass = 0;
    RowTables all;
    RowTables kept;  // those that want logits
    int sequence_count = 0;
    Address sequences = 0;           // SequenceEntry[], of those that have rows
    std::vector<Address> rotations;  // by RopeId; see HeadArguments
    std::vector<bool> adapters;      // by AdapterId: whether any row uses it
    int segments = 0;                // up to the last index that any row sees
    int segments_ahead = 0;          // the most that a row sees beyond its own index
    Address arrivals = 0;            // see AttendArguments
    Mirror::Extent extent{};

    bool operator==(const BatchTables&) const = default;
};

// One more than the largest AdapterId.
int adapter_count(const Plan& plan);

// For reckoning scratch memory: `rows` rows that use every adapter, and no addresses.
BatchTables largest_tables(const Plan& plan, int rows, int output_rows);

// Turns batches into flat arrays on the device.
class TableWriter {
public:
    TableWriter(Device& device, const Plan& plan, DevicePages& pages);

    BatchTables write(const Batch& batch);
    void record_upload(Commands& commands) const { mirror_.record_upload(commands); }

private:
    std::vector<RowEntry> add_sequences(const Batch& batch, BatchTables& tables);
    Address add_pages(PageKind kind, std::span<const Page> table);
    Address add_rotations(const Rope& rope, const Batch& batch);
    RowTables add_rows(const Batch& batch, std::vector<RowEntry> entries);

    const Plan& plan_;
    DevicePages& pages_;
    int adapter_count_;
    int max_run_;
    std::vector<int> arrivals_;
    Mirror mirror_;
};

}  // namespace taruca::gpu
