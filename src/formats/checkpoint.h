#pragma once

#include <map>
#include <string>

#include "formats/settings.h"
#include "formats/tensor.h"

namespace taruca {

// A model's settings, tokenizer and tensors under their GGUF names, whatever is on disk.
struct Checkpoint {
    Settings settings;
    std::map<std::string, Tensor, std::less<>> tensors;
    // Tensors in formats that Taruca lacks, with the format's name. An error only if the model needs one.
    std::map<std::string, std::string, std::less<>> unreadable_tensors;
};

}  // namespace taruca
