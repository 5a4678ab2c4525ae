#include "models/blocks/experts.h"

#include <fmt/core.h>

#include "base/error.h"
#include "formats/tensor_transforms.h"

namespace taruca {
namespace {

// Files without a key for it have the width in the shape alone.
int expert_width(const Scope& layer) {
    const Tensor& down = layer.tensor("ffn_down_exps");
    return layer.size("expert_feed_forward_length", {.fallback = down.row_length()});
}

}  // namespace

Branch experts(const Scope& layer, const Input& input, const ExpertsOptions& options) {
    if (layer.has_tensor("ffn_gate.0")) {
        fail(
            "the model has a tensor for each expert (ffn_gate.0.weight), as GGUF files did before April "
            "2024; download a newer file, or convert the model again");
    }
    Plan& plan = layer.plan();
    const int width = plan.width(input.value);
    const int count = layer.size("expert_count", {.most = most_experts});
    const int used = layer.size("expert_used_count", {.most = count});
    const Route route{.logits = project(layer, input, layer.linear("ffn_gate_inp", width, count)),
                      .renormalize = layer.flag("expert_weights_norm", options.renormalize),
                      .choices = plan.add_value(used),
                      .weights = plan.add_value(used)};
    layer.append(route);

    const int hidden_width = expert_width(layer);
    layer.split("ffn_gate_up_exps", {{"ffn_gate_exps", hidden_width}, {"ffn_up_exps", hidden_width}});
    const MatrixId gate = layer.matrix("ffn_gate_exps", {width, hidden_width, count});
    const MatrixId up = layer.matrix("ffn_up_exps", {width, hidden_width, count});
    const MatrixId down = layer.matrix("ffn_down_exps", {hidden_width, width, count});
    return [=](ValueId stream) {
        layer.append(Experts{input, route.choices, route.weights, {gate}, {up}, {down}, stream});
    };
}

void map_experts(const Mapping& layer, int hidden_width, const ExpertNames& names) {
    const char* count_key =
        layer.config().contains("num_local_experts") ? "num_local_experts" : "num_experts";
    const int count = layer.size(count_key, {.most = most_experts});
    layer.set("expert_count", count);
    layer.set("expert_used_count", layer.size("num_experts_per_tok", {.most = count}));
    layer.set("expert_feed_forward_length", hidden_width);

    if (layer.has("mlp.experts.gate_up_proj")) {
        const Tensor& fused = layer.take("mlp.experts.gate_up_proj");
        check_shape(fused, std::vector<int64_t>{layer.size_set("embedding_length"), 2 * hidden_width, count});
        layer.rename("mlp.gate", "ffn_gate_inp");
        layer.put("ffn_gate_exps.weight", slice_rows(fused, 0, hidden_width));
        layer.put("ffn_up_exps.weight", slice_rows(fused, hidden_width, hidden_width));
        layer.put("ffn_down_exps.weight", layer.take("mlp.experts.down_proj"));
        return;
    }
    const auto stacked = [&](std::string_view matrix) {
        std::vector<Tensor> matrices;
        matrices.reserve(count);
        for (int expert = 0; expert < count; ++expert) {
            matrices.push_back(
                layer.take(fmt::format("{}.experts.{}.{}.weight", names.block, expert, matrix)));
        }
        return stack(std::move(matrices));
    };
    layer.rename(fmt::format("{}.gate", names.block), "ffn_gate_inp");
    layer.put("ffn_gate_exps.weight", stacked(names.gate));
    layer.put("ffn_up_exps.weight", stacked(names.up));
    layer.put("ffn_down_exps.weight", stacked(names.down));
}

}  // namespace taruca
