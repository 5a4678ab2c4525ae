#include "distributed/runner.h"

#include <fmt/format.h>

#include <algorithm>

namespace taruca::distributed {
namespace {

// A rank that loads more slowly counts as stuck.
constexpr double min_loaded_bytes_per_second = 1e6;

// Its tables hold only these tokens, and a negative one gives zeros.
void renumber_tokens(Batch& batch, Range tokens) {
    for (Row& row : batch.rows) {
        const bool is_held = row.token >= tokens.first && row.token < tokens.end();
        row.token = is_held ? static_cast<Token>(row.token - tokens.first) : -1;
    }
}

}  // namespace

bool has_work(const Share::Stage& stage, const Batch& batch) {
    return !stage.output_rows_only || std::ranges::any_of(batch.rows, &Row::wants_logits);
}

Runner::Runner(const Share& share, const Backend& backend, const Capacity& capacity, Channel channel)
    : share_(share), channel_(channel) {
    double seconds = 0;
    for (const Tensor& matrix : share.plan.matrices)
        seconds += static_cast<double>(matrix.bytes()) / min_loaded_bytes_per_second;
    const Mailbox::Task task(*channel.mailbox, channel.tag, seconds);
    executor_ = backend.load(share.plan, capacity);
}

std::span<const float> Runner::run(const Batch& batch, Cutting cutting) {
    const Share::Route& route = share_.routes.at(batch.pass);
    try {
        return run_stages(route, cut_batch(batch, cutting));
    } catch (const std::exception& error) {
        if (route.helpers.empty()) throw;
        end_job(fmt::format("rank {} failed: {}", channel_.rank(), error.what()));
    }
}

// Senders never wait, so taking the stages in order and the pieces within each cannot deadlock.
std::span<const float> Runner::run_stages(const Share::Route& route, std::vector<Batch> pieces) {
    joined_results_.clear();
    joined_hidden_.clear();
    for (Batch& piece : pieces) {
        if (share_.tokens) renumber_tokens(piece, *share_.tokens);
    }
    for (const Share::Stage& stage : route.stages) {
        for (Batch& piece : pieces) {
            if (!has_work(stage, piece)) continue;
            piece.pass = stage.pass;
            const Mailbox::Task task(*channel_.mailbox, channel_.tag);
            const std::span<const float> result = executor_->run(piece);
            if (channel_.rank() != 0 || &stage != &route.stages.back()) continue;
            hidden_ = executor_->hidden();
            if (pieces.size() == 1) return result;
            joined_results_.insert(joined_results_.end(), result.begin(), result.end());
            joined_hidden_.insert(joined_hidden_.end(), hidden_.begin(), hidden_.end());
        }
    }
    hidden_ = joined_hidden_;
    return joined_results_;
}

std::vector<double> Runner::operation_seconds(size_t count) const {
    std::vector<double> seconds(count);
    const std::span<const double> own = executor_->operation_seconds();
    for (size_t index = 0; index < own.size(); ++index) {
        if (share_.origins[index] >= 0) seconds[share_.origins[index]] += own[index];
    }
    return seconds;
}

}  // namespace taruca::distributed
