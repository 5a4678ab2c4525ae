#include "formats/hf/mlx_folder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr std::string_view plain_mlx_types =
    "llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe phi3 gemma2 gemma3_text granite smollm3 olmoe "
    "glm4_moe";
// Their norms have the 1 added, and their convolutions have channels last.
constexpr std::string_view delta_net_mlx_types = "qwen3_next qwen3_5_text qwen3_5_moe_text";

// Experts are stacked, under names of MLX's own.
std::string restored_name(const std::string& name) {
    for (const auto& [matrix, in_mixtral] :
         {std::pair{"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}}) {
        const std::string end = fmt::format(".switch_mlp.{}.weight", matrix);
        if (!name.ends_with(end)) continue;
        const std::string block = name.substr(0, name.size() - end.size());
        return fmt::format("{}.experts.{}", block, block.ends_with("block_sparse_moe") ? in_mixtral : matrix);
    }
    return name;
}

Tensor restored_for_delta_net(const Tensor& tensor) {
    if (tensor.name.ends_with("conv1d.weight") && tensor.shape.size() == 3 && tensor.shape[0] == 1)
        return reshaped(tensor, {tensor.shape[1], 1, tensor.shape[2]});
    const bool is_shifted = std::ranges::any_of(
        std::array{"_layernorm.weight", "model.norm.weight", ".q_norm.weight", ".k_norm.weight"},
        [&](const char* end) { return tensor.name.ends_with(end); });
    return is_shifted ? map_values(tensor, [](float weight) { return weight - 1; }) : tensor;
}

}  // namespace

void require_supported_mlx(const Settings& config) {
    for (const auto& [key, value] : config.all()) {
        if (!key.starts_with("quantization.") || !key.ends_with(".mode") || config.text(key) == "affine")
            continue;
        fail(ErrorKind::unsupported,
             "config.json has MLX's quantization mode {}, which Taruca does not support; it reads affine",
             config.text(key));
    }
    const std::string_view type = config.text("model_type");
    if (has_word(plain_mlx_types, type) || has_word(delta_net_mlx_types, type)) return;
    fail(ErrorKind::unsupported,
         "Taruca does not know how MLX rearranges a {} model; use the original folder with --quant, or a "
         "GGUF file",
         type);
}

void restore_mlx_tensors(const Settings& config, Checkpoint& checkpoint) {
    const bool has_delta_net = has_word(delta_net_mlx_types, config.text("model_type"));
    for (const auto& [name, tensor] : std::exchange(checkpoint.tensors, {})) {
        if (has_delta_net && contains(name, "mtp.")) continue;  // whether its norms are shifted is unknown
        checkpoint.tensors[restored_name(name)] = has_delta_net ? restored_for_delta_net(tensor) : tensor;
    }
}

}  // namespace taruca
