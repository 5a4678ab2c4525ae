// The input is a model's reply, in the form that exercise.h describes.

#include "text/chat/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    taruca::chat::exercise({reinterpret_cast<const char*>(data), size});
    return 0;
}
