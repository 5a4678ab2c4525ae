#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "runtime/options.h"

namespace taruca {

// --lora and --control-vector, with llama.cpp's spellings of them. ModelFlags includes these.
class AdapterFlags {
public:
    explicit AdapterFlags(CommandLine& line);
    AdapterFlags(const AdapterFlags&) = delete;
    AdapterFlags& operator=(const AdapterFlags&) = delete;

    // The LoRAs and then the control vectors, each in the order given.
    std::vector<AdapterChoice> choices() const;

private:
    std::vector<std::string> loras_;
    std::vector<std::string> control_vectors_;
    std::optional<std::string> layer_range_;
};

}  // namespace taruca
