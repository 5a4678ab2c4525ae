#pragma once

#include <optional>

#include "tensor/tensor.h"

// Some of ik_llama.cpp's types lie otherwise in a file than in a Tensor, whose blocks must stand alone: a row
// starts with its one scale, or four rows are interleaved.
namespace taruca {

int64_t file_row_bytes(TensorType type, int64_t row_length);
inline int64_t file_bytes(const Tensor& tensor) {
    return tensor.row_count() * file_row_bytes(tensor.type, tensor.row_length());
}

// The type whose blocks are interleaved in the one with this id.
constexpr int interleaved_rows = 4;
std::optional<TensorType> interleaved_type(uint32_t id);

// Readers of a Tensor's rows, from one whose reader gives the file's bytes.
Tensor::Reader from_file_rows(const Tensor& stored);
Tensor::Reader from_interleaved_rows(const Tensor& stored);

// A reader of the file's rows.
Tensor::Reader to_file_rows(const Tensor& tensor);

}  // namespace taruca
