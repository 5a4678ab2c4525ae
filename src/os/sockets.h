#pragma once

// What a server needs that Boost.Asio has no call for.
namespace taruca {

// The usual limit of 1,024 open files is less than the requests that may wait.
void allow_more_connections();

// A write to a pipe with no reader then fails, and does not end the program.
void survive_broken_pipes();

// Keeps the system from hiding a slow reader behind megabytes of buffer.
void limit_unsent_bytes(int socket, int bytes);

// Whether to set SO_REUSEADDR, with which a server can restart at once. On Windows it can do that anyway, and
// the option would let two servers have one port.
bool should_reuse_address();

}  // namespace taruca
