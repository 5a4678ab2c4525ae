#pragma once

#include <string_view>
#include <vector>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/rope.h"

// All that a file in architectures/ needs. docs/adding-a-model.md walks through one.
namespace taruca {

struct Architecture {
    std::string_view name;                      // GGUF's general.architecture
    std::vector<std::string_view> model_types;  // config.json's model_type
    ValueId (*build)(const Scope& model);       // returns the logits
    void (*map)(const Mapping& model);          // from a Hugging Face folder
};

}  // namespace taruca
