#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace taruca {

// What a matrix, or each matrix of a stack, was given while a model read some text.
struct InputSquares {
    std::vector<double> sums;    // [matrices][inputs]
    std::vector<double> counts;  // [matrices]; an old .dat file has one for them all
};

// Likewise, but with outsize rows scaled down. Matrices that take one input share one of these.
struct InputMoments {
    std::vector<float> squares;        // [matrices][inputs]
    std::optional<Tensor> feedback;    // from Correlations, for each matrix of a stack or one for them all
    std::vector<float> first_squares;  // what each text's first token adds to the squares, or nothing
};
using MomentsByName = std::map<std::string, std::shared_ptr<const InputMoments>, std::less<>>;

// For each matrix, the KL divergence from noise in its weights, over the noise's share of their power.
using Sensitivities = std::map<std::string, float, std::less<>>;

// llama.cpp calls this an importance matrix.
struct Calibration {
    std::map<std::string, InputSquares, std::less<>> matrices;  // by the weight's name
    std::vector<std::string> datasets;
    int64_t windows = 0;
    int64_t window_tokens = 0;  // 0 if unknown

    // Only a full calibration has these, and llama.cpp passes over them.
    MomentsByName moments;
    Sensitivities sensitivities;
};

// Reads llama.cpp's GGUF form, or its older .dat form.
Calibration read_calibration(const std::filesystem::path& path);

// Writes the older form if the name ends in .dat.
void write_calibration(const Calibration& calibration, const std::filesystem::path& path);

// Adds only the sums of squares. Throws if the two are for different models.
void add_calibration(const Calibration& part, Calibration& total);

}  // namespace taruca
