#pragma once

#include <functional>
#include <memory>

#include "plan/plan.h"
#include "runtime/load/copy_store.h"
#include "runtime/load/quantizer.h"

namespace taruca {

// A model's quantized weights, as a GGUF file in the copy store. Only matrices are read back from it:
// settings, tokenizer, projector and all else still come from the model's own files.
class QuantizedCopy {
public:
    // Makes a plan that has been through quantize_plan() read from the copy, once that is open. `build` makes
    // the same plan with the copy's tensors in place of the model's. Null if a copy would be of no use.
    // Reads no weights, and writes nothing.
    using Build = std::function<Plan(const std::map<std::string, Tensor, std::less<>>&)>;
    static std::shared_ptr<QuantizedCopy> attach(Plan& plan, const Checkpoint& model,
                                                 const ModelOptions& options, const Build& build);

    QuantizedCopy(const Checkpoint& model, const ModelOptions& options, TypesByName types);

    // Finds the file, or writes it. If neither works it logs why and gives false, and the plan's matrices are
    // quantized as they are read. Call it once, before the plan is loaded.
    bool open();

private:
    bool find(const Quantizer& quantizer);
    void write(const Quantizer& quantizer);
    void adopt(const std::filesystem::path& file, const Quantizer& quantizer);

    Checkpoint model_;  // until it is open
    Quantization quantization_;
    TypesByName types_;  // those that differ from the model's
    int threads_;
    uint64_t max_bytes_;
    CopyNote note_;
    std::filesystem::path folder_;
    std::map<std::string, Tensor, std::less<>> stored_;  // empty until it is open
};

}  // namespace taruca
