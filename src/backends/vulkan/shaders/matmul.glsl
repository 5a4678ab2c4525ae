// What the matmul kernels share: which items a tile has, the one expression for a sum, and what follows it.
#include "functions.glsl"
#include "weights.glsl"

const int tile_size = kernel_size;

#ifdef INTEGER_DOT
// OpSDot on packed bytes, by its number, since older compilers have no name for it.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint left, uint right, spirv_literal int format);

int dot_bytes(uint left, uint right) {
    return packed_dot(left, right, 0);
}
#else
ivec4 bytes_of(uint word) {
    return ivec4(word) << ivec4(24, 16, 8, 0) >> 24;
}

int dot_bytes(uint left, uint right) {
    const ivec4 matmuls = bytes_of(left) * bytes_of(right);
    return matmuls.x + matmuls.y + matmuls.z + matmuls.w;
}
#endif

// As one chain, since a GPU's dot product adds to a sum for free.
int add_bytes(int sum, uvec4 left, uvec4 right) {
    [[unroll]] for (int word = 0; word < 4; ++word)
        sum += dot_bytes(left[word], right[word]);
    return sum;
}

// `dots` are the integer sums of a group's halves. If those share a scale, only their total matters.
float add_dots(float sum, ivec2 dots, vec4 weights, vec4 inputs) {
    precise float result = fma(weights.x * inputs.x, float(in_halves ? dots.x : dots.x + dots.y), sum);
    if (in_halves) result = fma(weights.z * inputs.z, float(dots.y), result);
    if (has_offset) result = fma(weights.y, in_halves ? inputs.y : inputs.y + inputs.w, result);
    if (has_offset && in_halves) result = fma(weights.w, inputs.w, result);
    return result;
}

float add_floats(float sum, uvec4 weights, uvec4 inputs) {
    precise float result = sum;
    [[unroll]] for (int index = 0; index < 4; ++index)
        result = fma(uintBitsToFloat(weights[index]), uintBitsToFloat(inputs[index]), result);
    return result;
}

float add_group(float sum, Group weights, Group inputs) {
    if (!quantized) return add_floats(add_floats(sum, weights.low, inputs.low), weights.high, inputs.high);
    const int low = add_bytes(0, weights.low, inputs.low);
    const int high = add_bytes(in_halves ? 0 : low, weights.high, inputs.high);
    return add_dots(sum, ivec2(in_halves ? low : 0, high), weights.factors, inputs.factors);
}

// Tiles change fastest, so that the workgroups that read the same weights run at the same time.
Tile own_tile() {
    const int index = workgroup % the.tile_count;
    if (the.tiles != none) return Tiles(item_at(the.tiles, index, 12)).at[0];
    if (the.choices != none) return Tile(int(element(the.choices, index, 0)), index, 1);
    const int first = index / the.items_per_row * tile_size;
    return Tile(index % the.items_per_row, first, min(the.row_count - first, tile_size));
}

// Places past the tile's end repeat its last item.
int item_of(Tile tile, int place) {
    const int index = tile.first + min(place, tile.count - 1);
    if (the.order != none) return Ints(item_at(the.order, index, 4)).at[0];
    return the.choices != none ? index : index * the.items_per_row + tile.layer;
}

int line_of_item(int item) {
    return item / the.items_per_input;
}

Group read_inputs(int line, uint group) {
    Pieces words = Pieces(Address(line_of(the.words, line, 8 * the.matrix.groups)) + 32 * group);
    Pieces factors = Pieces(Address(line_of(the.factors, line, 4 * the.matrix.groups)) + 16 * group);
    return Group(words.at[0], words.at[1], quantized ? uintBitsToFloat(factors.at[0]) : vec4(0));
}

// Unlike min(), this lets NaN through, so that a damaged model is noticed.
float at_most(float value, float limit) {
    return value > limit ? limit : value;
}

void finish(Tile tile, int place, int column, float sum) {
    if (place >= tile.count || column >= the.matrix.outputs) return;
    const int item = item_of(tile, place);
    precise float value = sum * scale_of(the.matrix, row_of(the.matrix, tile.layer, column)) *
                          element(the.layer_scales, tile.layer, 1);
    if (the.adapter >= 0) {
        precise float lora_scale =
            lora_scale_of(the.rows, item / the.items_per_row, the.adapter) * the.adapter_scale;
        value = lora_scale == 0 ? 0 : value * lora_scale;
    }
    if (the.addends != none) value += line_of(the.addends, item, the.matrix.outputs).at[column];
    value *= element(the.item_weights, item, 1);
    value += element(the.bias, tile.layer * the.matrix.outputs + column, 0);

    const ActivationArguments activation = the.activation;
    if (activation.function >= 0) {
        value = evaluate(activation.function, at_most(value, activation.gate_limit), activation.slope);
        value = at_most(value, activation.result_limit);
    }
    if (the.ups != none) {
        const float up = at_most(line_of(the.ups, item, the.matrix.outputs).at[column], activation.up_limit);
        value *= activation.up_offset - at_most(-up, activation.up_limit);
    }
    store(line_of(the.target, item, the.target_stride), column, value, the.accumulate);
}
