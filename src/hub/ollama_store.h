#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// The models that Ollama has downloaded or created. Its store is only ever read.
namespace taruca {

// The files that one manifest names. Those that it lacks are empty.
struct OllamaModel {
    std::string name;  // as `ollama list` gives it, such as "gemma3:4b"
    std::filesystem::path manifest;
    std::string digest;             // of that
    std::filesystem::path config;   // JSON
    std::filesystem::path weights;  // GGUF, as are the next two
    std::filesystem::path projector;
    std::vector<std::filesystem::path> adapters;
    std::filesystem::path go_template;
    std::filesystem::path system;
    std::filesystem::path parameters;  // JSON
    std::filesystem::path messages;    // JSON
    std::vector<std::filesystem::path> licences;
    uint64_t bytes = 0;
    bool is_derived = false;  // from another model, whose weights it shares
};

// Those with GGUF weights, in order of name.
std::vector<OllamaModel> list_ollama_models();

// By its name in any case, or by the path of its weights. Any other path that exists is no such model. Throws
// if its manifest is damaged.
std::optional<OllamaModel> find_ollama_model(const std::string& name);

}  // namespace taruca
