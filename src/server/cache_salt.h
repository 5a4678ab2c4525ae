#pragma once

#include <string>

#include "protocols/field.h"

namespace taruca {

// Gives each key caches of its own, within which the request's `cache_salt` may make more. The key's name
// comes first, which is how look-up tells whose a salt is.
inline std::string salt_for(const std::string& client, const std::string& asked) {
    constexpr size_t max_bytes = 4096;
    if (client.size() + asked.size() > max_bytes) refuse_field("cache_salt", "it is too long");
    return client + asked;
}

}  // namespace taruca
