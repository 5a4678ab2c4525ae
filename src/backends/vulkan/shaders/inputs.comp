#version 460
#define ARGUMENTS InputArguments
#include "common.glsl"
#include "norm.glsl"

shared uint peaks[workgroup_size];  // magnitudes as bits, which puts NaN above all others

mat4 sixteen_of(Floats values, int sixteen) {
    mat4 result;
    [[unroll]] for (int index = 0; index < 16; ++index)
        result[index / 4][index % 4] = padded(values, 16 * sixteen + index, the.width);
    return result;
}

void run() {
    const int parts = divide_rounding_up(the.width, 16 * workgroup_size);
    const int item = workgroup / parts;
    const int sixteen = workgroup % parts * workgroup_size + thread;
    Floats source = line_of(the.source, item, the.stride);
    Pieces pieces = Pieces(line_of(the.words, item, 8 * the.groups));
    mat4 values = sixteen_of(source, sixteen);
    const Moments moments = moments_of(the.norm, source, 0);
    [[unroll]] for (int word = 0; word < 4; ++word) {
        const bvec4 real = lessThan(16 * sixteen + 4 * word + ivec4(0, 1, 2, 3), ivec4(the.width));
        values[word] = mix(vec4(0), (values[word] - moments.mean) * moments.scale, real);
    }
    if (the.norm.weights != none)
        values = matrixCompMult(values, sixteen_of(Floats(the.norm.weights), sixteen));
    if (the.norm.bias != none) values += sixteen_of(Floats(the.norm.bias), sixteen);
    if (the.block == 0) {
        [[unroll]] for (int piece = 0; piece < 4; ++piece) {
            if (4 * sixteen + piece < 2 * the.groups)
                pieces.at[4 * sixteen + piece] = floatBitsToUint(values[piece]);
        }
        return;
    }

    uint peak = 0;
    [[unroll]] for (int index = 0; index < 16; ++index)
        peak = max(peak, floatBitsToUint(values[index / 4][index % 4]) & 0x7FFFFFFFu);
    peaks[thread] = peak;
    barrier();
    if (sixteen >= 2 * the.groups) return;
    const int sharers = the.block / 16;
    for (int other = 0; other < sharers; ++other) peak = max(peak, peaks[thread - thread % sharers + other]);
    const float largest = uintBitsToFloat(peak);
    const float scale = largest / 127;
    const float inverse = largest > 1e-30 ? 127 / largest : 0;
    uvec4 words;
    int sum = 0;
    [[unroll]] for (int word = 0; word < 4; ++word) {
        const ivec4 levels = ivec4(roundEven(values[word] * inverse));
        const uvec4 bytes = uvec4(levels & 0xFF) << uvec4(0, 8, 16, 24);
        words[word] = bytes.x | bytes.y | bytes.z | bytes.w;
        sum += levels.x + levels.y + levels.z + levels.w;
    }
    pieces.at[sixteen] = words;
    WordPairs(line_of(the.factors, item, 4 * the.groups)).at[sixteen] =
        floatBitsToUint(vec2(scale, scale * sum));
}
