#pragma once

#include <compare>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/arguments.h"
#include "tensor/tensor_type.h"

// All that a GPU's back end must supply: memory, lists of commands, and the kernels of arguments.h.
// Whatever fails throws an Error that says what to do.
namespace taruca::gpu {

enum class Place {
    device,    // mapped only if that is main memory
    upload,    // mapped, for the host to write
    download,  // mapped, for the host to read; kernels may write there too
};

class Allocation {
public:
    virtual ~Allocation() = default;

    Address address = 0;  // a multiple of 16
    std::byte* mapped = nullptr;
    uint64_t bytes = 0;
};

struct Region {
    const Allocation* allocation = nullptr;
    uint64_t offset = 0;
    uint64_t bytes = 0;

    static Region all_of(const Allocation& whole) { return {&whole, 0, whole.bytes}; }
    Region part(uint64_t first, uint64_t count) const { return {allocation, offset + first, count}; }
    Address address() const { return allocation->address + offset; }

    template <class Item = std::byte>
    std::span<Item> mapped() const {
        return {reinterpret_cast<Item*>(allocation->mapped + offset), bytes / sizeof(Item)};
    }
};

enum class KernelName {
    // Name           Arguments, and what `type` and `size` mean
    combine,        // CombineArguments
    keep_rows,      // KeepArguments
    convolve,       // ConvolveArguments; taps
    scan,           // ScanArguments; the key size
    route,          // RouteArguments
    embed,          // EmbedArguments; the table's type
    inputs,         // InputArguments
    sort_items,     // SortArguments
    matmul_few,     // MatmulArguments; the matrix's type, and 1 or 4 items in a tile
    matmul_many,    // MatmulArguments; the matrix's type, and 32 or 64 items in a tile
    sum_experts,    // SumArguments
    prepare_heads,  // HeadArguments; the cache's type
    attend,         // AttendArguments; the cache's type, and 4 or 16 queries in a block
    merge,          // AttendArguments
    draw,           // DrawArguments
    // Only with DeviceTraits::has_extras. See extras.h.
    fused_matmul,  // FusedMatmulArguments; the matrix's type, and the most items in a tile
    sum_slices,    // FusedMatmulArguments
    fused_attend,  // FusedAttendArguments; as for attend
    sample,        // SampleArguments
};

// What is known when a kernel is compiled.
struct Kernel {
    KernelName name;
    TensorType type = TensorType::f32;
    int size = 1;

    auto operator<=>(const Kernel&) const = default;
};

enum class Order {
    after,      // all earlier commands, those of earlier submissions too
    alongside,  // it may overlap those since the last `after`
};

// A list that is recorded once, and may then be submitted many times. One thread at a time may use it.
class Commands {
public:
    virtual ~Commands() = default;  // waits

    template <class Arguments>
    void launch(const Kernel& kernel, const Arguments& arguments, int64_t workgroups,
                Order order = Order::after) {
        if (workgroups > 0) launch_kernel(kernel, std::as_bytes(std::span(&arguments, 1)), workgroups, order);
    }

    // Of equal size, which may be 0.
    virtual void copy(const Region& from, const Region& to, Order order = Order::after) = 0;

    // Notes when the commands before it have ended.
    virtual void mark_time() = 0;

    // Does not wait. Nothing can be recorded afterwards.
    virtual void submit() = 0;
    virtual void wait() = 0;

    // From each mark to the next, after wait(). Empty if the device has no clock.
    virtual std::vector<double> seconds_between_marks() = 0;

private:
    virtual void launch_kernel(const Kernel& kernel, std::span<const std::byte> arguments, int64_t workgroups,
                               Order order) = 0;
};

struct DeviceTraits {
    std::string description;
    uint64_t max_allocation;
    bool shares_memory;  // with the host
    bool has_extras = false;
    void* stream = nullptr;  // on which all submissions run, if a Peer can add work to it
    std::string family;      // these two as in BackendFacts
    std::string variant;
    // Regions share allocations up to this size. Smaller ones are easier to find room for. With 0,
    // each page and each piece of scratch memory has its own too.
    uint64_t pooled_bytes = 512 << 20;
    // A driver resets a GPU that spends two seconds on one submission, so a step is cut at so many
    // multiply-adds. The smallest integrated GPUs may do only 5e10 a second.
    double work_at_once = shares_memory ? 2e10 : 2e11;

    // With fewer workgroups than this the GPU would idle, so each slice of a fused matmul gets its own.
    int ample_workgroups = 128;

    int max_run() const { return has_extras ? 64 : 16; }

    // A memory checker then sees each buffer's end, and small steps are cut and tiled as large ones would be.
    void prepare_for_checks() {
        pooled_bytes = 0;
        work_at_once = 4e6;
        ample_workgroups = 2;
    }
};

// Any number of threads may use it at once. It must outlive what it makes.
class Device {
public:
    virtual ~Device() = default;

    virtual const DeviceTraits& traits() const = 0;
    virtual uint64_t free_bytes() const = 0;

    // What it holds at first is arbitrary.
    virtual std::unique_ptr<Allocation> allocate(uint64_t bytes, Place place) = 0;

    virtual std::unique_ptr<Commands> make_commands() = 0;
};

}  // namespace taruca::gpu
