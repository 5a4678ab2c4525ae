#pragma once

#include <cstdint>

namespace taruca {

// Saved pages are reused only by a build with the same one. It is a digest of what the kernels and the
// quantizer give for fixed inputs, so no change to their bits passes the tests until it changes too.
// tests/backends/cuda/cuda_test.cpp works it out. The Vulkan module has a fingerprint of its own.
constexpr uint64_t arithmetic_version = 0x3ed37f718e2c7812;

}  // namespace taruca
