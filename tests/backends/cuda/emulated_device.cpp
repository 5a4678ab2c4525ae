#include "backends/cuda/emulated_device.h"

#include <bit>
#include <cstring>

#include "backends/cuda/command_list.h"
#include "backends/cuda/emulator.h"

namespace taruca::cuda {
namespace {

// Always mapped, which spares each load a large buffer to upload through.
struct EmulatedAllocation final : gpu::Allocation {
    explicit EmulatedAllocation(uint64_t size) : memory(size) {
        mapped = memory.data();
        address = std::bit_cast<gpu::Address>(mapped);
        bytes = size;
    }

    emulator::Memory memory;
};

class EmulatedCommands final : public CommandList {
public:
    EmulatedCommands(const Card& card, int& grids) : CommandList(card), grids_(grids) {}

    void submit() override {
        for (const Command& command : commands()) {
            if (const auto* launch = std::get_if<Launch>(&command)) {
                emulator::run(*launch, launch->argument.data());
                ++grids_;
            } else if (const auto* transfer = std::get_if<Copy>(&command)) {
                emulator::require_memory(transfer->from, transfer->bytes);
                emulator::require_memory(transfer->to, transfer->bytes);
                std::memcpy(std::bit_cast<void*>(transfer->to), std::bit_cast<void*>(transfer->from),
                            transfer->bytes);
            }
        }
    }

    void wait() override {}
    std::vector<double> seconds_between_marks() override { return {}; }

private:
    int& grids_;
};

}  // namespace

std::unique_ptr<gpu::Allocation> EmulatedDevice::allocate(uint64_t bytes, gpu::Place /*place*/) {
    return std::make_unique<EmulatedAllocation>(bytes);
}

std::unique_ptr<gpu::Commands> EmulatedDevice::make_commands() {
    return std::make_unique<EmulatedCommands>(card, grids);
}

}  // namespace taruca::cuda
