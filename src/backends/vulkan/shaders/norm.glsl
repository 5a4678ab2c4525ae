// Sums over a workgroup go through shared memory, in an order that no subgroup size can change.

shared float thread_sums[workgroup_size];
shared float part_sums[8];

// Every thread must call it.
float workgroup_sum(float own) {
    thread_sums[thread] = own;
    barrier();
    if (thread < 8) {
        float sum = 0;
        [[unroll]] for (int index = 0; index < workgroup_size; index += 8)
            sum += thread_sums[index + thread];
        part_sums[thread] = sum;
    }
    barrier();
    float sum = 0;
    [[unroll]] for (int part = 0; part < 8; ++part)
        sum += part_sums[part];
    return sum;
}

struct Moments {
    float mean;
    float scale;
};

// A thread's share of the sum of the values less the mean, and of that of their squares.
vec2 own_sums(Floats values, int first, int end, float mean) {
    vec2 sums = vec2(0);
    for (int start = first + thread; start < end; start += 8 * workgroup_size) {
        [[unroll]] for (int load = 0; load < 8; ++load) {
            const int index = start + load * workgroup_size;
            const float value = padded(values, index, end) - (index < end ? mean : 0);
            sums += vec2(value, value * value);
        }
    }
    return sums;
}

// Of norm.size values from `first` on. Every thread must call it, and afterwards may overwrite them.
Moments moments_of(NormArguments norm, Floats values, int first) {
    if (norm.size == 0) return Moments(0, 1);
    const int end = first + norm.size;
    const float mean = norm.centered != 0 ? workgroup_sum(own_sums(values, first, end, 0).x) / norm.size : 0;
    const float squares = workgroup_sum(own_sums(values, first, end, mean).y);
    return Moments(mean, inversesqrt(squares / norm.size + norm.epsilon));
}

float repeating(Address vector, int count, int index) {
    return Floats(vector).at[index < count ? index : index % count];
}

float normalized(NormArguments norm, Moments moments, float value, int column) {
    value = (value - moments.mean) * moments.scale;
    if (norm.weights != none) value *= repeating(norm.weights, norm.weight_count, column);
    if (norm.bias != none) value += repeating(norm.bias, norm.bias_count, column);
    return value;
}
