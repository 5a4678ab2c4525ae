#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "os/descriptor.h"

namespace taruca {

// Another program, which gets none of this one's files but `input`. It is killed if it outlives this object.
class ChildProcess {
public:
    struct Limits {
        int cpu_seconds;
        uint64_t memory_bytes;
    };

    // `arguments` starts with a name on the PATH and ends with null. Throws ErrorKind::unsupported if there
    // is no such program.
    ChildProcess(std::span<const char* const> arguments, const Descriptor& input,
                 std::optional<Limits> limits = {});
    ~ChildProcess();
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;

    // Its standard output, once there is something to read or it has ended.
    Descriptor take_output();

    // Or else all of that output, unless it is longer than `max_bytes`.
    std::optional<std::string> read_output(size_t max_bytes);

    // Or else the next of it. False if it ends before `bytes` is full.
    bool read(std::span<char> bytes);

    // Until it ends. True if it succeeded.
    bool wait();

    // The start of its standard error.
    std::string messages(size_t max_bytes) const;

private:
    Descriptor output_;
    Descriptor messages_ = Descriptor::holding("");
    int process_ = 0;  // on Windows a handle, which has 32 bits that count
};

// What ffmpeg calls its standard input, if it is to seek in it.
const char* ffmpeg_input_name();

}  // namespace taruca
