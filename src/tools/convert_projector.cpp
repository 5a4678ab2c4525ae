#include "base/strings.h"
#include "models/projector_registry.h"
#include "runtime/load/quantizer.h"
#include "tools/convert.h"

namespace taruca {
namespace {

// llama.cpp needs vectors, tables and convolutions as f32.
bool is_matrix(const std::string& name, const Tensor& tensor) {
    return name.ends_with(".weight") && !contains(name, "embd") && !contains(name, "conv_dw") &&
           tensor.shape.size() == 2 && tensor.row_length() > 1 && tensor.row_count() > 1;
}

// But it convolves along one axis only with f16 kernels.
TensorType plain_type(const std::string& name, const Tensor& tensor) {
    const bool is_kernel =
        name.starts_with("a.conv1d.") && name.ends_with(".weight") && tensor.shape.size() == 3;
    return is_kernel ? TensorType::f16 : TensorType::f32;
}

TensorType matrix_type(const std::string& name, const Tensor& tensor, const std::string& mix) {
    if (mix.empty()) return tensor.type;
    const TensorType usual = find_mix(mix).usual;
    if (!is_quantized(usual)) return usual;
    // Gemma's projection is turned before it is used, which blocks cannot be.
    if (usual == TensorType::q8_0 && tensor.row_length() % type_info(usual).block_values == 0 &&
        name != "mm.input_projection.weight") {
        return usual;
    }
    return tensor.type == TensorType::f32 ? TensorType::f16 : tensor.type;
}

}  // namespace

Checkpoint prepare_projector(const Checkpoint& projector, const std::string& mix) {
    build_towers(projector);  // no file should be written that nothing can run
    const Quantizer quantizer(projector, Quantization());
    Checkpoint result = projector;
    result.settings.set("general.quantization_version", 2);
    for (auto& [name, tensor] : result.tensors)
        tensor = quantizer.convert(
            tensor, is_matrix(name, tensor) ? matrix_type(name, tensor, mix) : plain_type(name, tensor));
    return result;
}

std::filesystem::path projector_path_for(const std::filesystem::path& model) {
    return model.parent_path() / ("mmproj-" + model.filename().string());
}

}  // namespace taruca
