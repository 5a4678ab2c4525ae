// Qwen2-Audio: pairs of rows are averaged, and one linear layer follows.

#include "models/blocks/audio_projector.h"

namespace taruca::projectors::qwen2a {
namespace {

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const auto linear = [&](ValueId rows) { return dense(tower, {rows}, "mm.a.fc"); };
    return build_audio_projector(
        tower,
        {.markers = {.before = "Audio {n}: <|audio_bos|>", .after = "<|audio_eos|>\n", .filler = "<|AUDIO|>"},
         .silence = Silence::masked,
         .average_pairs = true,
         .project = linear});
}

void map(const Mapping& tower, const JsonField& processor) {
    map_whisper_tower(tower, processor);
    tower.rename("multi_modal_projector.linear", "mm.a.fc");
    tower.set("projection_dim", tower.take("multi_modal_projector.linear.weight").row_count());
}

}  // namespace

std::vector<Projector> describe() {
    return {{"qwen2a", Modality::audio, {"qwen2_audio"}, build, map}};
}

}  // namespace taruca::projectors::qwen2a
