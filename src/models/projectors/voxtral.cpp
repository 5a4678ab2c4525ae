// Voxtral: rows are stacked in fours. llama.cpp averages pairs first, but transformers does not.

#include "models/blocks/audio_projector.h"

namespace taruca::projectors::voxtral {
namespace {

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const int stack = stack_factor(tower);
    return build_audio_projector(tower, {.markers = {.before = "[BEGIN_AUDIO]", .filler = "[AUDIO]"},
                                         .silence = Silence::kept,
                                         .stack = stack,
                                         .project = std::bind_front(gelu_projection, tower)});
}

void map(const Mapping& tower, const JsonField& processor) {
    map_whisper_tower(tower, processor);
    map_gelu_projection(tower);
    tower.set("projector.stack_factor",
              tower.size_set("feed_forward_length") / tower.size_set("embedding_length"));
}

}  // namespace

std::vector<Projector> describe() {
    return {{"voxtral", Modality::audio, {"voxtral"}, build, map}};
}

}  // namespace taruca::projectors::voxtral
