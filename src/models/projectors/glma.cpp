// GLM-ASR: RoPE turns half of each head, and rows are stacked in fours. llama.cpp's files also hold a table
// of positions and two marker rows, which transformers has no use for.

#include <numeric>

#include "models/blocks/audio_projector.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::glma {
namespace {

int head_size(const Scope& tower) {
    return tower.size("embedding_length") / tower.size("attention.head_count");
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    // Not within the braces: should these throw there, g++ 12 would destroy the markers twice.
    const int stack = stack_factor(tower);
    const RopeId rope = rotary_embedding(tower, Rope::Pairing::adjacent,
                                         {.head_size = head_size(tower), .rotated = head_size(tower) / 2});
    return build_audio_projector(tower, {.markers = {.before = "<|begin_of_audio|>",
                                                     .after = "<|end_of_audio|><|user|>\n",
                                                     .filler = "<|pad|>"},
                                         .silence = Silence::dropped,
                                         .stack = stack,
                                         .last_norm = "mm.a.norm_pre",
                                         .rope = rope,
                                         .project = std::bind_front(gelu_projection, tower)});
}

// GGUF keeps the first release's order, in which the values that turn together are neighbours.
Tensor with_adjacent_pairs(const Tensor& tensor, int head_size) {
    std::vector<int64_t> order(tensor.shape[row_axis(tensor)]);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t first = 0; head_size > 0 && first + head_size <= std::ssize(order); first += head_size) {
        for (int row = 0; row < head_size / 2; ++row)
            order[first + row] = first + row % 2 * (head_size / 4) + row / 2;
    }
    return gather_rows(tensor, order);
}

void map(const Mapping& tower, const JsonField& processor) {
    map_audio_frame(tower, processor);
    map_gelu_projection(tower);
    const int width = tower.size_set("embedding_length");
    const int heads = tower.size_set("attention.head_count");
    tower.allow_only("audio_config.num_key_value_heads", {heads});
    tower.allow_only("audio_config.rope_parameters.rope_type", {"default"});
    tower.allow_only("audio_config.rope_parameters.partial_rotary_factor", {0.5});
    tower.allow_only("audio_config.partial_rotary_factor", {0.5});
    tower.set("rope.freq_base",
              tower.number("audio_config.rope_parameters.rope_theta", {.min = 2, .fallback = 10000}));
    tower.set("projector.stack_factor", tower.size_set("feed_forward_length") / width);
    tower.rename("audio_tower.norm", "mm.a.norm_pre");
    const auto reorder = [&](const Tensor& tensor) { return with_adjacent_pairs(tensor, width / heads); };
    for (const Mapping& layer : tower.layers()) {
        layer.rename("input_layernorm", "ln1");
        layer.rename("self_attn.q_proj", "attn_q", reorder);
        layer.rename("self_attn.k_proj", "attn_k", reorder);
        layer.rename("self_attn.v_proj", "attn_v");
        layer.rename("self_attn.o_proj", "attn_out");
        layer.rename("post_attention_layernorm", "ln2");
        layer.rename("mlp.fc1", "ffn_up");
        layer.rename("mlp.fc2", "ffn_down");
    }
}

}  // namespace

std::vector<Projector> describe() {
    return {{"glma", Modality::audio, {"glmasr"}, build, map}};
}

}  // namespace taruca::projectors::glma
