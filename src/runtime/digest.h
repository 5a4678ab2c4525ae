#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

struct evp_md_ctx_st;

namespace taruca {

using Digest = std::array<uint8_t, 32>;

// Two digits for each of its first bytes, for a file's name.
std::string short_hexadecimal(const Digest& digest, size_t bytes = 16);

// SHA-256, so that nobody can make a prompt that collides with another's.
class Hasher {
public:
    Hasher();

    // A number, or another type without padding.
    template <class Value>
    Hasher& add(const Value& value) {
        static_assert(std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value>);
        return add_bytes(std::as_bytes(std::span(&value, 1)));
    }

    // A string or a list, with its length.
    template <class Range>
    Hasher& add_all(const Range& range) {
        return add(uint64_t{range.size()}).add_bytes(std::as_bytes(std::span(range)));
    }

    Hasher& add_bytes(std::span<const std::byte> bytes);
    Digest finish();

private:
    std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace taruca
