#pragma once

#include <cstdint>

namespace taruca {

// Weights that were quantized while loading are reused only by a build with the same one. It is a digest of
// what every mix makes of a fixed model, which tests/runtime/fitting_test.cpp works out.
constexpr uint64_t quantizer_version = 0xa086aa27d52597f9;

}  // namespace taruca
