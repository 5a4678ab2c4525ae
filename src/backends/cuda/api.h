#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

// CUDA's runtime, which is linked in and finds the driver when first called.
namespace taruca::cuda {

// Throws an Error that says "CUDA could not <action>", why, and what to do.
void check(cudaError_t status, std::string_view action);

// A destructor has no one to tell. Whatever breaks the device fails the next checked call too.
template <auto destroy>
struct Destroyer {
    void operator()(auto* handle) const { destroy(handle); }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using ReadyGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

}  // namespace taruca::cuda
