#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <string_view>
#include <vector>

// What makes Vulkan's C interface bearable.
namespace taruca::vulkan {

// Unless `result` is a success, throws an Error that says what failed and what the user can do.
void check(VkResult result, std::string_view action);

// A handle that belongs to a device.
template <class Handle, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)>
class Owned {
public:
    explicit Owned(VkDevice device) : device_(device) {}
    ~Owned() { destroy(device_, handle_, nullptr); }
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;

    // For the function that creates it.
    Handle* out() { return &handle_; }
    const Handle& operator*() const { return handle_; }

private:
    VkDevice device_;
    Handle handle_ = VK_NULL_HANDLE;
};

// Calls one of the functions that give first a count and then a list.
template <class Item, class... Arguments>
std::vector<Item> list_of(const Item& blank, auto function, Arguments... arguments) {
    uint32_t count = 0;
    function(arguments..., &count, nullptr);
    std::vector<Item> items(count, blank);
    function(arguments..., &count, items.data());
    items.resize(count);
    return items;
}

// Puts `link` into the chain of structures that starts at `head`.
void chain(auto& head, auto& link) {
    link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
    head.pNext = &link;
}

}  // namespace taruca::vulkan
