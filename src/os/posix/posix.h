#pragma once

#include <spawn.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "os/descriptor.h"

// What the POSIX systems each do in their own way, for the files of this folder.
namespace taruca::posix {

// Repeats a call that a signal interrupted.
template <class Call>
auto retry(const Call& call) {
    while (true) {
        if (const auto result = call(); result != -1 || errno != EINTR) return result;
    }
}

timespec time_of_writing(const struct stat& status);
timespec time_of_status(const struct stat& status);

// Where the open file is now. Empty if that is unknown.
std::filesystem::path current_name(const Descriptor& file);

// mincore(): sets bit 0 of an element for each page from `start` that is in memory.
bool find_resident_pages(std::byte* start, size_t bytes, std::vector<unsigned char>& pages);

// Asks for whatever speeds up a fresh mapping of many megabytes.
void advise_large_block(void* start, size_t bytes);

// pipe(), with both ends closed on exec.
bool make_pipe(std::array<int, 2>& ends);

// posix_spawnp(), where the child has no descriptors but 0, 1 and 2, which `actions` have set up.
int spawn_alone(pid_t& process, posix_spawn_file_actions_t& actions, const char* const* arguments);

// Between fork() and exec(): has this process sent SIGTERM when its parent ends.
void end_with_parent();

struct Signal {
    int number;  // not positive if the wait was interrupted
    bool from_terminal;
};

// The caller has blocked them.
Signal wait_for_signal(const sigset_t& signals);

}  // namespace taruca::posix
