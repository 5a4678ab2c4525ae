#include "models/blocks/experts.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks/row_arithmetic.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// Files without a key for it have the width in the shape alone.
int expert_width(const Scope& layer) {
    const Tensor& down = layer.tensor("ffn_down_exps");
    return layer.size("expert_feed_forward_length", {.fallback = down.row_length()});
}

std::optional<Route::Groups> expert_groups(const Scope& layer, int experts, int used, Route::Score score) {
    const int count = layer.size("expert_group_count", {.min = 0, .max = experts, .fallback = 0});
    if (count <= 1) return std::nullopt;
    layer.require_divisor("expert_group_count", count, experts, "experts");
    const int size = experts / count;
    return Route::Groups{
        .count = count,
        .used = layer.size("expert_group_used_count", {.min = (used + size - 1) / size, .max = count}),
        .ranked_by = score == Route::Score::softmax ? 1 : std::min(size, 2)};
}

Route route(const Scope& layer, const Input& input, int count, const ExpertsOptions& options) {
    Plan& plan = layer.plan();
    const int used = layer.size("expert_used_count", {.max = count});
    const int stated =
        layer.size("expert_gating_func", {.min = 0, .max = gating::root_of_softplus, .fallback = 0});
    const int function = stated != 0 ? stated : options.gating;
    Route route{.logits = project(layer, input, layer.linear("ffn_gate_inp", plan.width(input.value), count)),
                .renormalize = function == gating::softmax_of_chosen ||
                               layer.flag("expert_weights_norm", options.renormalize),
                .choices = options.choices ? *options.choices : plan.add_value(used),
                .weights = plan.add_value(used),
                .score = function == gating::sigmoid            ? Route::Score::sigmoid
                         : function == gating::root_of_softplus ? Route::Score::root_of_softplus
                                                                : Route::Score::softmax,
                .scale = layer.factor("expert_weights_scale"),
                .given = options.choices.has_value(),
                .rival_gap = options.rival_gap};
    for (const char* bias : {"exp_probs_b.bias", "exp_probs_b"}) {  // Hy3's files have the second
        if (layer.has_exact_tensor(bias)) route.bias = layer.vector(bias, {count});
    }
    route.groups = expert_groups(layer, count, used, route.score);
    if (options.bias_on_logits && route.bias) {
        Route choice = route;
        choice.logits = copy_of(layer, constant_rows(layer, route.logits, *route.bias));
        choice.weights = plan.add_value(used);
        choice.bias = route.bias = std::nullopt;
        layer.append(Combine{.input = {route.logits}, .output = choice.logits, .accumulate = true});
        layer.append(choice);
        route.given = true;
    }
    layer.append(route);
    return route;
}

Branch routed_experts(const Scope& layer, const Input& input, const Route& chosen,
                      const ExpertsOptions& options) {
    const int width = layer.plan().width(input.value);
    const int count = layer.plan().width(chosen.logits);
    const int hidden_width = expert_width(layer);
    layer.split("ffn_gate_up_exps", {{"ffn_gate_exps", hidden_width}, {"ffn_up_exps", hidden_width}});
    const Linear gate =
        layer.linear(options.gated ? "ffn_gate_exps" : "ffn_up_exps", width, hidden_width, count);
    std::optional<Linear> up;
    if (options.gated) up = layer.linear("ffn_up_exps", width, hidden_width, count);
    const Linear down = layer.linear("ffn_down_exps", hidden_width, width, count);
    const Activation activation = clamped(layer, "swiglu_clamp_exp", options.activation);
    return [=, weigh_input = options.weigh_input](Destination to) {
        layer.append(Experts{input, chosen.choices, chosen.weights, gate, up, down, to.value, activation,
                             weigh_input, to.accumulate});
    };
}

Branch experts_in_latent(const Scope& layer, const Input& input, const Route& chosen,
                         const ExpertsOptions& options) {
    const ValueId latent = dense(layer, input, "ffn_latent_down");
    const ValueId mixed = layer.plan().add_value(layer.plan().width(latent));
    routed_experts(layer, {latent}, chosen, options)({mixed, false});
    return project_to_stream(layer, "ffn_latent_up", mixed);
}

Branch shared_expert(const Scope& layer, const Input& input, const ExpertsOptions& options) {
    Branch expert = feed_forward(layer, input, {options.activation, options.gated, true});
    if (!layer.has_tensor("ffn_gate_inp_shexp")) return expert;
    const ValueId gate =
        project(layer, input, layer.linear("ffn_gate_inp_shexp", layer.plan().width(input.value), 1));
    return [=, result = evaluate(layer, expert)](Destination to) {
        layer.append(Combine{.input = {result},
                             .output = to.value,
                             .gate = Combine::Gate{gate, Function::sigmoid},
                             .accumulate = to.accumulate});
    };
}

std::string within(const ExpertNames& names, std::string_view name) {
    return names.block.empty() ? std::string(name) : fmt::format("{}.{}", names.block, name);
}

void map_fused_experts(const Mapping& layer, int hidden_width, int count, const ExpertNames& names) {
    const int width = layer.size_set("embedding_length");
    // Part `index` of the outputs, of `parts` equal ones.
    const auto take = [&](std::string_view name, int64_t inputs, int64_t outputs, int index, int parts) {
        const Tensor stored = layer.take(within(names, name));
        const bool stays = names.squares_as_usual && inputs == parts * outputs;
        if (names.inputs_first && !stays && stored.row_length() == parts * outputs) {
            check_shape(stored, std::vector<int64_t>{parts * outputs, inputs, count});
            return transposed(gather_columns(stored, {index}, outputs));
        }
        check_shape(stored, std::vector<int64_t>{inputs, parts * outputs, count});
        return slice_rows(stored, index * outputs, outputs);
    };
    layer.put("ffn_gate_exps.weight", take("experts.gate_up_proj", width, hidden_width, 0, 2));
    layer.put("ffn_up_exps.weight", take("experts.gate_up_proj", width, hidden_width, 1, 2));
    layer.put("ffn_down_exps.weight", take("experts.down_proj", hidden_width, width, 0, 1));
}

void map_separate_experts(const Mapping& layer, int count, const ExpertNames& names) {
    const auto stacked = [&](std::string_view matrix) {
        const std::string whole = within(names, fmt::format("experts.{}", matrix));
        if (layer.has(whole)) return layer.take(whole);
        std::vector<Tensor> matrices;
        matrices.reserve(count);
        for (int expert = 0; expert < count; ++expert) {
            matrices.push_back(
                layer.take(within(names, fmt::format("experts.{}.{}.weight", expert, matrix))));
        }
        return stack(std::move(matrices));
    };
    if (!names.gate.empty()) layer.put("ffn_gate_exps.weight", stacked(names.gate));
    layer.put("ffn_up_exps.weight", stacked(names.up));
    layer.put("ffn_down_exps.weight", stacked(names.down));
}

}  // namespace

Branch experts(const Scope& layer, const Input& input, const ExpertsOptions& options) {
    if (layer.has_tensor("ffn_gate.0")) {
        fail(
            "the model has a tensor for each expert (ffn_gate.0.weight), as GGUF files did before April "
            "2024; download a newer file, or convert the model again");
    }
    const int count = layer.size("expert_count", {.max = max_experts});
    const Route chosen = route(layer, options.router_input.value_or(input), count, options);

    Branch routed = layer.has_tensor("ffn_latent_down") ? experts_in_latent(layer, input, chosen, options)
                                                        : routed_experts(layer, input, chosen, options);
    if (!layer.has_tensor("ffn_up_shexp") && !layer.has_tensor("ffn_down_shexp")) return routed;
    return sum(routed, shared_expert(layer, input, options));
}

Branch feed_forward_or_experts(const Scope& layer, const Input& input, const ExpertsOptions& options) {
    if (layer.has_tensor("ffn_gate_inp") || layer.has_tensor("ffn_down_exps")) {
        return experts(layer, input, options);
    }
    return feed_forward(layer, input, {.activation = options.activation, .gated = options.gated});
}

int map_expert_counts(const Mapping& layer, int hidden_width) {
    const int count = layer.size(
        layer.first_key({"num_local_experts", "num_experts", "moe_num_experts", "n_routed_experts"}),
        {.max = max_experts});
    const std::string used_key = layer.first_key(
        {"moe_top_k", "moe_topk", "top_k_experts", "num_experts_per_token", "num_experts_per_tok"});
    layer.set("expert_count", count);
    layer.set("expert_used_count", layer.size(used_key, {.max = count}));
    layer.set("expert_feed_forward_length", hidden_width);
    return count;
}

void map_experts(const Mapping& layer, int hidden_width, ExpertNames names) {
    const int count = map_expert_counts(layer, hidden_width);
    // transformers 5 renames the block when it fuses the experts.
    if (layer.has("mlp.experts.gate_up_proj")) names.block = "mlp";
    const std::string router = within(names, names.router);
    if (within(names, names.selection_bias) == router + ".bias") {
        layer.move(router + ".weight", "ffn_gate_inp.weight");  // that bias is no part of the logits
    } else {
        layer.rename(router, "ffn_gate_inp");
    }
    if (layer.has(within(names, "experts.gate_up_proj"))) {
        map_fused_experts(layer, hidden_width, count, names);
    } else {
        map_separate_experts(layer, count, names);
    }
    if (!names.selection_bias.empty()) {
        layer.put("exp_probs_b.bias", layer.take(within(names, names.selection_bias)));
    }
    if (!names.shared.empty()) {
        map_shared_expert(
            layer, {.block = within(names, names.shared), .gate = names.gate.empty() ? "" : "gate_proj"});
    }
    if (!names.shared_gate.empty()) layer.rename(within(names, names.shared_gate), "ffn_gate_inp_shexp");
}

void map_routing(const Mapping& model, int gating) {
    const Settings& config = model.config();
    model.set("expert_gating_func", gating);
    if (config.contains("norm_topk_prob")) model.set("expert_weights_norm", config.flag("norm_topk_prob"));
    model.set_factor("expert_weights_scale", "routed_scaling_factor");
    for (const Rename& key : {Rename{"n_group", "expert_group_count"},
                              {"topk_group", "expert_group_used_count"},
                              {"first_k_dense_replace", "leading_dense_block_count"},
                              {"n_shared_experts", "expert_shared_count"},
                              {"num_shared_experts", "expert_shared_count"}}) {
        if (config.contains(key.from)) model.set(key.to, model.size(key.from, {.min = 0}));
    }
}

void map_feed_forward_or_experts(const Mapping& layer, const ExpertNames& names) {
    if (is_leading_dense_layer(layer)) return map_feed_forward(layer);
    map_experts(layer, layer.size("moe_intermediate_size"), names);
}

bool is_leading_dense_layer(const Mapping& layer) {
    const int index = layer.layer_index();
    if (!layer.config().contains("mlp_layer_types")) {
        return index < layer.size("first_k_dense_replace", {.min = 0, .fallback = 0});
    }
    const Settings::Texts& types = layer.config().texts("mlp_layer_types");
    if (index >= std::ssize(types) || types[index] == "sparse") return false;  // the list leaves out a head
    if (types[index] == "dense") return true;
    fail(ErrorKind::unsupported,
         "config.json has '{}' among its mlp_layer_types, which Taruca does not support", types[index]);
}

bool is_sparse_layer(const Mapping& layer) {
    const int index = layer.layer_index();
    return (index + 1) % layer.size("decoder_sparse_step", {.fallback = 1}) == 0 &&
           (!layer.config().contains("mlp_only_layers") ||
            std::ranges::count(layer.config().integers("mlp_only_layers"), index) == 0);
}

}  // namespace taruca
