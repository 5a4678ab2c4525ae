#include "formats/dequantize.h"

#include <cassert>
#include <cstring>

#include "base/error.h"
#include "base/half.h"

namespace taruca {

void dequantize(TensorType type, std::span<const std::byte> bytes, std::span<float> values) {
    assert(std::ssize(bytes) == byte_count(type, std::ssize(values)));
    if (is_quantized(type)) fail("{} weights cannot be read yet", type_info(type).name);
    if (type == TensorType::f32) {
        std::memcpy(values.data(), bytes.data(), bytes.size());
        return;
    }
    for (size_t index = 0; index < values.size(); ++index) {
        uint16_t bits = 0;
        std::memcpy(&bits, &bytes[2 * index], 2);
        values[index] = type == TensorType::f16 ? half_to_float(bits) : bfloat_to_float(bits);
    }
}

}  // namespace taruca
