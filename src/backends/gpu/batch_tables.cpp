#include "backends/gpu/batch_tables.h"

#include <cmath>

#include "backends/gpu/extras.h"
#include "base/units.h"

namespace taruca::gpu {

int adapter_count(const Plan& plan) {
    int count = 0;
    for (const Operation& operation : plan.operations) {
        for (const AdapterId adapter : adapters_of(operation))
            count = std::max(count, static_cast<int>(adapter) + 1);
    }
    return count;
}

BatchTables largest_tables(const Plan& plan, int rows, int output_rows) {
    return {.all = {rows, rows, 1},
            .kept = {output_rows, output_rows, 1},
            .sequence_count = rows,
            .rotations = std::vector<Address>(plan.ropes.size()),
            .adapters = std::vector<bool>(adapter_count(plan), true),
            .segments = 1};
}

TableWriter::TableWriter(Device& device, const Plan& plan, DevicePages& pages)
    : plan_(plan),
      pages_(pages),
      adapter_count_(adapter_count(plan)),
      max_run_(device.traits().max_run()),
      arrivals_(device.traits().has_extras ? arrival_counts : 0),
      mirror_(device) {}

BatchTables TableWriter::write(const Batch& batch) {
    BatchTables tables;
    mirror_.fill([&] {
        tables = {.pass = batch.pass, .adapters = std::vector<bool>(adapter_count_)};
        tables.arrivals = mirror_.add(arrivals_);
        for (const Rope& rope : plan_.ropes) tables.rotations.push_back(add_rotations(rope, batch));
        std::vector<RowEntry> entries = add_sequences(batch, tables);
        tables.all = add_rows(batch, entries);
        std::erase_if(entries,
                      [&](const RowEntry& entry) { return !batch.rows[entry.batch_row].wants_logits; });
        tables.kept = std::ssize(entries) == tables.all.count ? tables.all : add_rows(batch, entries);
    });
    tables.extent = mirror_.extent();
    return tables;
}

// A GPU's own sines are too rough for large angles.
Address TableWriter::add_rotations(const Rope& rope, const Batch& batch) {
    std::vector<float> table;
    table.reserve(2 * batch.rows.size() * rope.frequencies.size());
    for (const Row& row : batch.rows) {
        for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
            const float angle = rope.angle(row, pair);
            table.push_back(std::cos(angle) * rope.magnitude);
            table.push_back(std::sin(angle) * rope.magnitude);
        }
    }
    return mirror_.add(table);
}

// Padded, so that what follows stays in place while the sequence grows.
Address TableWriter::add_pages(PageKind kind, std::span<const Page> table) {
    std::vector<Address> addresses(round_up(std::ssize(table), 64));
    std::ranges::transform(table, addresses.begin(), [&](Page page) { return pages_.address(kind, page); });
    return mirror_.add(addresses);
}

std::vector<RowEntry> TableWriter::add_sequences(const Batch& batch, BatchTables& tables) {
    std::vector<RowEntry> entries;
    std::vector<SequenceEntry> sequences;
    RowEntry entry{};
    for (int number = 0; number < std::ssize(batch.rows); ++number) {
        const Row& row = batch.rows[number];
        const SequenceView& sequence = batch.sequences[row.sequence];
        if (number == 0 || row.sequence != batch.rows[number - 1].sequence) {
            sequences.push_back({pages_.address(PageKind::state, sequence.state), number, 0});
            std::vector<float> lora_scales(adapter_count_);
            for (int adapter = 0; adapter < adapter_count_; ++adapter) {
                lora_scales[adapter] = batch.lora_scale(row, AdapterId{adapter});
                if (lora_scales[adapter] != 0) tables.adapters[adapter] = true;
            }
            entry = {.full_pages = add_pages(PageKind::full, sequence.tables.full),
                     .window_pages = add_pages(PageKind::windowed, sequence.tables.windowed),
                     .lora_scales = mirror_.add(lora_scales),
                     .source_length = sequence.source_length};
        }
        ++sequences.back().count;
        entry.saved_state = pages_.address(PageKind::state, row.saved_state);
        entry.embedding = mirror_.add(row.embedding);
        entry.embedding_size = static_cast<int>(row.embedding.size());
        entry.token = row.token;
        entry.index = row.index;
        std::ranges::copy(row.position, std::begin(entry.position));
        entry.last_visible = row.last_visible;
        entry.batch_row = number;
        entries.push_back(entry);

        const int last = std::max(row.last_visible, sequence.source_length - 1);
        const auto ahead = divide_rounding_up(row.last_visible - row.index, segment_positions);
        tables.segments = std::max(tables.segments, last / segment_positions + 1);
        tables.segments_ahead = std::max(tables.segments_ahead, static_cast<int>(ahead));
    }
    tables.sequence_count = static_cast<int>(sequences.size());
    tables.sequences = mirror_.add(sequences);
    return entries;
}

RowTables TableWriter::add_rows(const Batch& batch, std::vector<RowEntry> entries) {
    RowTables tables{.count = static_cast<int>(entries.size())};
    std::vector<Run> runs;
    const Row* previous = nullptr;
    for (int number = 0; number < tables.count; ++number) {
        const Row& row = batch.rows[entries[number].batch_row];
        const bool follows = previous != nullptr && row.sequence == previous->sequence &&
                             row.index == previous->index + 1 && runs.back().count < max_run_;
        if (!follows) runs.push_back({number, 0});
        tables.max_run = std::max(tables.max_run, ++runs.back().count);
        entries[number].run_first = runs.back().first;
        previous = &row;
    }
    tables.run_count = static_cast<int>(runs.size());
    tables.rows = mirror_.add(entries);
    tables.runs = mirror_.add(runs);
    return tables;
}

}  // namespace taruca::gpu
