#include <bit>
#include <cassert>
#include <list>

#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/results.h"
#include "backends/gpu/step.h"
#include "plan/peer.h"

namespace taruca::gpu {
namespace {

constexpr size_t max_recordings = 16;  // for each pass
constexpr int max_kept_cuts = 32;

class NoCommands final : public Commands {
    void copy(const Region& /*from*/, const Region& /*to*/, Order /*order*/) override {}
    void mark_time() override {}
    void submit() override {}
    void wait() override {}
    std::vector<double> seconds_between_marks() override { return {}; }
    void launch_kernel(const Kernel& /*kernel*/, std::span<const std::byte> /*arguments*/,
                       int64_t /*workgroups*/, Order /*order*/) override {}
};

// The plan's buffers, and then the scratch memory.
std::vector<uint64_t> working_sizes(const Plan& plan, const Capacity& capacity, const Weights& weights,
                                    const PageLayout& layout, const DeviceTraits& traits) {
    std::vector<uint64_t> sizes;
    sizes.reserve(plan.buffers.size() + 1);
    for (const Buffer& buffer : plan.buffers) sizes.push_back(capacity.floats(buffer) * sizeof(float));
    const BatchTables tables = largest_tables(plan, capacity.rows, std::max(capacity.output_rows, 1));
    const std::vector<Address> nowhere(plan.buffers.size());
    NoCommands commands;
    uint64_t scratch = 0;
    for (const Pass& pass : plan.passes) {
        Step step{traits, plan, weights, layout, tables, nowhere, 0, &commands};
        for (int index = pass.begin; index < pass.end; ++index) {
            record_operation(step, pass, index);
            scratch = std::max(scratch, step.scratch_used);
        }
    }
    sizes.push_back(scratch);
    return sizes;
}

// For each buffer, the room that it needs in main memory for exchanges and hidden values.
std::vector<uint64_t> host_sizes(const Plan& plan, const Capacity& capacity) {
    std::vector<uint64_t> sizes(plan.buffers.size());
    const auto add = [&](ValueId value) {
        const int buffer = plan.values[value].buffer;
        sizes[buffer] = capacity.floats(plan.buffers[buffer]) * sizeof(float);
    };
    for (const Operation& operation : plan.operations) {
        if (std::holds_alternative<Exchange>(operation)) std::ranges::for_each(values_of(operation), add);
    }
    for (const Pass& pass : plan.passes) {
        if (pass.hidden) add(pass.hidden->value);
    }
    return sizes;
}

int widest_result(const Plan& plan) {
    int widest = 0;
    for (const Pass& pass : plan.passes) widest = std::max(widest, plan.width(pass.result));
    return widest;
}

// Roughly, in multiply-adds. Matmuls and attention tell of their own, launch by launch.
double work_of(const Step& step, const Operation& operation) {
    double work = 0;
    for (const StateId state : states_of(operation))
        work += 3.0 * static_cast<double>(step.plan.states[state].floats());
    return work * step.rows.count;
}

// One submission.
struct Stage {
    std::unique_ptr<Commands> commands;
    int first_operation;
    const Exchange* exchange = nullptr;  // that follows it
    bool after_keep = false;             // whether that has only the rows that want logits
};

struct Recording {
    BatchTables tables;
    bool keeps_result;
    bool timed;
    std::vector<std::unique_ptr<Allocation>> scratch;  // if the device pools nothing
    std::vector<Stage> stages;
};

class GpuExecutor final : public Executor {
public:
    GpuExecutor(std::shared_ptr<Device> device, const Plan& plan, const Capacity& capacity, int threads)
        : device_(std::move(device)),
          plan_(plan),
          capacity_(capacity),
          layout_(plan, capacity.cache_type),
          weights_(plan),
          working_(*device_, working_sizes(plan, capacity, weights_, layout_, device_->traits()),
                   Place::device),
          host_(*device_, host_sizes(plan, capacity), Place::download),
          pages_(*device_, layout_.bytes(), capacity.pages),
          writer_(*device_, plan, pages_),
          results_(*device_, capacity.output_rows, widest_result(plan)),
          seconds_(plan.operations.size()) {
        weights_.load(*device_, threads);
        for (size_t index = 0; index < plan.buffers.size(); ++index)
            buffers_.push_back(working_[index].address());
    }

    std::span<const float> run(const Batch& batch) override { return results_.downloaded(run(batch, false)); }

    KeptResult* run_and_keep(const Batch& batch) override {
        results_.keep(run(batch, true), plan_.width(plan_.passes[batch.pass].result));
        return &results_;
    }

    std::span<const float> hidden() const override { return hidden_; }

    void copy_page(PageKind kind, Page from, Page to) override { pages_.copy(kind, from, to); }
    void read_page(PageKind kind, Page page, int entries, std::span<std::byte> bytes) const override {
        pages_.read(kind, page, bytes);
        if (entries < page_positions) layout_.zero_unused(plan_, kind, entries, bytes);
    }
    void write_page(PageKind kind, Page page, std::span<const std::byte> bytes) override {
        pages_.write(kind, page, bytes);
    }

    // Clocks keep kernels from overlapping, so they start when someone first looks.
    std::span<const double> operation_seconds() const override {
        timed_ = true;
        return seconds_;
    }

private:
    Region rows_of(const Regions& regions, ValueId value, int64_t rows) const {
        return regions[plan_.values[value].buffer].part(0, sizeof(float) * rows * plan_.width(value));
    }

    static int hidden_rows(const Pass& pass, const BatchTables& tables) {
        return pass.hidden->all_rows ? tables.all.count : tables.kept.count;
    }

    Region run(const Batch& batch, bool keeps_result) {
        const Pass& pass = plan_.passes.at(batch.pass);
        const BatchTables tables = writer_.write(batch);
        assert(tables.all.count <= capacity_.rows && tables.kept.count <= capacity_.output_rows);
        const std::vector<Stage>& stages = recording_for(tables, keeps_result).stages;
        try {
            for (const Stage& stage : stages) {
                stage.commands->submit();
                if (stage.exchange != nullptr) exchange(stage, batch);
            }
            for (const Stage& stage : stages) {
                stage.commands->wait();
                for (int index = stage.first_operation;
                     const double seconds : stage.commands->seconds_between_marks())
                    seconds_[index++] += seconds;
            }
        } catch (...) {
            recordings_.clear();  // which waits for what was submitted
            throw;
        }
        // Such a long step seldom comes twice, and each of its many stages holds memory.
        if (std::ranges::count(stages, nullptr, &Stage::exchange) > max_kept_cuts) recordings_.pop_front();
        hidden_ = {};
        if (pass.hidden)
            hidden_ = rows_of(host_, pass.hidden->value, hidden_rows(pass, tables)).mapped<float>();
        return rows_of(working_, pass.result, tables.kept.count);
    }

    bool is_on_stream(const Exchange& exchange) const {
        return device_->traits().stream != nullptr && exchange.peer->works_on_streams();
    }

    // The peer works between two submissions, and the host waits for neither.
    void exchange_on_stream(const Exchange& exchange, int64_t rows) const {
        const auto on_device = [&](ValueId value) {
            const Address address = rows_of(working_, value, rows).address();
            return std::span(std::bit_cast<float*>(address), rows * plan_.width(value));
        };
        std::vector<std::span<const float>> sent(exchange.sent.size());
        std::vector<std::span<float>> received(exchange.received.size());
        std::ranges::transform(exchange.sent, sent.begin(), on_device);
        std::ranges::transform(exchange.received, received.begin(), on_device);
        exchange.peer->exchange_on_stream(device_->traits().stream, {sent, received});
    }

    void exchange(const Stage& stage, Batch batch) const {
        if (stage.after_keep) std::erase_if(batch.rows, [](const Row& row) { return !row.wants_logits; });
        if (is_on_stream(*stage.exchange)) return exchange_on_stream(*stage.exchange, std::ssize(batch.rows));
        stage.commands->wait();
        exchange_with_peer(*stage.exchange, batch, [&](ValueId value) {
            return rows_of(host_, value, std::ssize(batch.rows)).mapped<float>();
        });
    }

    const Recording& recording_for(const BatchTables& tables, bool keeps_result) {
        const auto found = std::ranges::find_if(recordings_, [&](const Recording& recording) {
            return recording.tables == tables && recording.keeps_result == keeps_result &&
                   recording.timed == timed_;
        });
        if (found != recordings_.end()) {
            recordings_.splice(recordings_.begin(), recordings_, found);
        } else {
            if (recordings_.size() == max_recordings * plan_.passes.size()) recordings_.pop_back();
            recordings_.push_front(record(tables, keeps_result));
        }
        return recordings_.front();
    }

    Recording record(const BatchTables& tables, bool keeps_result) const {
        const Pass& pass = plan_.passes[tables.pass];
        Step step{device_->traits(),
                  plan_,
                  weights_,
                  layout_,
                  tables,
                  buffers_,
                  working_[buffers_.size()].address()};
        Recording recording{tables, keeps_result, timed_};
        if (device_->traits().pooled_bytes == 0) {
            step.allocate = [&](uint64_t bytes) {
                return recording.scratch.emplace_back(device_->allocate(bytes, Place::device))->address;
            };
        }
        std::vector<Stage>& stages = recording.stages;
        double work = 0;
        const auto begin_stage = [&](int first_operation) {
            stages.push_back({device_->make_commands(), first_operation});
            step.commands = stages.back().commands.get();
            if (timed_) step.commands->mark_time();
            work = 0;
        };
        const auto transfer = [&](const Regions& from, const Regions& to, ValueId value, int rows) {
            step.commands->copy(rows_of(from, value, rows), rows_of(to, value, rows));
        };

        begin_stage(pass.begin);
        writer_.record_upload(*step.commands);
        int index = pass.begin;
        step.before_work = [&](double more) {
            if (work > 0 && work + more > device_->traits().work_at_once) {
                if (timed_) step.commands->mark_time();
                begin_stage(index);
            }
            work += more;
        };
        for (; index < pass.end && step.rows.count > 0; ++index) {
            const Operation& operation = plan_.operations[index];
            step.before_work(work_of(step, operation));
            record_operation(step, pass, index);
            assert(step.scratch_used <= working_[buffers_.size()].bytes);
            if (const auto* exchange = std::get_if<Exchange>(&operation)) {
                const int host_rows = is_on_stream(*exchange) ? 0 : step.rows.count;
                for (const ValueId value : exchange->sent) transfer(working_, host_, value, host_rows);
                stages.back().exchange = exchange;
                stages.back().after_keep = step.rows.count < tables.all.count;
                begin_stage(index);
                for (const ValueId value : exchange->received) transfer(host_, working_, value, host_rows);
            }
            if (timed_) step.commands->mark_time();
        }
        if (pass.hidden) transfer(working_, host_, pass.hidden->value, hidden_rows(pass, tables));
        const Region result = rows_of(working_, pass.result, tables.kept.count);
        if (keeps_result) {
            results_.record_plain_draws(*step.commands, result, plan_.width(pass.result));
        } else {
            results_.record_download(*step.commands, result);
        }
        return recording;
    }

    std::shared_ptr<Device> device_;
    const Plan& plan_;
    Capacity capacity_;
    PageLayout layout_;
    Weights weights_;
    Regions working_;
    Regions host_;
    std::vector<Address> buffers_;
    mutable DevicePages pages_;
    TableWriter writer_;
    Results results_;
    std::list<Recording> recordings_;  // the latest first
    std::span<const float> hidden_;
    std::vector<double> seconds_;
    mutable bool timed_ = false;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const Capacity& capacity, const DeviceTraits& traits) {
    const Weights weights(plan);
    const PageLayout layout(plan, capacity.cache_type);
    uint64_t scratch = Regions::bytes_needed(working_sizes(plan, capacity, weights, layout, traits));
    if (traits.shares_memory) {
        scratch += Regions::bytes_needed(host_sizes(plan, capacity)) +
                   sizeof(float) * capacity.output_rows * widest_result(plan);
    }
    return {.weights = weights.bytes(), .scratch = scratch, .page = layout.bytes()};
}

std::unique_ptr<Executor> make_executor(std::shared_ptr<Device> device, const Plan& plan,
                                        const Capacity& capacity, int threads) {
    return std::make_unique<GpuExecutor>(std::move(device), plan, capacity, threads);
}

}  // namespace taruca::gpu
