#include "models/blocks/decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "models/blocks/embedding_head.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

int64_t vocabulary_size(const Scope& model) {
    const Tensor& table = model.tensor("token_embd");
    return table.shape.size() > 1 ? table.shape[1] : 1;
}

void map_sizes(const Mapping& model) {
    const int width = model.copy_size("embedding_length", {"hidden_size"});
    const int heads = model.copy_size("attention.head_count", {"num_attention_heads"});
    const int head_size = model.copy_size("attention.key_length", {"head_dim"},
                                          {.max = max_head_size, .fallback = width / heads});
    model.copy_size("block_count", {"num_hidden_layers"}, {.max = max_layers});
    model.copy_size("context_length", {"max_position_embeddings"}, {.fallback = 2048});
    if (const Settings::Value* widths = model.config().find("intermediate_size");
        std::get_if<Settings::Integers>(widths) != nullptr) {
        model.set("feed_forward_length", *widths);
    } else if (widths != nullptr) {
        model.copy_size("feed_forward_length", {"intermediate_size"});
    }
    model.copy_size("attention.head_count_kv", {"num_key_value_heads"}, {.fallback = heads});
    model.set("attention.value_length", head_size);
}

}  // namespace

Residual embed(const Scope& model) {
    const int width = model.size("embedding_length");
    const MatrixId table = model.matrix("token_embd", {width, vocabulary_size(model)});
    const ValueId stream = model.plan().add_value(width);
    model.append(
        Embed{.table = table, .output = stream, .scale = model.factor("embedding_scale"), .given_offset = 0});
    return {stream};
}

void add_learned_positions(const Scope& scope, std::string_view name, const Residual& stream, int positions) {
    const MatrixId table = scope.matrix(name, {scope.plan().width(stream.value), positions});
    scope.append(Embed{.table = table, .output = stream.value, .by_position = true, .accumulate = true});
}

void add_learned_positions(const Scope& model, const Residual& stream) {
    const int positions = model.size("context_length");
    if (model.options().context > positions) {
        fail("the context is {}, but the model has learned only {} positions; lower it with -c",
             *model.options().context, positions);
    }
    add_learned_positions(model, "position_embd", stream, positions);
}

void add_deep_embedding(const Scope& layer, const Residual& stream) {
    const int width = layer.plan().width(stream.value);
    const int count = layer.size("n_deepstack_layers", {.min = 0, .max = max_size / width, .fallback = 0});
    if (layer.layer_index() >= count) return;
    layer.append(
        Embed{.output = stream.value, .given_offset = (layer.layer_index() + 1) * width, .accumulate = true});
}

Input rms_norm(const Scope& scope, std::string_view name, const Residual& stream) {
    return {stream.value, scope.norm(name, scope.plan().width(stream.value))};
}

Input layer_norm(const Scope& scope, std::string_view name, const Residual& stream, Bias bias) {
    const int width = scope.plan().width(stream.value);
    const double epsilon = scope.number("attention.layer_norm_epsilon", {.min = 0, .max = 1});
    Norm norm{.size = width,
              .epsilon = static_cast<float>(epsilon),
              .weights = scope.vector(fmt::format("{}.weight", name), {width}),
              .centered = true};
    const std::string bias_name = fmt::format("{}.bias", name);
    if (bias == Bias::required || scope.has_exact_tensor(bias_name))
        norm.bias = scope.vector(bias_name, {width});
    return {stream.value, norm};
}

ValueId project(const Scope& scope, const Input& input, const Linear& linear, Function function) {
    const ValueId output = scope.plan().add_value(scope.plan().matrices[linear.matrix].shape[1]);
    if (function == Function::identity) {
        scope.append(Project{input, {{linear, output}}});
    } else {
        scope.append(
            GatedProject{.input = input, .gate = linear, .output = output, .activation = {function}});
    }
    return output;
}

ValueId dense(const Scope& scope, const Input& input, std::string_view name, Function function) {
    const int64_t outputs = scope.tensor(name).row_count();
    return project(scope, input, scope.linear(name, scope.plan().width(input.value), outputs), function);
}

ValueId add_projection(const Scope& scope, Project& operation, std::string_view name, int64_t outputs) {
    const Linear linear = scope.linear(name, scope.plan().width(operation.input.value), outputs);
    operation.projections.push_back({linear, scope.plan().add_value(outputs)});
    return operation.projections.back().output;
}

Branch project_to_stream(const Scope& scope, std::string_view name, ValueId input) {
    const Linear linear = scope.linear(name, scope.plan().width(input), scope.size("embedding_length"));
    return [=](Destination to) { scope.append(Project{{input}, {{linear, to.value, to.accumulate}}}); };
}

ValueId evaluate(const Scope& scope, const Branch& branch) {
    const ValueId result = scope.plan().add_value(scope.size("embedding_length"));
    branch({result, false});
    return result;
}

Branch normed(const Scope& scope, std::string_view name, const Branch& branch,
              std::optional<double> epsilon) {
    Input input = rms_norm(scope, name, {evaluate(scope, branch)});
    if (epsilon) input.norm->epsilon = static_cast<float>(*epsilon);
    return [=](Destination to) {
        scope.append(Combine{.input = input, .output = to.value, .accumulate = to.accumulate});
    };
}

Branch scaled(const Scope& scope, double factor, const Branch& branch) {
    if (factor == 1) return branch;
    return [=, result = evaluate(scope, branch)](Destination to) {
        scope.append(Combine{.input = {result},
                             .output = to.value,
                             .scale = static_cast<float>(factor),
                             .accumulate = to.accumulate});
    };
}

Branch sum(const Branch& first, const Branch& second) {
    return [=](Destination to) {
        first(to);
        second({to.value, true});
    };
}

ValueId logits(const Scope& model, const Input& input, double scale) {
    if (model.embedding()) return hidden_states(model, input);
    const std::string_view name = model.has_tensor("output") ? "output" : "token_embd";
    const ValueId result =
        project(model, input, model.linear(name, model.plan().width(input.value), vocabulary_size(model)));
    const float cap = model.factor("final_logit_softcapping", 0);
    if (scale != 1 || cap != 0) {
        model.append(Combine{
            .input = {result}, .output = result, .scale = static_cast<float>(scale), .soft_cap = cap});
    }
    return result;
}

void map_loaded_names(const Mapping& layer, const std::vector<Rename>& names) {
    for (const auto& [from, to] : names) {
        if (layer.has(fmt::format("{}.weight", from))) layer.rename(from, to);
    }
}

Tensor plus_one(const Tensor& weights) {
    return map_values(weights, [](float weight) { return weight + 1; });
}

std::vector<Rename> sandwich_norms() {
    return {{"input_layernorm", "attn_norm"},
            {"post_attention_layernorm", "post_attention_norm"},
            {"pre_feedforward_layernorm", "ffn_norm"},
            {"post_feedforward_layernorm", "post_ffw_norm"}};
}

DecoderMapping gemma_decoder(const RopeMapping& rope, Mapping::Transform norm_transform) {
    return {.activation_key = "hidden_activation",
            .activations = {"gelu_pytorch_tanh", "gelu_new"},
            .rope = rope,
            .norms = sandwich_norms(),
            .norm_transform = std::move(norm_transform)};
}

void map_decoder(const Mapping& model, const DecoderMapping& options) {
    map_sizes(model);
    map_rope(model, options.rope);
    map_frame(model, options);
}

void map_frame(const Mapping& model, const DecoderMapping& options) {
    model.allow_only(options.activation_key, options.activations);
    const bool has_tables = !options.embedding.empty();  // a drafter may have none, and look ahead
    if (has_tables) model.allow_only("is_causal", {true});
    if (!options.per_layer_config) model.forbid("per_layer_config");
    model.set(options.layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
              model.number(options.epsilon_key, {.min = 0, .max = 1, .fallback = 1e-6}));

    // The two levels of a multimodal config often disagree about a tie, so there the tensors decide.
    const bool tied = model.config().flag("tie_word_embeddings", false) ||
                      model.config().flag("outer.tie_word_embeddings", false);
    if (has_tables) model.rename_tables(options.embedding, options.output, tied);
    if (has_tables && !tied && model.keys_under("text_config").empty() && !folder_embeds(model))
        model.take(fmt::format("{}.weight", options.output));  // for its error
    if (!options.output_norm.from.empty())
        model.rename(options.output_norm.from, options.output_norm.to, options.norm_transform);
    for (const Mapping& layer : model.layers()) map_norms(layer, options);

    const int heads = model.size("num_nextn_predict_layers", {.min = 0, .max = max_layers, .fallback = 0});
    for (int head = 0; head < heads; ++head) model.layer(model.size_set("block_count") + head).ignore("");
}

void map_norms(const Mapping& layer, const DecoderMapping& options) {
    for (const auto& [from, to] : options.norms) layer.rename(from, to, options.norm_transform);
}

std::string per_layer_prefix(const Mapping& layer, const std::vector<std::string_view>& known) {
    // transformers pads the index with zeros.
    for (int digits = 1; digits <= 4; ++digits) {
        const std::string object = fmt::format("per_layer_config.{:0{}}", layer.layer_index(), digits);
        const std::vector<std::string_view> fields = layer.keys_under(object);
        for (const std::string_view field : fields) {
            if (std::ranges::count(known, field) == 0) layer.forbid(fmt::format("{}.{}", object, field));
        }
        if (!fields.empty()) return object + ".";
    }
    return "per_layer_config.";
}

}  // namespace taruca
