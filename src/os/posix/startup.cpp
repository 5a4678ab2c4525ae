#include "os/startup.h"

namespace taruca {

int run_main(int count, char** arguments, int (*body)(std::span<char*> arguments)) {
    return body({arguments, static_cast<size_t>(count)});
}

}  // namespace taruca
