// The operations that take one pass over each row.
#include <algorithm>
#include <cmath>

#include "backends/cpu/step.h"
#include "plan/peer.h"
#include "tensor/hadamard.h"

namespace taruca::cpu {
namespace {

void store(const Kernels& kernels, std::span<const float> values, float* output, bool accumulate) {
    if (accumulate) {
        kernels.add_scaled(values.data(), 1, static_cast<int>(values.size()), output);
    } else {
        std::ranges::copy(values, output);
    }
}

void look_up(const Step& step, const Embed& embed, const Row& row, std::span<float> values) {
    const int key = embed.by_position ? row.position[embed.axis] : row.token;
    if (embed.given_offset && !row.embedding.empty()) {
        const auto rest = row.embedding.subspan(std::min<size_t>(*embed.given_offset, row.embedding.size()));
        std::fill(std::copy_n(rest.begin(), std::min(rest.size(), values.size()), values.begin()),
                  values.end(), 0.0F);
    } else if (embed.table && key >= 0) {
        const Matrix& table = step.weights[*embed.table];
        assert(key < table.outputs);
        table.kernels.read_column(table.strip(0, key / table.strip_columns), table.inputs,
                                  key % table.strip_columns, values.data());
        if (embed.undone) {
            hadamard_transform(values, embed.undone->hadamard_size);
            if (const float* signs = step.vector(embed.undone->signs))
                std::transform(values.begin(), values.end(), signs, values.begin(), std::multiplies());
        }
        if (embed.scale != 1) step.workspace.kernels.scale(values.data(), embed.scale, table.inputs);
    } else {
        std::ranges::fill(values, 0.0F);
    }
}

// `scratch` has room for the gate's row.
void apply_gate(const Kernels& kernels, Function function, std::span<const float> gates,
                std::span<float> values, float* scratch) {
    const auto count = static_cast<int>(gates.size());
    if (gates.size() == values.size())
        return kernels.activate({function}, gates.data(), values.data(), count, values.data());
    kernels.activate({function}, gates.data(), nullptr, count, scratch);
    const int run = static_cast<int>(values.size()) / count;
    for (int gate = 0; gate < count; ++gate) kernels.scale(&values[gate * run], scratch[gate], run);
}

}  // namespace

void normalize(const Step& step, const Norm& norm, std::span<const float> values, float* output,
               int64_t column) {
    for (size_t first = 0; first < values.size(); first += norm.size) {
        const auto part_of = [&](std::optional<VectorId> id) {
            return id ? step.weights[*id] + (column + first) % step.weights.length(*id) : nullptr;
        };
        step.workspace.kernels.normalize(
            {norm.size, norm.epsilon, norm.centered, part_of(norm.weights), part_of(norm.bias)},
            &values[first], output + first);
    }
}

int64_t scratch_bytes(const Sizes& sizes, const Embed& embed) {
    return sizes.thread_rows_bytes(sizes.plan.width(embed.output));
}

void run(Step& step, const Embed& embed) {
    const Rows output = step.rows(embed.output);
    const Rows scratch = step.workspace.thread_rows(output.width);
    step.workspace.for_each_row(output.count, [&](int row, int thread) {
        look_up(step, embed, step.batch.rows[row], scratch.whole(thread));
        store(step.workspace.kernels, scratch.whole(thread), output[row], embed.accumulate);
    });
}

int64_t scratch_bytes(const Sizes& sizes, const Combine& combine) {
    return 2 * sizes.thread_rows_bytes(sizes.plan.columns(combine).count);
}

void run(Step& step, const Combine& combine) {
    const Kernels& kernels = step.workspace.kernels;
    const Combine::Columns columns = step.plan.columns(combine);
    const Rows input = step.rows(combine.input.value);
    const Rows output = step.rows(combine.output);
    const Rows results = step.workspace.thread_rows(columns.count);
    const Rows gates = step.workspace.thread_rows(columns.count);
    const float scale = combine.scale * (combine.learned_scale ? *step.weights[*combine.learned_scale] : 1);
    step.workspace.for_each_row(input.count, [&](int row, int thread) {
        const auto taken = input.whole(row).subspan(columns.from, columns.count);
        float* const values = results[thread];
        if (combine.input.norm) {
            normalize(step, *combine.input.norm, taken, values);
        } else {
            std::ranges::copy(taken, values);
        }
        const float factor =
            combine.adapter ? scale * step.batch.lora_scale(step.batch.rows[row], *combine.adapter) : scale;
        if (factor != 1) kernels.scale(values, factor, columns.count);
        if (combine.soft_cap != 0) kernels.soft_cap(values, combine.soft_cap, columns.count);
        if (combine.gate) {
            apply_gate(kernels, combine.gate->function, step.rows(combine.gate->value).whole(row),
                       results.whole(thread), gates[thread]);
        }
        store(kernels, results.whole(thread), output[row] + columns.to, combine.accumulate);
    });
}

int64_t scratch_bytes(const Sizes& sizes, const Blend& blend) {
    return sizes.thread_rows_bytes(std::ssize(blend.sources));
}

void run(Step& step, const Blend& blend) {
    const Kernels& kernels = step.workspace.kernels;
    const Rows output = step.rows(blend.output);
    const Rows scratch = step.workspace.thread_rows(std::ssize(blend.sources));
    step.workspace.for_each_row(output.count, [&](int row, int thread) {
        float* const weights = scratch[thread];
        const auto source = [&](int index) { return step.rows(blend.sources[index])[row]; };
        for (int index = 0; index < scratch.width; ++index)
            weights[index] =
                blend.scale * kernels.dot_product(step.weights[blend.query], source(index), output.width);
        kernels.softmax(weights, scratch.width);
        std::fill_n(output[row], output.width, 0.0F);
        for (int index = 0; index < scratch.width; ++index)
            kernels.add_scaled(source(index), weights[index], output.width, output[row]);
    });
}

int64_t scratch_bytes(const Sizes& /*sizes*/, const Clip& /*clip*/) {
    return 0;
}

void run(Step& step, const Clip& clip) {
    const Kernels& kernels = step.workspace.kernels;
    const Rows values = step.rows(clip.value);
    step.workspace.for_each_row(values.count, [&](int row, int) {
        if (clip.weights)
            kernels.activate({Function::identity}, step.weights[*clip.weights], values[row], values.width,
                             values[row]);
        for (float* part = values[row]; part < values[row] + values.width; part += clip.size) {
            const float length = std::sqrt(kernels.dot_product(part, part, clip.size));
            kernels.scale(part, clip.factor(step.batch.rows[row], length), clip.size);
        }
    });
}

int64_t scratch_bytes(const Sizes& /*sizes*/, const Steer& /*steer*/) {
    return 0;
}

void run(Step& step, const Steer& steer) {
    const Rows output = step.rows(steer.output);
    step.workspace.for_each_row(output.count, [&](int row, int) {
        const float lora_scale = step.batch.lora_scale(step.batch.rows[row], steer.adapter);
        if (lora_scale == 0) return;
        step.workspace.kernels.add_scaled(step.weights[steer.direction], lora_scale, output.width,
                                          output[row]);
    });
}

int64_t scratch_bytes(const Sizes& /*sizes*/, const KeepOutputRows& /*keep*/) {
    return 0;
}

void run(Step& step, const KeepOutputRows& keep) {
    for (const ValueId value : keep.values) {
        const Rows all = step.rows(value);
        for (int row = 0, kept = 0; row < all.count; ++row) {
            if (!step.batch.rows[row].wants_logits) continue;
            if (kept != row) std::copy_n(all[row], all.width, all[kept]);
            ++kept;
        }
    }
    std::erase_if(step.batch.rows, [](const Row& row) { return !row.wants_logits; });
}

int64_t scratch_bytes(const Sizes& /*sizes*/, const Exchange& /*exchange*/) {
    return 0;
}

void run(Step& step, const Exchange& exchange) {
    exchange_with_peer(exchange, step.batch, [&](ValueId value) {
        return std::span(step.rows(value).data, step.batch.rows.size() * step.plan.width(value));
    });
}

}  // namespace taruca::cpu
