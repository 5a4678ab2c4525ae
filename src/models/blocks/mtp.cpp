#include "models/blocks/mtp.h"

#include <fmt/format.h>

#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// A file may count blocks that it does not hold.
std::vector<Scope> mtp_blocks(const Scope& model) {
    std::vector<Scope> blocks;
    for (auto index = std::ssize(model.layers()); index < model.size("block_count"); ++index) {
        if (!model.layer(index).has_tensor("nextn.eh_proj")) break;
        blocks.push_back(model.layer(index));
    }
    return blocks;
}

// A copy that nothing else reads, so the logits have the same bits with and without it.
Hidden hand_on(const Scope& model, const Input& state, bool all_rows) {
    const ValueId hidden = model.plan().add_value(model.plan().width(state.value));
    model.append(Combine{state, hidden});
    return {hidden, all_rows};
}

// eh_proj of the token's embedding and the earlier state, each normalised, side by side.
Residual join_inputs(const Scope& model, const Scope& block, int vocabulary) {
    Plan& plan = model.plan();
    const int state_width = plan.width(plan.passes.front().hidden->value);
    const int width = model.size("embedding_length");
    const MatrixId table = block.has_tensor("nextn.embed_tokens")
                               ? block.matrix("nextn.embed_tokens", {width, vocabulary})
                               : model.matrix("token_embd", {width, vocabulary});
    const Residual token{plan.add_value(width)};
    const Residual state{plan.add_value(state_width)};
    const ValueId both = plan.add_value(2 * width);
    block.append(Embed{.table = table, .output = token.value});
    block.append(Embed{.output = state.value, .given_offset = 0});
    block.append(Combine{rms_norm(block, "nextn.enorm", token), both, {{0, 0, width}}});
    const Branch join = project_to_stream(block, "nextn.eh_proj", both);
    if (state_width == width) {
        block.append(Combine{rms_norm(block, "nextn.hnorm", state), both, {{0, width, width}}});
        return {evaluate(block, join)};
    }
    Norm norm =
        block.norm("nextn.hnorm", block.tensor("nextn.hnorm").row_length() == width ? width : state_width);
    norm.size = width;
    block.append(Combine{{state.value, norm}, state.value});
    for (int first = 0; first < state_width; first += width) {
        block.append(Combine{{state.value}, both, {{first, width, width}}});
        block.append(Combine{{evaluate(block, join)}, state.value, {{0, first, width}}});
    }
    return state;
}

void add_pass(const Scope& model, const Scope& block, const LayerBuilder& build_layer,
              const StreamReader& read, HandedState state, bool is_last) {
    Plan& plan = model.plan();
    const int vocabulary = plan.width(plan.result());
    const Residual x = join_inputs(model, block, vocabulary);
    build_layer(block, x);
    const Input normed = read(block, true, x);
    // The next block needs this one's state at every position, to fill its cache.
    const Hidden hidden =
        hand_on(model, state == HandedState::after_norm ? normed : Input{x.value}, !is_last);
    const ValueId result =
        block.has_tensor("nextn.shared_head_head")
            ? project(block, normed,
                      block.linear("nextn.shared_head_head", plan.width(normed.value), vocabulary))
            : logits(model, normed);
    plan.finish(result, hidden);
}

ValueId logits_and_passes(const Scope& model, const Residual& stream, const LayerBuilder& build_layer,
                          const StreamReader& read, HandedState state) {
    const Input normed = read(model, false, stream);
    const std::vector<Scope> blocks = mtp_blocks(model);
    if (model.options().mtp && !blocks.empty()) {
        model.continue_with(
            hand_on(model, state == HandedState::after_norm ? normed : Input{stream.value}, true), [=] {
                for (const Scope& block : blocks)
                    add_pass(model, block, build_layer, read, state, &block == &blocks.back());
            });
    }
    return logits(model, normed);
}

// A block under "mtp.". It shares the model's embedding and output matrix, and with any other blocks the
// join and its norms.
void map_separate_block(const Mapping& model, int index, int number, const Mapping::Transform& norm) {
    const auto to = [&](const char* name) { return fmt::format("blk.{}.nextn.{}", index, name); };
    model.rename("mtp.fc", to("eh_proj"));
    model.rename("mtp.pre_fc_norm_embedding", to("enorm"), norm);
    model.rename("mtp.pre_fc_norm_hidden", to("hnorm"), norm);
    model.rename("mtp.norm", to("shared_head_norm"), norm);
    model.locate_layer(index, fmt::format("mtp.layers.{}.", number));
}

// A block that is numbered as a further layer.
void map_numbered_block(const Mapping& block, const Mapping::Transform& norm) {
    block.rename("eh_proj", "nextn.eh_proj");
    block.rename("enorm", "nextn.enorm", norm);
    block.rename("hnorm", "nextn.hnorm", norm);
    const auto rename_any = [&](const std::string& from, const char* to,
                                const Mapping::Transform& transform) {
        for (const std::string& name : {from, "transformer." + from}) {
            if (block.has(name + ".weight")) block.rename(name, to, transform);
        }
    };
    rename_any("embed_tokens", "nextn.embed_tokens", {});
    rename_any("shared_head.norm", "nextn.shared_head_norm", norm);
    rename_any("shared_head.head", "nextn.shared_head_head", {});
    rename_any("shared_head.output", "nextn.shared_head_head", {});
}

}  // namespace

ValueId logits_with_mtp(const Scope& model, const Residual& stream, const LayerBuilder& build_layer,
                        HandedState state) {
    const auto read = [model](const Scope& owner, bool is_block, const Residual& x) {
        for (const char* name : {"nextn.shared_head_norm", "layer_output_norm"}) {
            if (is_block && owner.has_tensor(name)) return rms_norm(owner, name, x);
        }
        return rms_norm(model, "output_norm", x);
    };
    return logits_and_passes(model, stream, build_layer, read, state);
}

ValueId logits_of_streams(const Scope& model, const Residual& streams, const LayerBuilder& build_layer,
                          const StreamReader& read) {
    return logits_and_passes(model, streams, build_layer, read, HandedState::before_norm);
}

void map_split_join(const Mapping& model, int index, const std::string& token, const std::string& state) {
    const int64_t width = model.size_set("embedding_length");
    const std::array halves{model.take(token + ".weight"), model.take(state + ".weight")};
    for (const Tensor& half : halves) check_shape(half, std::array{width, width});
    std::vector<int64_t> order(2 * width);
    for (int64_t row = 0; row < 2 * width; ++row) order[row] = row % 2 * width + row / 2;
    const Tensor in_turn = gather_rows(reshaped(stack({halves[0], halves[1]}), {width, 2 * width}), order);
    model.layer(index).put("nextn.eh_proj.weight", reshaped(in_turn, {2 * width, width}));
}

void map_mtp_head(const Mapping& model, const DecoderMapping& options, int separate_blocks) {
    const int first = model.size_set("block_count");
    int end = first;
    if (model.has("mtp.fc.weight")) {
        do {
            map_separate_block(model, end, end - first, options.norm_transform);
            ++end;
        } while (end - first < separate_blocks &&
                 model.has(fmt::format("mtp.layers.{}.post_attention_layernorm.weight", end - first)));
    } else {
        // The tensors decide: fine-tuned models often drop the head, and keep the config's count.
        while (model.layer(end).has("eh_proj.weight"))
            map_numbered_block(model.layer(end++), options.norm_transform);
    }
    if (end == first) return;
    model.set("block_count", end);
    model.set("nextn_predict_layers", end - first);
    for (int index = first; index < end; ++index) map_norms(model.layer(index), options);
}

}  // namespace taruca
