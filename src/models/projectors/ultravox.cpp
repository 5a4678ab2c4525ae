// Ultravox 0.5 and later: stacked rows, and a gated layer between two RMS norms. Its language model is
// published apart.

#include "models/blocks/audio_projector.h"

namespace taruca::projectors::ultravox {
namespace {

ValueId gated_projection(const Scope& tower, ValueId rows) {
    tower.assume({{"attention.layer_norm_rms_epsilon", 1e-6}});
    const int width = tower.plan().width(rows);
    const int64_t hidden = tower.tensor("mm.a.mlp.2").row_length();
    tower.split("mm.a.mlp.1", {{"mm.a.up", hidden}, {"mm.a.gate", hidden}});
    const GatedProject gated{.input = rms_norm(tower, "mm.a.norm_pre", {rows}),
                             .gate = tower.linear("mm.a.gate", width, hidden),
                             .up = tower.linear("mm.a.up", width, hidden),
                             .output = tower.plan().add_value(hidden)};
    tower.append(gated);
    return dense(tower, rms_norm(tower, "mm.a.norm_mid", {gated.output}), "mm.a.mlp.2");
}

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    const int stack = stack_factor(tower);
    return build_audio_projector(tower, {.markers = {},
                                         .silence = Silence::absent,
                                         .stack = stack,
                                         .project = std::bind_front(gated_projection, tower)});
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.assume({{"projector_ln_mid", false}});
    tower.allow_only("projector_ln_mid", {true});
    tower.allow_only("projector_act", {"swiglu"});
    tower.forbid("audio_latency_block_size");
    map_whisper_tower(tower, processor);
    tower.copy_size("projector.stack_factor", {"stack_factor"}, {.fallback = 8});
    tower.rename("multi_modal_projector.ln_pre", "mm.a.norm_pre");
    tower.rename("multi_modal_projector.linear_1", "mm.a.mlp.1");
    tower.rename("multi_modal_projector.ln_mid", "mm.a.norm_mid");
    tower.rename("multi_modal_projector.linear_2", "mm.a.mlp.2");
    tower.set("projection_dim", tower.take("multi_modal_projector.linear_2.weight").row_count());
}

}  // namespace

std::vector<Projector> describe() {
    return {{"ultravox", Modality::audio, {"ultravox"}, build, map}};
}

}  // namespace taruca::projectors::ultravox
