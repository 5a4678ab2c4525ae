#include "os/sockets.h"

namespace taruca {

// Windows has no limit on open sockets, and no SIGPIPE.
void allow_more_connections() {}
void survive_broken_pipes() {}

// It sizes a socket's buffer by what the peer takes, so a slow reader never has a large one.
void limit_unsent_bytes(int /*socket*/, int /*bytes*/) {}

bool should_reuse_address() {
    return false;
}

}  // namespace taruca
