#include "runtime/open_adapter.h"

#include "formats/gguf.h"

namespace taruca {

std::vector<Adapter> open_adapters(std::span<const AdapterChoice> choices, const Checkpoint&) {
    std::vector<Adapter> adapters;
    for (const AdapterChoice& choice : choices) adapters.push_back({choice.name, read_gguf(choice.name)});
    return adapters;
}

}  // namespace taruca
