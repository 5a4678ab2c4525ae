// Every kernel starts with this, after defining ARGUMENTS as one of the structs in arguments.h.
// `precise` keeps a driver from fusing or reordering the sums that two kernels must agree on.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#include "backends/gpu/arguments.h"

layout(local_size_x = workgroup_size) in;
layout(constant_id = 0) const int kernel_size = 1;  // Kernel::size

layout(scalar, binding = 0) uniform Given {
    ARGUMENTS the;
};
layout(push_constant) uniform Launch {
    Address anywhere;  // 256 readable bytes
    int workgroups;
};

// Workgroups come as a rectangle, since a device limits each side. main() drops those past the end.
#define workgroup int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define thread int(gl_LocalInvocationID.x)

void run();

void main() {
    if (workgroup < workgroups) run();
}

#define ARRAY(Name, Item, alignment)                                                   \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { \
        Item at[];                                                                     \
    }

ARRAY(Floats, float, 4);
ARRAY(Ints, int, 4);
ARRAY(Words, uint, 4);
ARRAY(WordPairs, uvec2, 8);
ARRAY(Pieces, uvec4, 16);
ARRAY(Shorts, uint16_t, 2);
ARRAY(Addresses, Address, 8);
ARRAY(Rows, RowEntry, 8);
ARRAY(Sequences, SequenceEntry, 8);
ARRAY(Tiles, Tile, 4);

const Address none = 0ul;
#define infinity uintBitsToFloat(0x7F800000u)

int divide_rounding_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

// unpackHalf2x16() may take a subnormal half for zero, and many of a real model's scales are that small.
vec2 from_halves(uint pair) {
    const uvec2 bits = uvec2(pair, pair >> 16);
    const vec2 subnormal = vec2(bits & 0x3FFu) * uintBitsToFloat(bits << 16 & 0x80000000u | 103u << 23);
    return mix(unpackHalf2x16(pair), subnormal, equal(bits & 0x7C00u, uvec2(0)));
}

// Line `line` of an array of floats. The whole may be larger than an int can count.
Floats line_of(Address address, int line, int stride) {
    return Floats(address + Address(uint(line)) * Address(uint(4 * stride)));
}

// 0 from `end` on. It always loads, since a load within a branch is waited for before the next can start.
float padded(Floats values, int index, int end) {
    const float value = values.at[min(index, end - 1)];
    return index < end ? value : 0;
}

// The item of an array that may be absent, as an address that can be read in either case. That spares a
// branch. Besides, lavapipe 26 runs a load that all threads share even in a branch that none takes.
Address item_at(Address array, int index, int item_bytes) {
    return array == none ? anywhere : array + uint(index * item_bytes);
}

float element(Address vector, int index, float otherwise) {
    const float value = Floats(item_at(vector, index, 4)).at[0];
    return vector == none ? otherwise : value;
}

void store(Floats target, int index, float value, int accumulate) {
    precise float result = accumulate != 0 ? target.at[index] + value : value;
    target.at[index] = result;
}

// 1 for the adapter -1.
float lora_scale_of(Address rows, int row, int adapter) {
    const Address lora_scales = Rows(adapter < 0 ? anywhere : rows).at[adapter < 0 ? 0 : row].lora_scales;
    return element(adapter < 0 ? none : lora_scales, adapter, 1);
}

// Shares a loop among the workgroup's threads.
#define EACH(index, count) for (int index = thread; index < (count); index += workgroup_size)
