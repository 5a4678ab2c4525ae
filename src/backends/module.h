#pragma once

#include <memory>

#include "base/error.h"
#include "plan/backend.h"

// A GPU's back end is a shared library, so that the program starts without that GPU's driver.
namespace taruca {

struct ModuleOptions {
    int index = 0;              // among the suitable devices, best first
    int offset = 0;             // further devices to skip, going round, for ranks that share a machine
    bool software_too = false;  // a device that only imitates a GPU will do
    int threads = 1;            // for loading weights
    bool checking = false;      // see DeviceTraits::prepare_for_checks()
    bool plain = false;  // leave out what only some devices have, such as wgmma or cooperative matrices

    // Throws a usage error if `index` is past the last of them.
    size_t choose_among(size_t devices) const {
        if (static_cast<size_t>(index) >= devices)
            fail_usage("--main-gpu is {}, but the last usable GPU is number {}", index, devices - 1);
        return static_cast<size_t>(index + offset) % devices;
    }
};

// What a module exports, under the name `taruca_module`.
struct Module {
    // Of the types that cross to a module. Raise it with any change to them.
    static constexpr int current_version = 4;

    int version;
    // Throws an Error that says why there is no such device.
    std::unique_ptr<Backend> (*make_backend)(const ModuleOptions& options);
    // How many of the first devices could share a model. It may throw likewise.
    int (*count_devices)(const ModuleOptions& options);
};

}  // namespace taruca
