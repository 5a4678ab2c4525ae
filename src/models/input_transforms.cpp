#include "models/input_transforms.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/strings.h"
#include "models/scope.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// What the keys under prism.hadamard say, as Bonsai's files have them.
class StoredRotation {
public:
    explicit StoredRotation(Network& network) : network_(network) {
        const Settings& settings = network.settings;
        if (!settings.contains(key("version"))) return;
        require("version", std::to_string(settings.integer(key("version"))), "1 2");
        require("transform", settings.text(key("transform")), "normalized-sylvester-walsh-hadamard");
        require("axis", settings.text(key("axis")), "input-last-dimension");
        require("sign_mode", settings.text(key("sign_mode")), "identity explicit");
        // Others may use a weight in some way that this does not follow.
        if (!has_word("llama qwen3 qwen3moe qwen35 qwen35moe qwen3next", network.architecture)) {
            fail(ErrorKind::unsupported, "Taruca does not support rotated weights ({}) in {}", key("version"),
                 network.architecture);
        }
        size_ = read_size(settings, key("block_size"), {.min = 4});
        if (!std::has_single_bit(static_cast<unsigned>(size_)))
            fail("the model's setting {} is {}, but must be a power of two", key("block_size"), size_);
        const Settings::Texts& names = settings.texts(key("weight_names"));
        names_.insert(names.begin(), names.end());
        // An embedding's rows are rotated as a matrix's are.
        if (const auto* tables = std::get_if<Settings::Texts>(settings.find(key("inverse_weight_names"))))
            names_.insert(tables->begin(), tables->end());
    }

    std::optional<InputTransform> transform_for(const Tensor& weight) {
        if (!names_.contains(weight.name)) return std::nullopt;
        const int64_t width = weight.row_length();
        if (width % size_ != 0)
            fail("the model's setting {} is {}, but must divide the {} inputs of {}", key("block_size"),
                 size_, width, weight.name);
        InputTransform transform{.hadamard_size = size_};
        if (network_.settings.text(key("sign_mode")) == "explicit") transform.signs = signs_for(width);
        if (contains(weight.name, ".ssm_out.") && network_.settings.flag(key("gdn_v_grouped"), false))
            transform.order = heads_by_key(weight);
        return transform;
    }

private:
    static std::string key(std::string_view name) { return fmt::format("prism.hadamard.{}", name); }

    static void require(std::string_view name, std::string_view value, std::string_view choices) {
        if (has_word(choices, value)) return;
        fail(ErrorKind::unsupported, "the model's setting {} is {}, which Taruca does not support", key(name),
             value);
    }

    // One list holds the signs for each width in turn.
    VectorId signs_for(int64_t width) {
        if (signs_.contains(width)) return signs_.at(width);
        std::span<const int64_t> rest = network_.settings.integers(key("sign_values"));
        for (const int64_t length : network_.settings.integers(key("sign_widths"))) {
            if (length < 0 || length > std::ssize(rest)) break;
            const auto own = std::exchange(rest, rest.subspan(length)).first(length);
            if (length != width) continue;
            if (!std::ranges::all_of(own, [](int64_t sign) { return sign == 1 || sign == -1; })) break;
            const std::vector<float> signs(own.begin(), own.end());
            return signs_[width] =
                       network_.plan.vectors.add(tensor_from_floats(key("sign_values"), {width}, signs));
        }
        fail("the model's setting {} lacks a 1 or -1 for each of {} inputs", key("sign_values"), width);
    }

    // A delta net's value heads take turns among its key heads, but were rotated with each key head's
    // together.
    VectorId heads_by_key(const Tensor& weight) const {
        const Scope model(network_);
        const int heads = model.size("ssm.time_step_rank");
        const int keys = model.size("ssm.group_count");
        const int64_t size = weight.row_length() / heads;
        if (heads % keys != 0 || weight.value_count() != size * heads * weight.shape.at(1))
            fail("the tensor {} does not divide among {} value heads and {} key heads", weight.name, heads,
                 keys);
        std::vector<float> order;
        for (int key_head = 0; key_head < keys; ++key_head) {
            for (int head = key_head; head < heads; head += keys) {
                for (int64_t place = 0; place < size; ++place)
                    order.push_back(static_cast<float>(head * size + place));
            }
        }
        return network_.plan.vectors.add(
            tensor_from_floats(input_order_name(weight.name), {weight.row_length()}, order));
    }

    Network& network_;
    int size_ = 0;
    Names names_;
    std::map<int64_t, VectorId> signs_;  // by width
};

// Left unused, the order is refused with a weight's other companions.
std::optional<InputTransform> activation_order(Network& network, const Tensor& weight) {
    const auto order = network.weights.tensors.find(input_order_name(weight.name));
    if (order == network.weights.tensors.end() || has_gguf_id(weight.type)) return std::nullopt;
    network.used_tensors.insert(order->first);
    return InputTransform{network.plan.vectors.add(checked_input_order(order->second, weight))};
}

}  // namespace

Tensor checked_input_order(const Tensor& order, const Tensor& weight) {
    const int64_t inputs = weight.row_length();
    check_shape(order, std::vector{inputs, weight.row_count() / weight.shape.at(1)});
    return map_values(order, [inputs, name = order.name](float input) {
        if (input >= 0 && input < static_cast<float>(inputs)) return input;
        fail("the tensor {} names an input {}, of {}", name, input, inputs);
    });
}

void add_input_transforms(Network& network) {
    Plan& plan = network.plan;
    StoredRotation rotation(network);
    std::map<MatrixId, InputTransform> transforms;
    for (const auto& [name, id] : network.matrix_ids) {
        std::optional<InputTransform> transform = rotation.transform_for(plan.matrices[id]);
        if (!transform) transform = activation_order(network, plan.matrices[id]);
        if (transform) transforms[id] = *transform;
    }
    for (Operation& operation : plan.operations) {
        std::vector<MatrixId> others = matrices_of(operation);
        for_each_field(operation, [&](Linear& linear, bool) {
            if (transforms.contains(linear.matrix)) linear.transform = transforms.at(linear.matrix);
            std::erase(others, linear.matrix);
        });
        for (const MatrixId id : others) {
            if (!transforms.contains(id)) continue;
            auto* const embed = std::get_if<Embed>(&operation);
            if (embed == nullptr || transforms.at(id).order)
                fail(ErrorKind::unsupported, "Taruca cannot use {} reordered or rotated",
                     plan.matrices[id].name);
            embed->undone = transforms.at(id);
        }
    }
}

}  // namespace taruca
