#pragma once

#include <optional>

#include "formats/checkpoint.h"

// The one form that GPTQ, AWQ, compressed-tensors and MLX all store: value = scale * (code - zero point), or
// scale * code + bias, with a scale for each group of a row's values.
namespace taruca {

struct IntegerWeight {
    std::string name;
    int bits;
    Tensor words;   // 32 bits each, whatever the type says; a row's codes run on from the lowest bit
    Tensor scales;  // [groups, rows], or one number
    std::optional<Tensor> zero_points;  // likewise; with neither these nor biases, the middle code
    std::optional<Tensor> biases;
    int64_t group_size = 0;            // needed only if the last group is cut short
    std::optional<ByteTensor> groups;  // each column's
    bool in_activation_order = false;  // if not, the groups must be runs
};

// In the smallest type that holds it. In activation order, its columns are sorted by group.
Tensor integer_tensor(const IntegerWeight& weight);

// For each of that tensor's columns, the input that it takes.
Tensor input_order(const IntegerWeight& weight);

// 32-bit integers, as IntegerWeight::words. Throws if they are of another size.
Tensor as_words(const std::string& name, const ByteTensor& stored);

// Code `index` of a row of such words.
uint32_t code_at(std::span<const std::byte> row, int bits, int64_t index);

}  // namespace taruca
