// Sums over a workgroup go through shared memory, in an order that no subgroup size can change.

shared float thread_sums[workgroup_size];
shared float part_sums[8];

// Every thread must call it.
float workgroup_sum(float own) {
    thread_sums[thread] = own;
    barrier();
    if (thread < 8) {
        float sum = 0;
        [[unroll]] for (int index = 0; index < workgroup_size; index += 8) sum += thread_sums[index + thread];
        part_sums[thread] = sum;
    }
    barrier();
    float sum = 0;
    [[unroll]] for (int part = 0; part < 8; ++part) sum += part_sums[part];
    return sum;
}

struct Moments {
    float mean;
    float scale;
};

// Of norm.size values from `first` on. Every thread must call it, and afterwards may overwrite them.
Moments moments_of(NormArguments norm, Floats values, int first) {
    Moments moments = Moments(0, 1);
    if (norm.size == 0) return moments;
    if (norm.centered != 0) {
        float sum = 0;
        EACH(index, norm.size) sum += values.at[first + index];
        moments.mean = workgroup_sum(sum) / norm.size;
    }
    float squares = 0;
    EACH(index, norm.size) {
        const float value = values.at[first + index] - moments.mean;
        squares += value * value;
    }
    moments.scale = inversesqrt(workgroup_sum(squares) / norm.size + norm.epsilon);
    return moments;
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
