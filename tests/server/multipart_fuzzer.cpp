#include <cassert>
#include <cstdint>

#include "base/error.h"
#include "server/http/multipart.h"

// The first line is the rest of the Content-Type.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string_view input(reinterpret_cast<const char*>(data), size);
    const std::string_view line = input.substr(0, input.find('\n'));
    const std::string_view body = input.substr(std::min(line.size() + 1, size));
    try {
        size_t total = 0;
        for (const auto& part : taruca::parse_form("multipart/form-data; " + std::string(line), body))
            total += part.name.size() + part.file_name.size() + std::string(part.content).size();
        assert(total <= body.size());
    } catch (const taruca::Error&) {
        return 0;
    }
    return 0;
}
