#include "models/blocks/delta_net.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "models/blocks/recurrent.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

constexpr float unit_epsilon = 1e-6F;

struct DeltaSizes {
    int key_heads;
    int heads;
    int key_size;
    int value_size;

    int sharing() const { return heads / key_heads; }
    int64_t key_width() const { return int64_t{key_heads} * key_size; }
    int64_t value_width() const { return int64_t{heads} * value_size; }
    std::vector<Scope::Part> qkv() const {
        return {{"attn_q", key_width()}, {"attn_k", key_width()}, {"attn_v", value_width()}};
    }
};

// Adds the projections that both kinds have. The scan still lacks its steps.
Scan prepare_scan(const Scope& layer, Project& inputs, const DeltaSizes& sizes) {
    layer.split("attn_qkv", sizes.qkv());
    return {.queries = add_projection(layer, inputs, "attn_q", sizes.key_width()),
            .keys = add_projection(layer, inputs, "attn_k", sizes.key_width()),
            .values = add_projection(layer, inputs, "attn_v", sizes.value_width()),
            .steps = {},
            .rates = head_constants(layer, "ssm_a", sizes.heads),
            .betas = add_projection(layer, inputs, "ssm_beta", sizes.heads),
            .unit_epsilon = unit_epsilon,
            .query_scale = static_cast<float>(1 / std::sqrt(sizes.key_size)),
            .state = layer.plan().states.add({sizes.heads, sizes.key_size, sizes.value_size}),
            .output = layer.plan().add_value(sizes.value_width())};
}

void append_scan(const Scope& layer, const Scan& scan, const Combine::Gate& gate) {
    const int taps = convolution_taps(layer);
    convolve(layer, "ssm_conv1d_q", scan.queries, taps, Function::silu);
    convolve(layer, "ssm_conv1d_k", scan.keys, taps, Function::silu);
    convolve(layer, "ssm_conv1d_v", scan.values, taps, Function::silu);
    layer.append(scan);
    const Norm norm = layer.norm("ssm_norm", layer.plan().states[scan.state].columns);
    layer.append(Combine{.input = {scan.output, norm}, .output = scan.output, .gate = gate});
}

DeltaSizes read_delta_sizes(const Scope& layer) {
    const int key_heads = layer.size("ssm.group_count", {.max = max_head_size});
    const int heads = layer.size("ssm.time_step_rank", {.max = max_head_size});
    const int inner = layer.size("ssm.inner_size", {.max = heads * max_head_size});
    layer.require_divisor("ssm.group_count", key_heads, heads, "heads");
    layer.require_divisor("ssm.time_step_rank", heads, inner, "channels");
    return {key_heads, heads, layer.size("ssm.state_size", {.max = max_head_size}), inner / heads};
}

void split_fused_tensors(const Scope& layer, const DeltaSizes& sizes) {
    const int64_t values = sizes.value_width();
    const int64_t keys = sizes.key_width();
    layer.split("attn_qkv_gate", {{"attn_qkv", 2 * keys + values}, {"attn_gate", values}});
    layer.split("ssm_beta_alpha", {{"ssm_beta", sizes.heads}, {"ssm_alpha", sizes.heads}});
    layer.split("ssm_conv1d", {{"ssm_conv1d_q", keys}, {"ssm_conv1d_k", keys}, {"ssm_conv1d_v", values}});
    // These two go key head by key head.
    layer.split("ssm_in",
                {{"attn_q", sizes.key_size},
                 {"attn_k", sizes.key_size},
                 {"attn_v", values / sizes.key_heads},
                 {"attn_gate", values / sizes.key_heads}},
                sizes.key_heads);
    layer.split("ssm_ba", {{"ssm_beta", sizes.sharing()}, {"ssm_alpha", sizes.sharing()}}, sizes.key_heads);
}

DeltaSizes map_delta_sizes(const Mapping& layer) {
    const auto size = [&](const char* key, int fallback) {
        return layer.size(key, {.max = max_head_size, .fallback = fallback});
    };
    const DeltaSizes sizes{size("linear_num_key_heads", 16), size("linear_num_value_heads", 32),
                           size("linear_key_head_dim", 128), size("linear_value_head_dim", 128)};
    if (sizes.heads % sizes.key_heads != 0) {
        fail("config.json sets linear_num_key_heads to {}, but it must divide the {} linear_num_value_heads",
             sizes.key_heads, sizes.heads);
    }
    layer.set("ssm.conv_kernel", size("linear_conv_kernel_dim", 4));
    layer.set("ssm.group_count", sizes.key_heads);
    layer.set("ssm.time_step_rank", sizes.heads);
    layer.set("ssm.state_size", sizes.key_size);
    layer.set("ssm.inner_size", sizes.value_width());
    return sizes;
}

using Order = std::vector<int64_t>;

void add_run(Order& order, int64_t first, int64_t count) {
    order.resize(order.size() + count);
    std::iota(order.end() - count, order.end(), first);
}

// Keeps the rows in `order`, of a tensor that must have `total`.
Mapping::Transform taking_rows(const Order& order, int64_t total) {
    return [=](const Tensor& tensor) {
        if (tensor.shape[row_axis(tensor)] == total) return gather_rows(tensor, order);
        fail("the tensor {} has the shape {}, but config.json calls for {} rows", tensor.name,
             format_shape(tensor.shape), total);
    };
}

// One matrix holds, for each key head, its query, its key, its values and their gates.
void map_inputs_by_key_head(const Mapping& layer, const DeltaSizes& sizes) {
    const int64_t key = sizes.key_size;
    const int64_t values = sizes.value_width() / sizes.key_heads;
    const int64_t stride = 2 * (key + values);
    const auto add_part = [&](Order& order, int64_t first, int64_t count) {
        for (int head = 0; head < sizes.key_heads; ++head) add_run(order, head * stride + first, count);
    };
    Order qkv;
    Order gates;
    add_part(qkv, 0, key);
    add_part(qkv, key, key);
    add_part(qkv, 2 * key, values);
    add_part(gates, 2 * key + values, values);
    layer.rename("linear_attn.in_proj_qkvz", "attn_qkv", taking_rows(qkv, stride * sizes.key_heads));
    layer.rename("linear_attn.in_proj_qkvz", "attn_gate", taking_rows(gates, stride * sizes.key_heads));
    layer.rename("linear_attn.in_proj_ba", "ssm_ba");
}

}  // namespace

Branch gated_delta_net(const Scope& layer, const Input& input, HeadOrder order, Function output_gate) {
    const DeltaSizes sizes = read_delta_sizes(layer);
    split_fused_tensors(layer, sizes);
    Project inputs{input};
    Scan scan = prepare_scan(layer, inputs, sizes);
    scan.steps = add_step_projection(layer, inputs, "ssm_alpha", sizes.heads);
    scan.tiled_heads = order == HeadOrder::tiled;
    const ValueId gate = add_projection(layer, inputs, "attn_gate", sizes.value_width());
    layer.append(inputs);
    append_scan(layer, scan, {gate, output_gate});
    return project_to_stream(layer, "ssm_out", scan.output);
}

Branch channel_delta_net(const Scope& layer, const Input& input, bool positive_rates) {
    const int heads = layer.size("attention.head_count", {.max = max_head_size});
    const int size = layer.size("kda.head_dim", {.max = max_head_size});
    const DeltaSizes sizes{heads, heads, size, size};
    Project inputs{input};
    Scan scan = prepare_scan(layer, inputs, sizes);
    if (Tensor& rates = layer.plan().vectors[scan.rates]; positive_rates)
        rates = map_values(rates, std::negate());
    scan.decay_floor =
        static_cast<float>(layer.number("kda.gate_lower_bound", {.min = -1e6, .max = 0, .fallback = 0}));
    ValueId gate{};
    if (layer.has_tensor("ssm_f_b")) {
        Project steps{{add_projection(layer, inputs, "ssm_f_a", size)}};
        Project gates{{add_projection(layer, inputs, "ssm_g_a", size)}};
        scan.steps = add_step_projection(layer, steps, "ssm_f_b", sizes.key_width());
        gate = add_projection(layer, gates, "ssm_g_b", sizes.value_width());
        for (const Project& project : {inputs, steps, gates}) layer.append(project);
    } else {
        scan.steps = add_step_projection(layer, inputs, "ssm_f_a", sizes.key_width());
        gate = add_projection(layer, inputs, "ssm_g_a", sizes.value_width());
        layer.append(inputs);
    }
    append_scan(layer, scan, {gate, Function::sigmoid});
    return project_to_stream(layer, "attn_output", scan.output);
}

void map_gated_delta_net(const Mapping& layer, HeadOrder order) {
    const DeltaSizes sizes = map_delta_sizes(layer);
    Order heads(sizes.heads);  // the folder's head for each of ours
    for (int head = 0; head < sizes.heads; ++head) {
        const int tiled = head % sizes.key_heads * sizes.sharing() + head / sizes.key_heads;
        heads[head] = order == HeadOrder::tiled ? tiled : head;
    }
    // Moves heads of `size` rows, which come after `kept` rows that stay.
    const auto moving_heads = [&](int64_t kept, int64_t size) {
        Order rows;
        add_run(rows, 0, kept);
        for (const int64_t head : heads) add_run(rows, kept + head * size, size);
        return taking_rows(rows, std::ssize(rows));
    };
    const Mapping::Transform scalars = moving_heads(0, 1);
    const Mapping::Transform qkv = moving_heads(2 * sizes.key_width(), sizes.value_size);
    if (order == HeadOrder::grouped) {
        map_inputs_by_key_head(layer, sizes);
        layer.rename("linear_attn.out_proj", "ssm_out");
    } else {
        layer.rename("linear_attn.in_proj_qkv", "attn_qkv", qkv);
        layer.rename("linear_attn.in_proj_z", "attn_gate", moving_heads(0, sizes.value_size));
        layer.rename("linear_attn.in_proj_b", "ssm_beta", scalars);
        layer.rename("linear_attn.in_proj_a", "ssm_alpha", scalars);
        layer.rename("linear_attn.out_proj", "ssm_out", [&](const Tensor& tensor) {
            return gather_columns(reshaped(tensor, {sizes.value_width(), tensor.row_count()}), heads,
                                  sizes.value_size);
        });
    }
    layer.rename("linear_attn.conv1d", "ssm_conv1d",
                 [&](const Tensor& tensor) { return qkv(squeeze_taps(tensor)); });
    layer.move("linear_attn.dt_bias", "ssm_dt.bias", scalars);
    layer.move("linear_attn.A_log", "ssm_a",
               [&](const Tensor& tensor) { return decay_rates(scalars(tensor)); });
    layer.rename("linear_attn.norm", "ssm_norm");
}

void map_channel_delta_inputs(const Mapping& layer, const std::string& block) {
    for (const std::string name : {"q", "k", "v"}) {
        layer.rename(fmt::format("{}.{}_proj", block, name), "attn_" + name);
        layer.rename(fmt::format("{}.{}_conv1d", block, name), "ssm_conv1d_" + name,
                     [](const Tensor& tensor) {
                         return reshaped(tensor, {tensor.row_length(), 1, tensor.row_count(), 1});
                     });
    }
    layer.rename(block + ".b_proj", "ssm_beta");
    layer.move(block + ".dt_bias", "ssm_dt.bias");
    layer.rename(block + ".o_norm", "ssm_norm");
}

void map_channel_delta_net(const Mapping& layer) {
    map_channel_delta_inputs(layer, "self_attn");
    for (const std::string name : {"f_a", "f_b", "g_a", "g_b"}) {
        // An adapter has the name that transformers uses in memory.
        const std::string nested = "self_attn.forget_gate." + name + "_proj";
        layer.rename(layer.has(nested + ".weight") ? nested : "self_attn." + name + "_proj", "ssm_" + name);
    }
    layer.move("self_attn.A_log", "ssm_a", decay_rates);
    layer.rename("self_attn.o_proj", "attn_output");
}

}  // namespace taruca
