#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace taruca {

// Zeroed address space, in huge pages where the system has them. It costs memory only once touched,
// and is spread over the NUMA nodes.
class Memory {
public:
    // Windows hands over huge pages at once, so there only what is used whole can have them.
    enum class Use { whole, gradual };

    Memory() = default;
    explicit Memory(size_t bytes, Use use = Use::whole);

    std::byte* data() const { return data_; }

    template <class Element>
    Element* as() const {
        return reinterpret_cast<Element*>(data_);
    }

private:
    struct Unmap {
        size_t bytes;
        void operator()(void* mapping) const;
    };
    std::unique_ptr<void, Unmap> mapping_;
    std::byte* data_ = nullptr;  // aligned to a page at least
};

// The most memory that this process has held so far, in bytes.
uint64_t peak_memory();

}  // namespace taruca
