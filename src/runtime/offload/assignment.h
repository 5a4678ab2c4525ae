#pragma once

#include <string>

#include "runtime/offload/division.h"
#include "runtime/options.h"

namespace taruca {

struct Assignment {
    Sides on_gpu;
    Sides supported;  // by the GPU
};

// What Taruca may take of a GPU's memory.
uint64_t device_budget(const DeviceMemory& memory, const PlacementOverrides& overrides);

// The tables, the output, and the last layers that bring their weights nearest to this share of all.
Sides last_layers(const Plan& plan, double share);

// Gives the GPU what spares the CPU most for each byte, for as long as `fits` allows: the output and the
// layers without their experts, from the last; then experts, from the last; then tables that are only looked
// up. The overrides stand whether they fit or not.
Assignment assign_operations(const Plan& plan, const Backend& gpu, const PlacementOverrides& overrides,
                             const std::function<bool(const Assignment&)>& fits);

// Such as "the experts of 30 of 48 layers and the embedding table". Empty if the CPU has nothing.
std::string describe_cpu_share(const Plan& plan, const Sides& on_gpu);

// Each kind of operation that the GPU cannot run, such as "project (iq2_xs)". Empty if there is none.
std::string describe_unsupported(const Plan& plan, const Sides& supported);

// Tokens a second of one short reply, if each device read its share at its full bandwidth.
double predicted_speed(const Plan& plan, const Sides& on_gpu, TensorType cache_type, const Ceilings& gpu,
                       const Ceilings& cpu);

}  // namespace taruca
