#include "os/descriptor.h"

#include "os/native.h"
#include "os/system.h"

namespace taruca {

void Descriptor::write(std::span<const std::byte> bytes, const std::filesystem::path& name) const {
    while (!bytes.empty()) {
        const int64_t count = native::write_some(*this, bytes);
        if (count < 0) fail_to("write", name);
        bytes = bytes.subspan(count);
    }
}

}  // namespace taruca
