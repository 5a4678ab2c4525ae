#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "os/thread_pool.h"
#include "tensor/tensor.h"

namespace taruca {

// Inputs that rise and fall together let one weight make up for another's rounding error (GPTQ, arXiv
// 2210.17323). This sums the products of a matrix's inputs, and factors them into that feedback.
//
// Only the columns of one span are related, so time and memory are linear in the width. A few thousand
// tokens cannot show more: on unseen text, spans of 4,096 did no better than 2,048.
class Correlations {
public:
    // For `count` matrices. The width is a multiple of 32, and the span a power of two from 256 to 2,048.
    Correlations(int64_t width, int span, int count);

    static uint64_t bytes(int64_t width, int span, int count);
    static uint64_t feedback_scratch_bytes(int span);

    // `inputs` is [rows][width], and `places` has each row's matrix.
    void add(std::span<const float> inputs, std::span<const int> places, ThreadPool& pool);

    // An f16 tensor [32 * 32, tiles, count], laid out as in fit_search.h.
    Tensor feedback(std::string name) const;

private:
    int64_t width_;
    int span_;
    std::vector<int64_t> rows_;  // that each matrix has had
    std::vector<float> sums_;    // [count][tiles][32][32]
};

// Nothing if that tensor is not the feedback for rows of this width.
std::optional<int> feedback_span(const Tensor& feedback, int64_t width);

}  // namespace taruca
