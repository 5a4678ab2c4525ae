#include <algorithm>
#include <cmath>

#include "tensor/quantize.h"
#include "tensor/scheme.h"
#include "tools/cases/case_builder.h"

namespace taruca::cases {
namespace {

constexpr int expert_count = 5;
constexpr int outputs = 75;  // more than one tile, and no whole number of vectors

// Two chunks and a bit, where the type allows a bit.
int awkward_width(TensorType type) {
    const int block = type_info(type).block_values;
    return 512 + (block == 1 ? 37 : block);
}

// How many inputs may share a scale when they meet weights of this type.
int input_block(TensorType type) {
    return is_quantized(type) ? scheme_of(type).block_values : 16;
}

// Rounds the f16 matrices to E4M3, which has four significant bits and no step under 2^-9.
Plan with_fp8_weights(Plan plan) {
    for (Tensor& matrix : plan.matrices) {
        if (matrix.type != TensorType::f16) continue;
        std::vector<float> values = read_floats(matrix);
        for (float& value : values) {
            const float step = std::exp2(std::max(std::logb(value) - 3, -9.0F));
            value = std::round(value / step) * step;
        }
        matrix = converted(tensor_from_floats(matrix.name, matrix.shape, values), TensorType::f16);
        matrix.from_fp8 = true;
    }
    return plan;
}

class MatmulBuilder : CaseBuilder {
public:
    explicit MatmulBuilder(TensorType type) : type_(type), width_(awkward_width(type)) {}

    Plan embedding() { return finish(embed(random.weights(type_, {width_, vocabulary}))); }

    // A projection with a bias, then one that adds to it beside one of another type.
    Plan projection() {
        const ValueId input = exact_inputs(width_);
        const ValueId output = plan.add_value(outputs);
        append(Project{{input}, {{biased(linear(type_)), output}}});
        const ValueId other = plan.add_value(outputs);
        append(Project{{input}, {{linear(TensorType::f32), other}, {linear(type_), output, true}}});
        return finish(side_by_side(output, other));
    }

    Plan fp8_embedding() { return with_fp8_weights(embedding()); }
    Plan fp8_projection() { return with_fp8_weights(projection()); }
    Plan fp8_experts() { return with_fp8_weights(experts_gate_and_up()); }

    Plan normalized_projection() {
        const Input input = with_norm(exact_inputs(width_));
        const ValueId output = plan.add_value(outputs);
        append(Project{input, {{linear(type_), output}}});
        return finish(output);
    }

    // The gate and up matrices are of different types, so they need differently prepared inputs.
    Plan gated_projection() {
        const Input input = with_norm(exact_inputs(width_));
        const ValueId output = plan.add_value(outputs);
        append(GatedProject{input, biased(linear(type_)), biased(linear(TensorType::f32)), output});
        return finish(output);
    }

    Plan adapted_projection() {
        const Input input = with_norm(exact_inputs(width_));
        const ValueId output = plan.add_value(outputs);
        append(GatedProject{input, adapted(linear(type_)), {}, output, {Function::gelu_tanh}});
        return finish(output);
    }

    Plan heads() {
        constexpr int count = 3;
        const int extra = input_block(type_);
        const int size = width_ % extra == 0 ? width_ + extra : width_ + 7;
        // Each head's inputs are exact by themselves. The rest of it only passes through.
        const std::vector<float> exact = read_floats(random.exact_inputs(width_, count * vocabulary, extra));
        std::vector<float> table = read_floats(random.normal({size, count * vocabulary}, 0, 0.1F));
        for (int64_t head = 0; head < count * vocabulary; ++head)
            std::copy_n(&exact[head * width_], width_, &table[head * size]);
        const ValueId input = embed(tensor_from_floats("heads", {count * size, vocabulary}, table));
        const ValueId output = plan.add_value(count * (outputs + size - width_));
        append(ProjectHeads{input, adapted(linear(type_, {width_, outputs, count})), output});
        return finish(output);
    }

    Plan experts_gate_and_up() { return experts(random_experts()); }

    Plan experts_without_gate() {
        Experts operation = random_experts();
        operation.up.reset();
        operation.activation = {Function::relu_squared};
        return experts(operation);
    }

    Plan adapted_experts() {
        Experts operation = random_experts();
        for (Linear* linear : {&operation.gate, &*operation.up}) *linear = adapted(*linear);
        operation.down = adapted(operation.down, TensorType::f32);  // its inputs are not exact
        operation.activation = {.slope = 1.702F, .gate_limit = 2, .up_limit = 3, .up_offset = 1};
        operation.weigh_input = true;
        operation.accumulate = false;
        return experts(operation);
    }

    Plan capped_experts() {
        Experts operation = random_experts();
        operation.activation = {.function = Function::sigmoid, .gate_soft_cap = 1.5F, .up_soft_cap = 2};
        return experts(operation);
    }

    // Each expert's gates all read one input, and `up` changes nothing, so `down` gets exact inputs.
    Plan experts_down() {
        const int width = width_ % 256 + 256;
        std::vector<float> gate(int64_t{width} * width * expert_count);
        std::vector<float> up(gate.size());
        for (int64_t row = 0; row < width * expert_count; ++row) {
            gate[row * width + row / width] = 1;
            up[row * width + row % width] = 2;
        }
        return experts(
            {.gate = {plan.matrices.add(tensor_from_floats("gate", {width, width, expert_count}, gate))},
             .up = Linear{plan.matrices.add(tensor_from_floats("up", {width, width, expert_count}, up))},
             .down = linear(type_, {width, outputs, expert_count})});
    }

    // Each expert has an order of its own. Moving values within a block, and changing signs, keeps them
    // exact.
    Plan reordered_experts() {
        Experts operation = random_experts();
        for (int stride = 3; Linear * linear : {&operation.gate, &*operation.up}) {
            std::vector<float> order;
            for (int index = 0; index < width_ * expert_count; ++index) {
                const int block = index % width_ / 32 * 32;
                order.push_back(
                    static_cast<float>((block + 32) % width_ + (stride * index + index / width_) % 32));
            }
            linear->transform = {
                plan.vectors.add(tensor_from_floats("order", {width_, expert_count}, order))};
            stride += 2;
        }
        return experts(operation);
    }

    Plan rotated_projection() {
        constexpr int width = 192;
        const InputTransform rotation{.signs = vector(width, 0, 1), .hadamard_size = 64};
        const ValueId input = plan.add_value(width);
        append(
            Embed{.table = linear(type_, {width, vocabulary}).matrix, .output = input, .undone = rotation});
        Linear rotated = adapted(linear(type_, {width, outputs}), type_);
        rotated.transform = {.signs = vector(width, 0, 1), .hadamard_size = 32};
        const ValueId output = plan.add_value(outputs);
        append(Project{{input}, {{rotated, output}}});
        return finish(output);
    }

private:
    ValueId exact_inputs(int width) {
        return embed(random.exact_inputs(width, vocabulary, input_block(type_)));
    }

    // Weights of one size, which keep inputs exact.
    Input with_norm(ValueId input) {
        const int width = plan.width(input);
        std::vector<float> weights(width, 1.5F);
        for (size_t index = 0; index < weights.size(); index += 3) weights[index] = -1.5F;
        return {input, Norm{width, 1e-2F, plan.vectors.add(tensor_from_floats("signs", {width}, weights))}};
    }

    Linear linear(TensorType type, std::vector<int64_t> shape) {
        return {plan.matrices.add(random.weights(type, std::move(shape)))};
    }
    Linear linear(TensorType type) { return linear(type, {width_, outputs}); }

    Linear biased(Linear result) {
        result.bias = vector(static_cast<int>(plan.matrices[result.matrix].row_count()), 0, 1);
        return result;
    }

    // With a bias, a scale and two LoRAs.
    Linear adapted(Linear result, TensorType down_type = TensorType::f16) {
        const std::vector<int64_t> shape = plan.matrices[result.matrix].shape;
        const int64_t count = shape.size() > 2 ? shape[2] : 1;
        result.scale = vector(static_cast<int>(count), 0.7F, 0.1F);
        for (const int rank : {3, 16}) {
            result.updates.push_back({AdapterId{rank / 16}, linear(down_type, {shape[0], rank, count}).matrix,
                                      linear(TensorType::f32, {rank, shape[1], count}).matrix, 0.3F});
        }
        return biased(result);
    }

    Experts random_experts() {
        constexpr int hidden = 45;
        return {.gate = linear(type_, {width_, hidden, expert_count}),
                .up = linear(type_, {width_, hidden, expert_count}),
                .down = linear(TensorType::f32, {hidden, outputs, expert_count})};
    }

    Plan experts(Experts operation) {
        operation.choices = plan.add_value(2);
        operation.weights = plan.add_value(2);
        append(Route{normal_inputs(expert_count), true, operation.choices, operation.weights});
        operation.input =
            with_norm(exact_inputs(static_cast<int>(plan.matrices[operation.gate.matrix].row_length())));
        operation.output = normal_inputs(outputs);
        append(operation);
        return finish(operation.output);
    }

    TensorType type_;
    int width_;
};

}  // namespace

void add_matmul_cases(Cases& cases) {
    for (const TypeInfo& info : tensor_types) {
        const TensorType type = info.type;
        const auto add = [&](std::string name, Plan (MatmulBuilder::*build)()) {
            cases.push_back(
                {std::move(name), type, [=] { return (MatmulBuilder(type).*build)(); }, {23, 1, 7}});
        };
        add("embed", &MatmulBuilder::embedding);
        add("project", &MatmulBuilder::projection);
        add("project with norm", &MatmulBuilder::normalized_projection);
        add("gated_project", &MatmulBuilder::gated_projection);
        add("experts, gate and up", &MatmulBuilder::experts_gate_and_up);
        add("experts, down", &MatmulBuilder::experts_down);
        if (type == TensorType::int4_32)
            add("experts, in activation order", &MatmulBuilder::reordered_experts);
        if (type == TensorType::f32) add("project, rotated", &MatmulBuilder::rotated_projection);
        if (type == TensorType::f16) {
            add("embed, from fp8", &MatmulBuilder::fp8_embedding);
            add("project, from fp8", &MatmulBuilder::fp8_projection);
            add("experts, from fp8", &MatmulBuilder::fp8_experts);
        }
        // The rest add nothing that depends on the type, so one of each family stands for all.
        if (type != TensorType::f16 && type != TensorType::q8_0 && type != TensorType::q4_k) continue;
        add("project_heads", &MatmulBuilder::heads);
        add("gated_project, adapted", &MatmulBuilder::adapted_projection);
        add("experts, adapted", &MatmulBuilder::adapted_experts);
        if (type == TensorType::f16) add("experts, soft caps", &MatmulBuilder::capped_experts);
        add("experts without a gate", &MatmulBuilder::experts_without_gate);
    }
}

}  // namespace taruca::cases
