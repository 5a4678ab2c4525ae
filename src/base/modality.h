#pragma once

namespace taruca {

// What a model may read besides text.
enum class Modality { image, audio, video };

constexpr const char* name_of(Modality modality) {
    return modality == Modality::image ? "image" : modality == Modality::audio ? "audio" : "video";
}

}  // namespace taruca
