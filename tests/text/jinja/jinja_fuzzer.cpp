// The input is a template. The lines of tests/data/jinja/snippets.txt make a good corpus.

#include "text/jinja/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    taruca::jinja::exercise({reinterpret_cast<const char*>(data), size});
    return 0;
}
