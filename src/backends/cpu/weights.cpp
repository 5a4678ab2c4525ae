#include "backends/cpu/weights.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>

#include "os/machine.h"
#include "os/weight_file.h"

namespace taruca::cpu {
namespace {

// From the page cache, a piece should stay in the processor's cache until it is packed.
constexpr int64_t cached_piece_bytes = 128 << 10;

// These keep reads in flight while as many threads pack as were asked for.
constexpr int waiting_threads = 3;

// About what a thread can copy and pack into fresh memory.
constexpr double loaded_bytes_per_second = 1e9;
constexpr int64_t probe_bytes = 8 << 20;
constexpr double probe_seconds = 0.02;

int64_t padded_length(const Tensor& vector, const Kernels& kernels) {
    return vector.value_count() + kernels.tile_columns;
}

// Only the rows that are asked for are ever read.
std::set<MatrixId> tables_left_in_files(const Plan& plan) {
    std::set<MatrixId> tables;
    for (const Operation& operation : plan.operations) {
        if (const auto* embed = std::get_if<EmbedNgrams>(&operation)) tables.insert(embed->table);
    }
    return tables;
}

// False too if the page cache has the bytes, or the file system has no direct I/O.
bool disk_keeps_up(const Plan& plan, int threads) {
    const auto tensor =
        std::ranges::find_if(plan.matrices, [](const Tensor& one) { return one.bytes() >= 2 * probe_bytes; });
    if (tensor == plan.matrices.end()) return false;
    const int64_t rows = direct_piece_bytes / tensor->row_bytes();
    if (rows == 0) return false;
    std::vector<std::byte> staging(rows * tensor->row_bytes());
    const DirectReads reads;
    const Stopwatch stopwatch;
    // From the end, since reading the header may have brought the start into the page cache.
    for (int64_t piece = 1; piece <= probe_bytes / direct_piece_bytes; ++piece) {
        tensor->read(tensor->row_count() - piece * rows, staging);
        if (stopwatch.seconds() > probe_seconds) break;
    }
    return static_cast<double>(reads.bytes()) > reads.seconds() * threads * loaded_bytes_per_second;
}

// The page cache makes the first load slower, and later ones as fast as memory. It has nothing to offer if
// it has no room for the files beside the weights, or if the disk is as fast as packing.
bool direct_reads_win(const Plan& plan, int64_t bytes, int threads) {
    return 2 * static_cast<uint64_t>(bytes) > available_memory() || disk_keeps_up(plan, threads);
}

void load_through_page_cache(std::span<const Piece> pieces, ThreadPool& pool) {
    std::vector<std::vector<std::byte>> staging(pool.size());
    pool.for_each(std::ssize(pieces), [&](int64_t index, int thread) {
        staging[thread].resize(std::max<size_t>(staging[thread].size(), pieces[index].staging_bytes()));
        pieces[index].load(staging[thread]);
    });
}

// Pieces are taken in order, so that a disk that must seek has little way to go.
void load_directly(std::span<const Piece> pieces, int threads) {
    std::atomic<size_t> next = 0;
    ThreadPool pool(threads + waiting_threads);
    pool.for_each(pool.size(), [&](int64_t, int) {
        DirectReads reads;
        try {
            for (size_t index = next++; index < pieces.size(); index = next++) pieces[index].load(reads);
        } catch (...) {
            next = pieces.size();
            throw;
        }
    });
}

}  // namespace

std::vector<int64_t> Weights::bytes_needed(const Plan& plan, const Kernels& kernels, int nodes,
                                           const Matrices& cached) {
    const std::set<MatrixId> left = tables_left_in_files(plan);
    std::vector<int64_t> bytes(nodes);
    for (int id = 0; const Tensor& tensor : plan.matrices) {
        if (const MatrixId own{id++}; cached.contains(own) || left.contains(own)) continue;
        const Matrix matrix(tensor, kernels, nodes);
        for (int node = 0; node < nodes; ++node)
            bytes[node] += Arena::bytes_for<std::byte>(matrix.shards[node].bytes());
    }
    for (const Tensor& vector : plan.vectors)
        bytes[0] += Arena::bytes_for<float>(padded_length(vector, kernels));
    return bytes;
}

Weights::Weights(const Plan& plan, const Kernels& kernels, ThreadPool& pool, const Matrices& cached) {
    const int nodes = std::max(static_cast<int>(pool.nodes().size()), 1);
    const std::vector<int64_t> bytes = bytes_needed(plan, kernels, nodes, cached);
    for (int node = 0; node < nodes; ++node) {
        const Arena& own = memory_.emplace_back(bytes[node]);
        if (nodes > 1) place_on(pool.nodes()[node], own.bytes());
    }
    for (const Tensor& tensor : plan.vectors) {
        const std::span values(memory_[0].take<float>(padded_length(tensor, kernels)), tensor.value_count());
        read_floats(tensor, 0, values);
        vectors_.add(values);
    }

    const bool direct =
        !cached.empty() || direct_reads_win(plan, std::reduce(bytes.begin(), bytes.end()), pool.size());
    const std::set<MatrixId> left = tables_left_in_files(plan);
    std::vector<Piece> pieces;
    matrices_.reserve(plan.matrices.size());  // pieces point into it
    for (int id = 0; const Tensor& tensor : plan.matrices) {
        const MatrixId own{id++};
        if (const auto found = cached.find(own); found != cached.end()) {
            matrices_.push_back(found->second);
            continue;
        }
        Matrix& matrix = matrices_.emplace_back(tensor, kernels, nodes);
        if (left.contains(own)) continue;
        for (int node = 0; Matrix::Shard & shard : matrix.shards)
            shard.data = memory_[node++].take<std::byte>(shard.bytes());
        for (int expert = 0; expert < matrix.experts; ++expert) {
            std::ranges::copy(cut_into_pieces(tensor, matrix, expert, expert,
                                              direct ? direct_piece_bytes : cached_piece_bytes),
                              std::back_inserter(pieces));
        }
    }
    if (direct) {
        load_directly(pieces, pool.size());
    } else {
        load_through_page_cache(pieces, pool);
    }
}

}  // namespace taruca::cpu
