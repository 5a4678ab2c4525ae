#pragma once

#include <string>

// What a process can learn of its machine, and settle for itself.
namespace taruca {

std::string host_name();

// The same for processes that share cores and memory, whatever their hosts are called.
std::string machine_id();

// Lets this thread, and those that it starts, run on all the CPUs that the parent process may.
void adopt_parents_cpus();

// Has the allocator keep large freed blocks, which it would otherwise map anew each time.
void keep_freed_memory();

bool has_arm_dot_product();

// Whether this process may now use AMX's integer instructions, or Arm's i8mm. Only Linux is asked.
bool enable_matrix_unit();

}  // namespace taruca
