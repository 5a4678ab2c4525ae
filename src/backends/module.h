#pragma once

#include <memory>

#include "plan/backend.h"

// A GPU's back end is a shared library, so that the program starts without that GPU's driver.
namespace taruca {

struct ModuleOptions {
    int index = 0;              // among the suitable devices, best first; it wraps around
    bool software_too = false;  // a device that only imitates a GPU will do
    bool exact = false;         // batch invariance, even where it costs speed
    int threads = 1;            // for loading weights
};

// What a module exports, under the name `taruca_module`.
struct Module {
    // Of the types that cross to a module. Raise it with any change to them.
    static constexpr int current_version = 1;

    int version;
    // Throws an Error that says why there is no such device.
    std::unique_ptr<Backend> (*make_backend)(const ModuleOptions& options);
};

}  // namespace taruca
