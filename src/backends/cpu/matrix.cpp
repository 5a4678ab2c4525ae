#include "backends/cpu/matrix.h"

#include <algorithm>

#include "base/units.h"
#include "os/weight_file.h"

namespace taruca::cpu {
namespace {

bool keeps_fp8(const Tensor& tensor, const Kernels& kernels) {
    return tensor.from_fp8 && tensor.type == TensorType::f16 && kernels.fp8_matmul != nullptr;
}

}  // namespace

Matrix::Matrix(const Tensor& tensor, const Kernels& all_kernels, int nodes, std::optional<int> slots)
    : kernels(keeps_fp8(tensor, all_kernels) ? all_kernels.fp8_matmul() : all_kernels.matmul(tensor.type)),
      inputs(static_cast<int>(tensor.shape[0])),
      outputs(static_cast<int>(tensor.shape[1])),
      experts(static_cast<int>(tensor.row_count() / outputs)),
      tiles(static_cast<int>(divide_rounding_up(outputs, all_kernels.tile_columns))),
      strip_columns(all_kernels.tile_columns / tile_vectors),
      strip_bytes(strip_columns * (keeps_fp8(tensor, all_kernels)
                                       ? fp8_column_bytes(inputs)
                                       : packed_column_bytes(tensor.type, inputs))) {
    for (int node = 0; node < nodes; ++node) {
        const int first = tiles * node / nodes;
        const int count = tiles * (node + 1) / nodes - first;
        // An odd number of kibibytes, so that the four streams fall into different cache sets.
        shards.push_back(
            {first, count, round_up(strip_bytes * count * slots.value_or(experts), 2048) + 1024});
    }
}

void Piece::load(DirectReads& reads) const {
    load(reads.stage(tensor, first_row() * tensor->row_bytes(), staging_bytes()));
}

void Piece::load(std::span<std::byte> staging) const {
    const int64_t row_bytes = tensor->row_bytes();
    const int64_t stored_bytes = std::min(staging_bytes(), (matrix->outputs - first_output()) * row_bytes);
    tensor->read(first_row(), staging.first(stored_bytes));
    std::fill(staging.begin() + stored_bytes, staging.begin() + staging_bytes(), std::byte{0});
    for (int strip = 0; strip < tiles * tile_vectors; ++strip) {
        const std::byte* rows = &staging[strip * matrix->strip_columns * row_bytes];
        std::byte* const packed = matrix->strip(slot, first_tile * tile_vectors + strip);
        if (matrix->kernels.pack != nullptr) {
            matrix->kernels.pack(rows, matrix->inputs, packed);
        } else {
            pack_strip(tensor->type, rows, matrix->inputs, matrix->strip_columns, packed);
        }
    }
}

std::vector<Piece> cut_into_pieces(const Tensor& tensor, const Matrix& matrix, int expert, int slot,
                                   int64_t max_bytes) {
    Piece piece{&tensor, &matrix, expert, slot, 0, 1};
    const int64_t max_tiles = std::max<int64_t>(max_bytes / piece.staging_bytes(), 1);
    std::vector<Piece> pieces(divide_rounding_up(matrix.tiles, max_tiles));
    for (int64_t left = std::ssize(pieces); Piece & next : pieces) {
        piece.tiles = static_cast<int>(divide_rounding_up(matrix.tiles - piece.first_tile, left--));
        next = piece;
        piece.first_tile += piece.tiles;
    }
    return pieces;
}

}  // namespace taruca::cpu
