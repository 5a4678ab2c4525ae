#pragma once

#include <functional>

#include "media/audio.h"
#include "models/blocks/audio_encoder.h"
#include "models/projector.h"

// What the projectors of audio share. A recording goes through in windows of 30 s, and each through three
// passes: the layers, their last norm, and the projection. The host pools and stacks rows between them.
namespace taruca {

// What becomes of the silence that fills the last window.
enum class Silence {
    masked,   // the encoder never sees it
    dropped,  // it does, but those rows go no further
    kept,     // every window gives all its rows, and the recording's loudness is judged as a whole
    absent,   // there is none: a last stack is filled with zeros, and loudness is judged as a whole too
};

struct AudioProjector {
    MediaLayout markers;
    Silence silence;
    bool average_pairs = false;  // before the last norm
    int stack = 1;               // so many rows, side by side, make one for the projection
    std::string_view last_norm = "post_ln";
    std::optional<RopeId> rope;  // in place of learned positions
    std::function<void(std::span<float> rows, int window)> after_norm;
    std::function<ValueId(ValueId stacked)> project;
};

std::unique_ptr<MediaEncoder> build_audio_projector(const Scope& tower, const AudioProjector& options);

int stack_factor(const Scope& tower);

// mm.a.mlp.1, GELU and mm.a.mlp.2.
ValueId gelu_projection(const Scope& tower, ValueId rows);
void map_gelu_projection(const Mapping& tower);

// The sizes in audio_config, the convolutions, and where the layers are.
void map_audio_frame(const Mapping& tower, const JsonField& processor, bool has_windows = true);

// That, and all the rest of an encoder that keeps Whisper's names.
void map_whisper_tower(const Mapping& tower, const JsonField& processor);

}  // namespace taruca
