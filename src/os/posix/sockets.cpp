#include "os/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

namespace taruca {

void allow_more_connections() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 16384));
    setrlimit(RLIMIT_NOFILE, &limit);
}

void survive_broken_pipes() {
    std::signal(SIGPIPE, SIG_IGN);
}

void limit_unsent_bytes(int socket, int bytes) {
    setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
}

bool should_reuse_address() {
    return true;
}

}  // namespace taruca
