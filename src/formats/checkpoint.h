#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/settings.h"
#include "tensor/tensor.h"

namespace taruca {

// A tensor whose values take a byte each, and mean nothing without a tensor of scales; or a list of indices.
struct ByteTensor {
    enum class Format { integer, e4m3, e5m2, e8m0, i32, i64 };

    static int value_bytes(Format of) { return of == Format::i64 ? 8 : of == Format::i32 ? 4 : 1; }

    Format format;
    std::vector<int64_t> shape;  // fastest first
    Tensor::Reader read;
};

// A model's settings, tokenizer and tensors under their GGUF names, whatever is on disk.
struct Checkpoint {
    Settings settings;
    std::map<std::string, Tensor, std::less<>> tensors;
    // Tensors in formats that Taruca lacks, with the format's name. An error only if the model needs one.
    std::map<std::string, std::string, std::less<>> unreadable_tensors;
    std::map<std::string, ByteTensor, std::less<>> byte_tensors;  // some of those; see quantized_folder.h
    std::vector<std::filesystem::path> files;                     // that it comes from

    // Whether it has the tensor, readable or not.
    bool holds(std::string_view name) const {
        return tensors.contains(name) || unreadable_tensors.contains(name);
    }
};

}  // namespace taruca
