// Audio Flamingo 3 and Music Flamingo: pairs of rows are averaged. The later Music Flamingo also rotates the
// start of each row by its time.

#include <cmath>
#include <numbers>

#include "media/spectrogram.h"
#include "models/blocks/audio_projector.h"

namespace taruca::projectors::musicflamingo {
namespace {

constexpr std::string_view pairs_key = "taruca.audio.time_rope.pairs";
constexpr std::string_view base_key = "taruca.audio.time_rope.base";

// One run of `pairs` turns with the window's number, and the next with the row's. The angles reach thousands
// of radians, so they are rounded at the same steps as in transformers.
struct TimeRotation {
    int width;
    int pairs;
    float base;

    void operator()(std::span<float> rows, int window) const {
        constexpr auto full_turn = static_cast<float>(2 * std::numbers::pi);
        constexpr float row_seconds = 0.04F;
        const int rows_before = window * window_rows / 2;
        for (int row = 0; row < std::ssize(rows) / width; ++row) {
            const float seconds =
                static_cast<float>(rows_before) * row_seconds + static_cast<float>(row) * row_seconds;
            const std::array places{static_cast<float>(window) / base,
                                    static_cast<float>(row) / base * full_turn};
            for (int pair = 0; pair < 2 * pairs; ++pair) {
                const float frequency =
                    1 / std::pow(base, static_cast<float>(pair % pairs) / static_cast<float>(pairs));
                const float angle = places[pair / pairs] * frequency * (-seconds * full_turn);
                float* values = &rows[static_cast<size_t>(row) * width + 2 * pair];
                const auto [first, second] = std::pair(values[0], values[1]);
                values[0] = first * std::cos(angle) - second * std::sin(angle);
                values[1] = second * std::cos(angle) + first * std::sin(angle);
            }
        }
    }
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    AudioProjector options{.markers = {.filler = "<sound>"},
                           .silence = Silence::masked,
                           .average_pairs = true,
                           .project = std::bind_front(gelu_projection, tower)};
    if (tower.has_setting(pairs_key)) {
        const int width = tower.size("embedding_length");
        options.after_norm = TimeRotation{width, tower.size(pairs_key, {.max = width / 4}),
                                          static_cast<float>(tower.number(base_key, {.min = 2}))};
        options.markers.before = "<|sound_bos|>";
        options.markers.after = "<|sound_eos|>";
    }
    return build_audio_projector(tower, options);
}

void map(const Mapping& tower, const JsonField& processor) {
    map_whisper_tower(tower, processor);
    map_gelu_projection(tower);
    if (!tower.holds("outer.model_type", {"musicflamingo"})) return;
    tower.allow_only("audio_frame_step", {0.01});
    tower.allow_only("outer.rope_parameters.rope_type", {"default"});
    const double share =
        tower.number("outer.rope_parameters.partial_rotary_factor", {.min = 0, .max = 0.5, .fallback = 0.2});
    tower.set(pairs_key, static_cast<int>(tower.size_set("embedding_length") * share) / 2);
    tower.set(base_key, tower.number("outer.rope_parameters.rope_theta", {.min = 2, .fallback = 1200}));
}

}  // namespace

std::vector<Projector> describe() {
    return {{"musicflamingo", Modality::audio, {"audioflamingo3", "musicflamingo"}, build, map}};
}

}  // namespace taruca::projectors::musicflamingo
