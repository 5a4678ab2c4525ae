#pragma once

#include <functional>
#include <memory>

#include "formats/gguf/calibration.h"
#include "plan/plan.h"
#include "runtime/load/mixes.h"

namespace taruca {

// Converts one model's tensors as they are read, sparing most the columns whose inputs are largest.
class Quantizer {
public:
    // Reads any calibration data, and throws if it is for another model. The checkpoint must outlive this.
    Quantizer(const Checkpoint& checkpoint, const Quantization& quantization);

    Quantizer(const Checkpoint& checkpoint, std::shared_ptr<const Calibration> calibration)
        : checkpoint_(checkpoint), calibration_(std::move(calibration)) {}

    // `tensor` is one of the checkpoint's, or rows of one under its name. Reading the result throws if a
    // value is not finite, or is too large for the type.
    Tensor convert(const Tensor& tensor, TensorType type, bool with_feedback = true) const;

    // For each column of the tensor's matrix at a place in its stack: what an error there costs. That is 1 on
    // average, before a full calibration adds the cost to a text's first token.
    using Importance = std::function<std::vector<float>(int64_t matrix)>;
    Importance importance_of(const Tensor& tensor, bool with_first_token = true) const;

    const Calibration& calibration() const { return *calibration_; }

private:
    const Checkpoint& checkpoint_;
    std::shared_ptr<const Calibration> calibration_;
};

// Makes the plan's matrices come out as `taruca quantize` would have written them.
void quantize_plan(Plan& plan, const Checkpoint& checkpoint, const Quantization& quantization);

}  // namespace taruca
