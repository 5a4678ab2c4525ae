#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "formats/hf/json_field.h"
#include "models/blocks/tower.h"
#include "models/media_encoder.h"

// All that a file in projectors/ needs. A projector is what llama.cpp keeps in an mmproj file: a tower that
// encodes images or audio, and the layers that bring its rows to a language model's width.
namespace taruca {

// In the scope and the mapping, keys leave out "clip.vision." or "clip.audio.", and the tower's tensors leave
// out "v." or "a.". Names that start with "mm.", or with the other tower's letter, are taken as they are.
struct Projector {
    std::string_view name;  // GGUF's clip.projector_type
    Modality modality;
    std::vector<std::string_view> model_types;  // config.json's outermost model_type

    // Appends each pass, and ends it with Plan::finish().
    std::unique_ptr<MediaEncoder> (*build)(const Scope& tower, const ImageRows& bounds);

    // `processor` is the folder's settings for its images or its audio, and may be empty. The keys
    // clip.projector_type, clip.has_*_encoder and projection_dim are set already.
    void (*map)(const Mapping& tower, const JsonField& processor);

    std::vector<std::string_view> architectures;  // of the language models that it serves; if empty, any

    bool (*suits)(const JsonField& config) = nullptr;  // for model types that may have another tower, or none
};

}  // namespace taruca
