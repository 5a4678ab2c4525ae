#include "tools/convert.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/gguf_writer.h"
#include "models/checks.h"
#include "models/input_transforms.h"
#include "models/registry.h"
#include "tensor/quantize.h"

namespace taruca {
namespace {

constexpr int unnamed_file_type = 1024;  // llama.cpp then goes by the tensors

void complete_folder(Checkpoint& checkpoint) {
    drop_folder_only_head(checkpoint);
    const Plan plan = build_plan(checkpoint);
    const std::optional<EmbeddingTask> task = embedding_task(checkpoint);
    complete_vocabulary(checkpoint.settings, task ? task->vocabulary_size : plan.width(plan.result()));
    checkpoint.settings.set("general.type", "model");
}

Tensor in_order_of_inputs(const Tensor& weight, const Tensor& order) {
    return computed_tensor(weight.name, weight.shape, [=](int64_t first, std::span<float> values) {
        const int64_t width = weight.row_length();
        std::vector<float> sorted(values.size());
        read_floats(weight, first, sorted);
        std::vector<float> inputs(width);
        for (int64_t row = 0; row * width < std::ssize(values); ++row) {
            if (row == 0 || (first + row) % weight.shape[1] == 0)
                read_floats(order, (first + row) / weight.shape[1], inputs);
            for (int64_t column = 0; column < width; ++column)
                values[row * width + static_cast<int64_t>(inputs[column])] = sorted[row * width + column];
        }
    });
}

// GGUF has no type for a folder's integers.
void widen_integers(Checkpoint& checkpoint) {
    int count = 0;
    for (auto& [name, tensor] : checkpoint.tensors) {
        if (has_gguf_id(tensor.type)) continue;
        if (const auto order = checkpoint.tensors.extract(input_order_name(name)))
            tensor = in_order_of_inputs(tensor, checked_input_order(order.mapped(), tensor));
        tensor = converted(tensor, TensorType::f16);
        ++count;
    }
    if (count > 0)
        log_warning(
            "GGUF cannot hold the integers of {} matrices as they are; the folder itself runs exactly",
            count);
}

void describe_calibration(const Calibration& calibration, Settings& settings) {
    settings.set("quantize.imatrix.entries_count", std::ssize(calibration.matrices));
    settings.set("quantize.imatrix.chunks_count", calibration.windows);
    if (!calibration.datasets.empty()) settings.set("quantize.imatrix.dataset", calibration.datasets.front());
}

// The mix that is named after the type with the most values.
int usual_file_type(const Checkpoint& checkpoint) {
    std::map<TensorType, int64_t> values;
    for (const auto& [name, tensor] : checkpoint.tensors) values[tensor.type] += tensor.value_count();
    const TensorType usual =
        std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
    constexpr int nvfp4_file_type = 39;
    return usual == TensorType::nvfp4 ? nvfp4_file_type : find_mix(type_info(usual).name).file_type;
}

// llama.cpp needs vectors and the like as f32.
TensorType plain_type(const Checkpoint& checkpoint, const std::string& name,
                      const Quantization& quantization) {
    const Tensor& tensor = checkpoint.tensors.at(name);
    if (!name.ends_with(".lora_a") && !name.ends_with(".lora_b")) {
        return role_of(checkpoint, name) == TensorRole::exact && !is_quantized(tensor.type) ? TensorType::f32
                                                                                            : tensor.type;
    }
    if (quantization.mix.empty()) return tensor.type;
    const TensorType type = find_mix(quantization.mix).usual;
    if (is_quantized(type))
        fail("an adapter can be written as f32, f16 or bf16, but not as {}", quantization.mix);
    return type;
}

// `plain` is the model as it would be written with its matrices as they are.
TypesByName types_for_file(const Checkpoint& stored, const Checkpoint& plain, const Quantizer& quantizer,
                           const ConvertOptions& options) {
    Quantization quantization = options.quantization;
    TypesByName fixed = overridden_types(stored, quantization);
    if (options.size) return types_within(*options.size, plain, quantizer, fixed, options.threads);
    if (quantization.mix.empty()) return fixed;
    if (options.calibration) quantization.calibration.emplace();  // which some mixes' rules ask about
    TypesByName types = choose_types(stored, quantization);
    // People ask for a type with short blocks because their hardware is fast at it.
    const bool names_a_size =
        !quantization.pure && type_info(find_mix(quantization.mix).usual).block_values > 32;
    if (!names_a_size || quantizer.calibration().sensitivities.empty()) return types;
    Checkpoint usual = plain;
    for (const auto& [name, type] : types) usual.tensors.at(name).type = type;
    return types_within(gguf_bytes(usual), plain, quantizer, fixed, options.threads);
}

}  // namespace

Checkpoint prepare_gguf(Checkpoint checkpoint, const ConvertOptions& options) {
    const Quantization& quantization = options.quantization;
    const bool is_folder = checkpoint.files.empty() || checkpoint.files.back().filename() == "config.json";
    if (is_folder) complete_folder(checkpoint);
    widen_integers(checkpoint);
    for (const auto& [name, type] : checkpoint.unreadable_tensors) find_tensor(checkpoint, name);
    if (checkpoint.tensors.empty()) fail("the model holds no weights");

    const Quantizer quantizer = options.calibration ? Quantizer(checkpoint, options.calibration)
                                                    : Quantizer(checkpoint, quantization);
    Checkpoint result = checkpoint;
    if (options.calibration || quantization.calibration)
        describe_calibration(quantizer.calibration(), result.settings);
    if (quantization.calibration) {
        result.settings.set("quantize.imatrix.file", quantization.calibration->filename().string());
        result.files.push_back(*quantization.calibration);
    }
    result.settings.set("general.quantization_version", 2);
    result.settings.set("general.file_type", checkpoint.settings.integer("general.file_type", 0));
    for (auto& [name, tensor] : result.tensors) {
        tensor = quantizer.convert(tensor, plain_type(checkpoint, name, quantization));
    }

    const TypesByName types = types_for_file(checkpoint, result, quantizer, options);
    int requantized = 0;
    for (const auto& [name, type] : types) {
        const Tensor& stored = checkpoint.tensors.at(name);
        result.tensors.at(name) = quantizer.convert(stored, type);
        if (is_quantized(stored.type) && stored.type != TensorType::q8_0 && is_quantized(type) &&
            type != stored.type)
            ++requantized;
    }
    if (requantized > 0) {
        log_warning(
            "{} matrices are quantized already, and lose quality twice; a 16-bit source gives a better file",
            requantized);
    }
    if (!quantization.mix.empty()) {
        result.settings.set("general.file_type", find_mix(quantization.mix).file_type);
    } else if (is_folder) {
        result.settings.set("general.file_type", usual_file_type(result));
    } else if (options.size) {
        result.settings.set("general.file_type", unnamed_file_type);
    }
    return result;
}

}  // namespace taruca
