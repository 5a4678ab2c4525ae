#include "backends/cuda/cuda_commands.h"

#include <bit>
#include <utility>

#include "backends/cuda/command_list.h"

namespace taruca::cuda {
namespace {

Event make_event(unsigned flags) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "make an event");
    return Event(event);
}

void* pointer_to(gpu::Address address) {
    return std::bit_cast<void*>(address);
}

// CUDA copies a kernel's argument during the call, and changes nothing.
void* argument_of(const Launch& launch) {
    return const_cast<std::byte*>(launch.argument.data());
}

struct StreamWriter {
    CudaDevice& device;

    void add(const Launch& launch, bool overlaps) const {
        device.prepare(launch.entry);
        void* argument = argument_of(launch);
        cudaLaunchAttribute early{};
        early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config{.gridDim = dim3(launch.blocks),
                                        .blockDim = dim3(launch.threads),
                                        .dynamicSmemBytes = static_cast<size_t>(launch.shared_bytes),
                                        .stream = device.stream(),
                                        .attrs = &early,
                                        .numAttrs = overlaps ? 1U : 0U};
        check(cudaLaunchKernelExC(&config, launch.entry, &argument), "launch a kernel");
    }

    void add(const Copy& copy) const {
        check(cudaMemcpyAsync(pointer_to(copy.to), pointer_to(copy.from), copy.bytes, cudaMemcpyDefault,
                              device.stream()),
              "start a copy");
    }

    void add(cudaEvent_t event) const { check(cudaEventRecord(event, device.stream()), "record an event"); }
};

// A chain of nodes. Capturing a stream would do the same, but restricts what other threads may call
// meanwhile.
class GraphWriter {
public:
    GraphWriter() {
        cudaGraph_t graph = nullptr;
        check(cudaGraphCreate(&graph, 0), "make a graph");
        graph_.reset(graph);
    }

    void add(const Launch& launch, bool overlaps) {
        void* argument = argument_of(launch);
        const cudaKernelNodeParams parameters{.func = const_cast<void*>(launch.entry),
                                              .gridDim = dim3(launch.blocks),
                                              .blockDim = dim3(launch.threads),
                                              .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                                              .kernelParams = &argument};
        // Earlier toolkits have no such edges.
        cudaGraphNode_t earlier =
            overlaps && CUDART_VERSION >= 12030 ? std::exchange(last_, nullptr) : nullptr;
        add_node(cudaGraphAddKernelNode, &parameters);
        if (earlier != nullptr) overlap_last_with(earlier);
    }

    void add(const Copy& copy) {
        add_node(cudaGraphAddMemcpyNode1D, pointer_to(copy.to), pointer_to(copy.from), copy.bytes,
                 cudaMemcpyDefault);
    }

    void add(cudaEvent_t event) { add_node(cudaGraphAddEventRecordNode, event); }

    ReadyGraph finish() const {
        cudaGraphExec_t ready = nullptr;
        check(cudaGraphInstantiateWithFlags(&ready, graph_.get(), 0), "prepare a graph");
        return ReadyGraph(ready);
    }

private:
    void overlap_last_with([[maybe_unused]] cudaGraphNode_t earlier) {
#if CUDART_VERSION >= 12030
        cudaGraphEdgeData edge{};
        edge.from_port = cudaGraphKernelNodePortProgrammatic;
        edge.type = cudaGraphDependencyTypeProgrammatic;
#if CUDART_VERSION >= 13000
        check(cudaGraphAddDependencies(graph_.get(), &earlier, &last_, &edge, 1), "add to a graph");
#else
        check(cudaGraphAddDependencies_v2(graph_.get(), &earlier, &last_, &edge, 1), "add to a graph");
#endif
#endif
    }

    void add_node(const auto& function, const auto&... arguments) {
        cudaGraphNode_t node = nullptr;
        const bool first = last_ == nullptr;
        check(function(&node, graph_.get(), first ? nullptr : &last_, first ? 0 : 1, arguments...),
              "add to a graph");
        last_ = node;
    }

    Graph graph_;
    cudaGraphNode_t last_ = nullptr;
};

class CudaCommands final : public CommandList {
public:
    explicit CudaCommands(CudaDevice& device) : CommandList(device.card()), device_(device) {}

    // A submission that failed half-way has no event to wait for.
    ~CudaCommands() override {
        if (running_) cudaStreamSynchronize(device_.stream());
    }

    void submit() override {
        device_.make_current();
        running_ = true;
        if (!done_) done_ = make_event(cudaEventDisableTiming);
        StreamWriter stream{device_};
        if (!submitted_before_ || commands().empty()) {
            write_to(stream);
            submitted_before_ = true;
        } else {
            if (!graph_) {
                GraphWriter writer;
                write_to(writer);
                graph_ = writer.finish();
            }
            check(cudaGraphLaunch(graph_.get(), device_.stream()), "launch a graph");
        }
        stream.add(done_.get());
    }

    // A kernel's fault shows here, before anyone reads what it wrote.
    void wait() override {
        if (!running_) return;
        check(cudaEventSynchronize(done_.get()), "finish its work on the GPU");
        running_ = false;
    }

    std::vector<double> seconds_between_marks() override {
        std::vector<double> seconds;
        for (size_t mark = 1; mark < marks_.size(); ++mark) {
            float milliseconds = 0;
            check(cudaEventElapsedTime(&milliseconds, marks_[mark - 1].get(), marks_[mark].get()),
                  "read the GPU's clock");
            seconds.push_back(milliseconds / 1e3);
        }
        return seconds;
    }

private:
    void write_to(auto& writer) {
        bool after_kernel = false;
        for (size_t mark = 0; const Command& command : commands()) {
            if (const auto* launch = std::get_if<Launch>(&command)) {
                writer.add(*launch, after_kernel && device_.overlaps_kernels());
            } else if (const auto* transfer = std::get_if<Copy>(&command)) {
                writer.add(*transfer);
            } else {
                if (mark == marks_.size()) marks_.push_back(make_event(cudaEventDefault));
                writer.add(marks_[mark++].get());
            }
            after_kernel = std::holds_alternative<Launch>(command);
        }
    }

    CudaDevice& device_;
    std::vector<Event> marks_;
    Event done_;
    ReadyGraph graph_;
    bool submitted_before_ = false;
    bool running_ = false;
};

}  // namespace

std::unique_ptr<gpu::Commands> make_cuda_commands(CudaDevice& device) {
    return std::make_unique<CudaCommands>(device);
}

}  // namespace taruca::cuda
