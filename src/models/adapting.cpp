#include "models/adapting.h"

#include <limits>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "models/scope.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// Puts the adapter's name before any Error, since the shared checks speak only of "the model".
template <class Action>
void for_each_adapter(Network& network, const Action& action) {
    for (int index = 0; AttachedAdapter & adapter : network.adapters) {
        try {
            action(adapter, AdapterId{index++});
        } catch (const Error& error) {
            fail_to_adapt(adapter, error);
        }
    }
}

void check_lora(const Settings& settings, std::string_view architecture) {
    if (const std::string_view made_for = settings.text("general.architecture"); made_for != architecture) {
        fail("it is for the architecture '{}', but the model is '{}'", made_for, architecture);
    }
    if (const std::string_view type = settings.text("adapter.type", "lora"); type != "lora") {
        fail("its adapter.type is '{}', but Taruca supports only 'lora'", type);
    }
    if (settings.contains("adapter.alora.invocation_tokens")) {
        fail(ErrorKind::unsupported,
             "it is an aLoRA (adapter.alora.invocation_tokens), which Taruca does not support");
    }
}

bool holds_factors(const AttachedAdapter& adapter, const std::string& weight) {
    return adapter.checkpoint.holds(weight + ".lora_a") || adapter.checkpoint.holds(weight + ".lora_b");
}

const Tensor& factor(const AttachedAdapter& adapter, const std::string& name) {
    if (!adapter.checkpoint.holds(name)) fail("it lacks the tensor {}", name);
    return find_tensor(adapter.checkpoint, name);
}

MatrixId enter_factor(Plan& plan, AttachedAdapter& adapter, const std::string& name,
                      std::vector<int64_t> shape) {
    Tensor tensor = factor(adapter, name);
    check_shape(tensor, shape);
    if (shape.size() == 3 && shape.back() == 1) shape.pop_back();
    tensor.shape = std::move(shape);
    adapter.used_tensors.insert(name);
    const auto [entry, is_new] = adapter.matrix_ids.try_emplace(name);
    if (is_new) entry->second = plan.matrices.add(std::move(tensor));
    return entry->second;
}

float lora_scale(const Adapter& adapter, int64_t rank) {
    const double alpha =
        read_number(adapter.checkpoint.settings, "adapter.lora.alpha", {.min = -max_size, .fallback = 0});
    return alpha == 0 ? 1 : static_cast<float>(alpha / static_cast<double>(rank));
}

// A layer's last operation adds to the residual stream.
ValueId stream_written_by(const Operation& operation) {
    return outputs_of(operation).back();
}

}  // namespace

void attach_adapters(Network& network) {
    for (const Adapter& adapter : network.options.adapters) network.adapters.push_back({adapter});
    for_each_adapter(network, [&](AttachedAdapter& adapter, AdapterId) {
        const Settings& settings = adapter.checkpoint.settings;
        if (settings.text("general.architecture") != "controlvector") {
            return check_lora(settings, network.architecture);
        }
        // Only a hint: some writers put transformers' name for the architecture here.
        const std::string_view hint = settings.text("controlvector.model_hint", network.architecture);
        if (hint == network.architecture) return;
        log_warning("the control vector {} was made for '{}', and the model is '{}'", adapter.name, hint,
                    network.architecture);
    });
}

std::vector<Lora> low_rank_updates(Network& network, const std::string& weight,
                                   std::span<const int64_t> shape) {
    std::vector<Lora> updates;
    for_each_adapter(network, [&](AttachedAdapter& adapter, AdapterId id) {
        if (!holds_factors(adapter, weight)) return;
        const int64_t rank = factor(adapter, weight + ".lora_b").row_length();
        const MatrixId down =
            enter_factor(network.plan, adapter, weight + ".lora_a", {shape[0], rank, shape[2]});
        const MatrixId up =
            enter_factor(network.plan, adapter, weight + ".lora_b", {rank, shape[1], shape[2]});
        updates.push_back({id, down, up, lora_scale(adapter, rank)});
    });
    return updates;
}

void adapt_embedding(Network& network, const Embed& embed) {
    Plan& plan = network.plan;
    const Tensor table = plan.matrices[*embed.table];
    for_each_adapter(network, [&](AttachedAdapter& adapter, AdapterId id) {
        if (!holds_factors(adapter, table.name)) return;
        const int64_t rank = factor(adapter, table.name + ".lora_b").row_length();
        const int64_t width = table.row_length();
        Embed look_up{.table = enter_factor(plan, adapter, table.name + ".lora_a", {rank, table.row_count()}),
                      .output = plan.add_value(rank),
                      .scale = embed.scale,
                      .by_position = embed.by_position};
        // Past the end of any ready-made embedding, so that such a row gets zeros.
        if (embed.given_offset) look_up.given_offset = std::numeric_limits<int>::max() / 2;
        const Linear up{enter_factor(plan, adapter, table.name + ".lora_b", {rank, width})};
        const ValueId update = plan.add_value(width);
        plan.operations.emplace_back(look_up);
        plan.operations.emplace_back(Project{{look_up.output}, {{up, update}}});
        plan.operations.emplace_back(Combine{.input = {update},
                                             .output = embed.output,
                                             .scale = lora_scale(adapter, rank),
                                             .adapter = id,
                                             .accumulate = true});
    });
}

void insert_control_vectors(Network& network) {
    Plan& plan = network.plan;
    for (const auto& [layer, end] : network.layer_ends | std::views::reverse) {
        const std::string name = fmt::format("direction.{}", layer);
        const int last = end - 1;
        int place = end;
        for_each_adapter(network, [&](AttachedAdapter& adapter, AdapterId id) {
            if (!adapter.checkpoint.holds(name)) return;
            const ValueId stream = stream_written_by(plan.operations[last]);
            const Tensor& direction = factor(adapter, name);
            // Each of several residual streams takes it.
            const int streams = Scope(network).size("hyper_connection.count", {.fallback = 1});
            check_shape(direction, std::vector<int64_t>{plan.width(stream) / streams});
            const Tensor repeated =
                gather_columns(direction, std::vector<int64_t>(streams), direction.row_length());
            adapter.used_tensors.insert(name);
            plan.operations.insert(plan.operations.begin() + place++,
                                   Steer{id, plan.vectors.add(repeated), stream});
        });
    }
}

void reject_unused_adapter_tensors(const Network& network) {
    for (const AttachedAdapter& adapter : network.adapters) {
        const auto check = [&](const std::string& name) {
            if (adapter.used_tensors.contains(name)) return;
            fail_to_adapt(adapter, Error("nothing in the model takes its tensor " + name));
        };
        for (const auto& [name, tensor] : adapter.checkpoint.tensors) check(name);
        for (const auto& [name, type] : adapter.checkpoint.unreadable_tensors) check(name);
    }
}

}  // namespace taruca
