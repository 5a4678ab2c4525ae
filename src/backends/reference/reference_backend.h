#pragma once

#include <memory>

#include "plan/backend.h"

namespace taruca {

// Plain scalar code on one thread: the definition of each operation, and what the other back ends are
// tested against. Activations are floats, weights are dequantized exactly, and sums are doubles.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace taruca
