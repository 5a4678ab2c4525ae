// The calls that the module makes to CUDA's runtime, on the emulator. Work waits in the stream until someone
// waits for it. These variables add faults:
//     MOCK_CUDA_MAJOR    the card's compute capability, if not 8
//     MOCK_CUDA_CARDS    how many there are, if not one. They share the emulator, and a fault
//     MOCK_CUDA_FREE     the bytes that each card has
//     MOCK_CUDA_MEMORY   allocations fail beyond this many bytes in all
//     MOCK_CUDA_KERNELS  the next kernel after so many breaks the device
//     MOCK_CUDA_LIST     if 1, no kernel runs, and a number for each that is loaded goes to stderr
//     MOCK_CUDA_IDLE     the card of this number runs no kernel, and says nothing
//     MOCK_CUDA_SPOILED  if 1, wgmma is wrong
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "backends/cuda/emulator.h"
#include "base/error.h"

using Work = std::function<void()>;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUgraph_st {
    std::deque<Work> chain;
    std::vector<bool> are_kernels;
    int loose_nodes = 0;  // that do not yet follow the one before
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {
    bool timed;
    int64_t kernels = -1;  // that had run before it, which serves as a clock
};

namespace {

namespace emulator = taruca::cuda::emulator;

constexpr size_t total_memory = size_t{2} << 30;

struct Card {
    std::mutex mutex;
    std::map<void*, emulator::Memory> allocations;
    std::map<std::pair<int, const void*>, size_t> shared_limits;  // by card and kernel
    std::map<void*, std::pair<int, size_t>> on_cards;             // which, and how many bytes
    std::array<int, 8> streams;
    std::vector<Work> stream;
    uint64_t allocated = 0;
    int64_t kernels = 0;
    cudaError_t fault = cudaSuccess;
} card;

thread_local int current_card = 0;

cudaStream_t current_stream() {
    return reinterpret_cast<cudaStream_t>(&card.streams.at(current_card));
}

int64_t setting(const char* name, int64_t otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::strtoll(text, nullptr, 10) : otherwise;
}

// As in CUDA, a kernel's fault fails every later call.
cudaError_t call(const Work& action) {
    const std::scoped_lock lock(card.mutex);
    try {
        if (card.fault == cudaSuccess) action();
    } catch (const taruca::Error& error) {
        std::fprintf(stderr, "mock CUDA: %s\n", error.what());
        card.fault = cudaErrorIllegalAddress;
    }
    return card.fault;
}

cudaError_t enqueue(const Work& work) {
    return call([&] { card.stream.push_back(work); });
}

cudaError_t finish() {
    return call([] {
        for (const Work& work : std::exchange(card.stream, {})) work();
    });
}

Work kernel(const void* entry, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
    return [=, argument = arguments[0], number = current_card] {
        if (card.kernels++ == setting("MOCK_CUDA_KERNELS", -1)) taruca::fail("the fault that was asked for");
        if (setting("MOCK_CUDA_LIST", 0) == 1 || setting("MOCK_CUDA_IDLE", -1) == number) return;
        emulator::spoil_wgmma(setting("MOCK_CUDA_SPOILED", 0) == 1);
        if (shared_bytes > card.shared_limits[{number, entry}])
            taruca::fail("a kernel has not asked for its shared memory");
        emulator::run(
            {entry, static_cast<int>(block.x), static_cast<int>(grid.x), static_cast<int>(shared_bytes)},
            argument);
    };
}

Work copy(void* to, const void* from, size_t bytes) {
    return [=] {
        for (const void* end : {static_cast<const void*>(to), from})
            emulator::require_memory(reinterpret_cast<uint64_t>(end), bytes);
        std::memcpy(to, from, bytes);
    };
}

Work record(cudaEvent_t event) {
    return [=] { event->kernels = card.kernels; };
}

// Each node must follow the one before.
cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* earlier, size_t count,
                     Work work, bool is_kernel = false) {
    const auto last = [&] { return reinterpret_cast<cudaGraphNode_t>(&graph->chain.back()); };
    if (count > 1 || (count == 1 && (graph->chain.empty() || *earlier != last())))
        return cudaErrorInvalidValue;
    if (count == 0 && !graph->chain.empty()) ++graph->loose_nodes;
    graph->chain.push_back(std::move(work));
    graph->are_kernels.push_back(is_kernel);
    *node = last();
    return cudaSuccess;
}

// Only from sm_90 on do kernels wait for the one before.
cudaError_t note_overlap(const char* where) {
    if (setting("MOCK_CUDA_MAJOR", 8) < 9) return cudaErrorInvalidValue;
    std::fprintf(stderr, "mock CUDA overlaps in a %s\n", where);
    return cudaSuccess;
}

template <class Object>
cudaError_t make(Object** place, Object object) {
    *place = new Object(std::move(object));
    return cudaSuccess;
}

cudaError_t destroy(auto* object) {
    const cudaError_t status = finish();
    delete object;
    return status;
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) {
    if (error == cudaErrorMemoryAllocation) return "cudaErrorMemoryAllocation";
    return error == cudaErrorIllegalAddress ? "cudaErrorIllegalAddress" : "another error";
}
const char* cudaGetErrorString(cudaError_t /*error*/) {
    return "the mock refused";
}

cudaError_t cudaDriverGetVersion(int* version) {
    return call([&] { *version = CUDART_VERSION; });
}
cudaError_t cudaGetDeviceCount(int* count) {
    return call([&] { *count = static_cast<int>(setting("MOCK_CUDA_CARDS", 1)); });
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*number*/) {
    *properties = {.name = "Mock card", .totalGlobalMem = total_memory};
    properties->major = static_cast<int>(setting("MOCK_CUDA_MAJOR", 8));
    properties->multiProcessorCount = 3;
    properties->sharedMemPerBlockOptin =
        properties->major == 9 ? taruca::cuda::hopper_shared_bytes : taruca::cuda::least_shared_bytes;
    return cudaSuccess;
}
cudaError_t cudaSetDevice(int number) {
    current_card = number;
    return number < setting("MOCK_CUDA_CARDS", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    return call([&] {
        *free = *total = setting("MOCK_CUDA_FREE", total_memory);
        for (const auto& [place, held] : card.on_cards) *free -= held.first == current_card ? held.second : 0;
    });
}
cudaError_t cudaHostAlloc(void** place, size_t bytes, unsigned /*flags*/) {
    *place = nullptr;
    const cudaError_t status = call([&] {
        card.allocated += bytes;
        if (card.allocated > setting("MOCK_CUDA_MEMORY", INT64_MAX)) return;
        auto node = card.allocations.extract(card.allocations.try_emplace(nullptr, bytes).first);
        *place = node.key() = node.mapped().data();
        card.allocations.insert(std::move(node));
    });
    return status == cudaSuccess && *place == nullptr ? cudaErrorMemoryAllocation : status;
}
cudaError_t cudaFree(void* place) {
    finish();
    return call([&] {
        card.allocations.erase(place);
        card.on_cards.erase(place);
    });
}
cudaError_t cudaMalloc(void** place, size_t bytes) {
    size_t free = 0;
    size_t total = 0;
    if (cudaMemGetInfo(&free, &total) == cudaSuccess && bytes > free) return cudaErrorMemoryAllocation;
    const cudaError_t status = cudaHostAlloc(place, bytes, 0);
    return status != cudaSuccess ? status : call([&] { card.on_cards[*place] = {current_card, bytes}; });
}
cudaError_t cudaFreeHost(void* place) {
    return cudaFree(place);
}
cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
    return call([&] { *on_device = on_host; });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
    return call([&] { *stream = current_stream(); });
}
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
    return finish();
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
    return finish();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return make(event, {(flags & cudaEventDisableTiming) == 0});
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/) {
    return enqueue(record(event));
}
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) {
    return finish();
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    *milliseconds = static_cast<float>(end->kernels - start->kernels);
    return start->timed && end->timed && end->kernels >= 0 ? cudaSuccess : cudaErrorInvalidResourceHandle;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return destroy(event);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*entry*/) {
    return call([&] { *attributes = {.ptxVersion = 10 * static_cast<int>(setting("MOCK_CUDA_MAJOR", 8))}; });
}
cudaError_t cudaFuncSetAttribute(const void* entry, cudaFuncAttribute /*attribute*/, int value) {
    const intptr_t place = reinterpret_cast<intptr_t>(entry) - reinterpret_cast<intptr_t>(&card);
    if (setting("MOCK_CUDA_LIST", 0) == 1) std::fprintf(stderr, "mock CUDA loads %td\n", place);
    if (setting("MOCK_CUDA_CARDS", 1) > 1) std::fprintf(stderr, "mock CUDA uses card %d\n", current_card);
    return call([&] { card.shared_limits[{current_card, entry}] = value; });
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* the, const void* entry, void** arguments) {
    if (the->stream != current_stream()) return cudaErrorInvalidResourceHandle;
    if (the->numAttrs > 0 && note_overlap("stream") != cudaSuccess) return cudaErrorInvalidValue;
    return enqueue(kernel(entry, the->gridDim, the->blockDim, arguments, the->dynamicSmemBytes));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
    return enqueue(copy(to, from, bytes));
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
    return make(graph, {});
}
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* earlier,
                                   size_t count, const cudaKernelNodeParams* the) {
    return add_node(node, graph, earlier, count,
                    kernel(the->func, the->gridDim, the->blockDim, the->kernelParams, the->sharedMemBytes),
                    true);
}
#if CUDART_VERSION >= 12030
#if CUDART_VERSION < 13000
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#endif
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to, const cudaGraphEdgeData* /*edge*/,
                                     size_t count) {
    const auto is_kernel_at = [&](cudaGraphNode_t node, size_t from_end) {
        const size_t index = graph->chain.size() - from_end;
        return node == reinterpret_cast<cudaGraphNode_t>(&graph->chain.at(index)) &&
               graph->are_kernels[index];
    };
    if (count != 1 || !is_kernel_at(*from, 2) || !is_kernel_at(*to, 1)) return cudaErrorInvalidValue;
    --graph->loose_nodes;
    return note_overlap("graph");
}
#endif
cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* earlier,
                                     size_t count, void* to, const void* from, size_t bytes,
                                     cudaMemcpyKind /*kind*/) {
    return add_node(node, graph, earlier, count, copy(to, from, bytes));
}
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                        const cudaGraphNode_t* earlier, size_t count, cudaEvent_t event) {
    return add_node(node, graph, earlier, count, record(event));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
    return graph->loose_nodes == 0 ? make(ready, {*graph}) : cudaErrorInvalidValue;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    if (stream != current_stream()) return cudaErrorInvalidResourceHandle;
    return call([&] { card.stream.insert(card.stream.end(), ready->chain.begin(), ready->chain.end()); });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return destroy(graph);
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
    return destroy(ready);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
