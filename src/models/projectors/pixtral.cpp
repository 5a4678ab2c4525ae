// Pixtral: a picture keeps its shape, through a tower like Llama, and a token ends each line of rows. Mistral
// 3 adds a layer that merges patches. LightOnOCR is Mistral 3 without the tokens.

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "models/blocks/vision_mapping.h"
#include "tensor/tensor_transforms.h"

namespace taruca::projectors::pixtral {
namespace {

constexpr const char* epsilon_key = "taruca.merger_epsilon";

template <bool has_breaks>
std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& bounds) {
    const bool merges = tower.has_tensor("mm.patch_merger");
    const int merge = merges ? merge_side(tower, 2) : 1;
    const int step = patch_side(tower) * merge;
    int longest = tower.size("preproc_image_size", {.max = 256 * step, .fallback = fixed_side(tower)});
    if (bounds.max) longest = std::min(longest, static_cast<int>(std::sqrt(*bounds.max)) * step);
    const auto cut = [=](ImageSize size) {
        const double ratio = std::max(1.0 * std::max(size.width, size.height) / longest, 1.0);
        const auto length = [&](int pixels) {
            return static_cast<int>(round_up(std::max(static_cast<int>(pixels / ratio), 1), step));
        };
        return Cuts{View{{{length(size.width), length(size.height)}}}};
    };
    const auto project = [&](ValueId rows) {
        return two_layers(tower, {merges ? dense(tower, {rows}, "mm.patch_merger") : rows}, "mm.1", "mm.2");
    };
    const int grid = static_cast<int>(divide_rounding_up(longest, step)) * merge;
    return build_vision_encoder(
        tower,
        {.table = Stretch2d::no_table,
         .first_norm = "pre_ln",
         .activation = "gelu",
         .rope = AxialRope{.pairing = Rope::Pairing::adjacent, .staggered = true},
         .rms = true,
         .last_norm = merges ? "mm.input_norm" : "",
         .last_epsilon =
             tower.number(epsilon_key, {.min = 0, .max = 1, .fallback = has_breaks ? 1e-5 : 1e-6}),
         .merge = merge,
         .merging = Merging::interleaved,
         .project = project},
        {.markers =
             has_breaks ? ImageMarkers{.between_lines = "[IMG_BREAK]", .end = "[IMG_END]"} : ImageMarkers(),
         .manner = {.filler = has_breaks ? "[IMG]" : "<|image_pad|>"},
         .max_patches = grid * grid,
         .cut = cut});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("projector_hidden_act", {"gelu"});
    tower.allow_only("vision_feature_layer", {-1});
    tower.allow_only("vision_feature_select_strategy", {"full"});
    map_vision_config(tower, {1024, 24, 16, 16, 1024, "gelu", 1e-5, ""});
    map_image_processor(tower, processor, Colours::clip);
    if (processor["size"]) tower.set("preproc_image_size", processor["size"]["longest_edge"].integer());

    const std::string root = find_prefix(tower, {"vision_encoder.", "vision_tower."}, "ln_pre.weight");
    tower.rename(root + "patch_conv", "patch_embd");
    tower.rename(root + "ln_pre", "pre_ln");
    map_vision_layers(tower, root + "transformer.layers.",
                      {{"attention_norm", "ln1"},
                       {"attention.v_proj", "attn_v"},
                       {"attention.o_proj", "attn_out"},
                       {"ffn_norm", "ln2"},
                       {"feed_forward.gate_proj", "ffn_gate"},
                       {"feed_forward.up_proj", "ffn_up"},
                       {"feed_forward.down_proj", "ffn_down"}});
    const int head_size = tower.size_set("embedding_length") / tower.size_set("attention.head_count");
    const auto paired = [=](const Tensor& tensor) { return interleave_halves(tensor, head_size); };
    for (const Mapping& layer : tower.layers()) {
        layer.rename("attention.q_proj", "attn_q", paired);
        layer.rename("attention.k_proj", "attn_k", paired);
    }
    const std::string head =
        find_prefix(tower, {"vision_projection.", "multi_modal_projector."}, "linear_1.weight");
    tower.rename(head + "linear_1", "mm.1");
    tower.rename(head + "linear_2", "mm.2");
    if (tower.has(head + "norm.weight")) {
        tower.copy_size("spatial_merge_size", {"spatial_merge_size"}, {.fallback = 2});
        tower.set(epsilon_key, tower.number("rms_norm_eps", {.min = 0, .max = 1, .fallback = 1e-6}));
        tower.rename(head + "norm", "mm.input_norm");
        tower.rename(head + "patch_merger.merging_layer", "mm.patch_merger");
    }
    // llama.cpp wants this token's embedding in the file.
    if (const std::optional<int> token = tower.token("[IMG_BREAK]");
        token && tower.has("embed_tokens.weight")) {
        const Tensor table = tower.take("embed_tokens.weight");
        tower.put("token_embd.img_break", reshaped(slice_rows(table, *token, 1), {table.row_length()}));
    }
}

// LightOnOCR's folders may call themselves Mistral 3, but their text is Qwen 3's.
bool is_lighton(const JsonField& config) {
    const JsonField text = config["text_config"]["model_type"];
    return config["model_type"].text() == "lighton_ocr" || (text.is_text() && text.text() == "qwen3");
}

bool is_pixtral(const JsonField& config) {
    const JsonField tower = config["vision_config"]["model_type"];
    const bool has_tower =
        tower.is_text() ? tower.text() == "pixtral" : config["model_type"].text() == "mistral3";
    return has_tower && !is_lighton(config);
}

}  // namespace

std::vector<Projector> describe() {
    return {{"pixtral", Modality::image, {"llava", "mistral3"}, build<true>, map, {}, is_pixtral},
            {"lightonocr",
             Modality::image,
             {"lighton_ocr", "mistral3"},
             build<false>,
             map,
             {"qwen3"},
             is_lighton}};
}

}  // namespace taruca::projectors::pixtral
