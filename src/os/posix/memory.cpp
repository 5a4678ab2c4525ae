#include "os/memory.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/units.h"
#include "os/posix/posix.h"

namespace taruca {

Memory::Memory(size_t bytes, Use /*use*/) {
    constexpr size_t huge_page_bytes = size_t{2} << 20;
    const size_t mapped = bytes + huge_page_bytes;
    void* mapping =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        fail(ErrorKind::out_of_memory, "out of memory: the system refused {}", format_size(bytes));
    mapping_ = {mapping, Unmap{mapped}};
    data_ = static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % huge_page_bytes;
    if (bytes >= huge_page_bytes) posix::advise_large_block(data_, bytes);
}

void Memory::Unmap::operator()(void* mapping) const {
    munmap(mapping, bytes);
}

}  // namespace taruca
