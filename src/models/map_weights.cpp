#include "models/map_weights.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "formats/hf/quantized_folder.h"
#include "models/blocks/embedding_head.h"
#include "models/input_transforms.h"

namespace taruca {
namespace {

Conversion run_mapping(const HuggingFaceFolder& folder, const Architecture& architecture) {
    Conversion conversion{folder, std::string(architecture.name), {.settings = folder.checkpoint.settings}};
    conversion.result.settings.set("general.architecture", conversion.architecture);
    architecture.map(Mapping(conversion));
    map_embedding_head(conversion);
    return conversion;
}

Tensor filled_with(const Tensor& scales, const Tensor& like) {
    return computed_tensor(like.name, like.shape, [=](int64_t row, std::span<float> values) {
        const std::vector<float> all = read_floats(scales);
        for (; !values.empty(); values = values.subspan(like.row_length()), ++row)
            std::ranges::fill(values.first(like.row_length()), all[row * all.size() / like.row_count()]);
    });
}

// The one value that fills each matrix, times any scale that the model itself gives it.
Tensor value_of_each_matrix(std::string name, const Tensor& filled, const std::optional<Tensor>& own) {
    const int64_t matrices = filled.row_count() / filled.shape.at(1);
    if (own) check_shape(*own, std::vector{matrices});
    const int64_t rows = filled.shape.at(1);
    return computed_tensor(std::move(name), {matrices}, [=](int64_t, std::span<float> scales) {
        const std::vector<float> factors = own ? read_floats(*own) : std::vector<float>(matrices, 1);
        std::vector<float> first(filled.row_length());
        std::vector<float> last(filled.row_length());
        for (int64_t matrix = 0; matrix < matrices; ++matrix) {
            read_floats(filled, matrix * rows, first);
            read_floats(filled, matrix * rows + rows - 1, last);
            if (first.front() != last.back()) fail("the parts of {} must all have one scale", filled.name);
            scales[matrix] = first.front() * factors[matrix];
        }
    });
}

// A scale must go wherever its weight does, through any cutting and stacking. So the mapping runs again,
// on weights that are filled with their scales; those are the results that have changed type.
void add_scales(HuggingFaceFolder folder, const JoinedWeights& joined, const Architecture& architecture,
                Checkpoint& result) {
    for (const auto& [name, scale] : joined.scales) {
        Tensor& weight = folder.checkpoint.tensors.at(name);
        weight = filled_with(scale, weight);
    }
    const Conversion again = run_mapping(folder, architecture);
    for (const auto& [name, filled] : again.result.tensors) {
        if (filled.type == result.tensors.at(name).type) continue;
        const std::string scale_name = name.substr(0, name.rfind('.')) + ".scale";
        std::optional<Tensor> own;
        if (result.tensors.contains(scale_name)) own = result.tensors.at(scale_name);
        result.tensors.insert_or_assign(scale_name, value_of_each_matrix(scale_name, filled, own));
    }
}

// Each row of each weight in activation order becomes that order, or else just counts the columns.
Checkpoint map_columns(HuggingFaceFolder folder, const JoinedWeights& joined,
                       const Architecture& architecture, bool sorted) {
    for (const auto& [name, order] : joined.input_orders) {
        Tensor& weight = folder.checkpoint.tensors.at(name);
        weight =
            computed_tensor(name, weight.shape, [sorted, order = order](int64_t, std::span<float> values) {
                std::vector<float> row = read_floats(order);
                if (!sorted) std::iota(row.begin(), row.end(), 0.0F);
                for (; !values.empty(); values = values.subspan(row.size()))
                    std::ranges::copy(row, values.begin());
            });
    }
    return run_mapping(folder, architecture).result;
}

// Both name stored columns: `sorted` that of each mapped column's weights, and `counted` that of each input.
Tensor order_of_each_matrix(const Tensor& sorted, const Tensor& counted) {
    const int64_t inputs = sorted.row_length();
    const int64_t rows = sorted.shape.at(1);
    const auto fill = [=](int64_t matrix, std::span<float> order) {
        std::vector<float> row(inputs);
        for (; !order.empty(); order = order.subspan(inputs), ++matrix) {
            read_floats(counted, matrix * rows, row);
            std::map<float, float> places;
            for (int64_t place = 0; place < inputs; ++place) places[row[place]] = static_cast<float>(place);
            read_floats(sorted, matrix * rows, order.first(inputs));
            read_floats(sorted, matrix * rows + rows - 1, row);
            for (int64_t column = 0; column < inputs; ++column) {
                if (order[column] != row[column] || !places.contains(row[column]))
                    fail(ErrorKind::unsupported, "the parts of {} must all have one activation order",
                         sorted.name);
                order[column] = places.at(row[column]);
            }
        }
    };
    return computed_tensor(input_order_name(sorted.name), {inputs, sorted.row_count() / rows}, fill);
}

Tensor times(const Tensor& left, const Tensor& right) {
    return computed_tensor(left.name, left.shape, [=](int64_t first, std::span<float> values) {
        std::vector<float> factors(values.size());
        read_floats(left, first, values);
        read_floats(right, first, factors);
        std::ranges::transform(values, factors, values.begin(), std::multiplies());
    });
}

Tensor unsorted(const Tensor& matrix, const Tensor& order) {
    return computed_tensor(matrix.name, matrix.shape, [=](int64_t first, std::span<float> values) {
        const std::vector<float> inputs = read_floats(order);
        std::vector<float> row(inputs.size());
        for (; !values.empty(); values = values.subspan(row.size())) {
            read_floats(matrix, first++, row);
            for (size_t column = 0; column < row.size(); ++column)
                values[static_cast<size_t>(inputs[column])] = row[column];
        }
    });
}

// What a mapping works out in floats keeps no scale or order beside it, so it starts from the plain values.
void redo_floats(HuggingFaceFolder folder, const JoinedWeights& joined, const Architecture& architecture,
                 Checkpoint& result) {
    auto& weights = folder.checkpoint.tensors;
    for (const auto& [name, order] : joined.input_orders)
        weights.at(name) = unsorted(weights.at(name), order);
    for (const auto& [name, scale] : joined.scales)
        weights.at(name) = times(weights.at(name), filled_with(scale, weights.at(name)));
    const Conversion again = run_mapping(folder, architecture);
    for (const auto& [name, plain] : again.result.tensors) {
        if (Tensor& mapped = result.tensors.at(name); mapped.type == TensorType::f32) mapped = plain;
    }
}

// An order follows its weight as a scale does.
void add_input_orders(const HuggingFaceFolder& folder, const JoinedWeights& joined,
                      const Architecture& architecture, Checkpoint& result) {
    const Checkpoint counted = map_columns(folder, joined, architecture, false);
    for (const auto& [name, sorted] : map_columns(folder, joined, architecture, true).tensors) {
        const TensorType type = result.tensors.at(name).type;
        if (sorted.type == type) continue;
        if (has_gguf_id(type))
            fail(ErrorKind::unsupported,
                 "Taruca must transpose {}, so it cannot be in activation order (desc_act)", name);
        result.tensors[input_order_name(name)] = order_of_each_matrix(sorted, counted.tensors.at(name));
    }
}

}  // namespace

Checkpoint map_weights(const HuggingFaceFolder& folder, const Architecture& architecture) {
    const JoinedWeights joined = join_quantized_weights(folder);
    const HuggingFaceFolder source{folder.config, joined.checkpoint};
    Conversion conversion = run_mapping(source, architecture);
    reject_unused_companions(source.checkpoint, conversion.used_tensors);
    if (!joined.scales.empty() || !joined.input_orders.empty())
        redo_floats(source, joined, architecture, conversion.result);
    if (!joined.scales.empty()) add_scales(source, joined, architecture, conversion.result);
    if (!joined.input_orders.empty()) add_input_orders(source, joined, architecture, conversion.result);
    for (const auto& [name, tensor] : source.checkpoint.tensors) {
        if (conversion.used_tensors.contains(name) || is_outside_language_model(name)) continue;
        conversion.result.tensors.emplace(name, tensor);
    }
    conversion.result.files = folder.checkpoint.files;
    return std::move(conversion.result);
}

bool is_outside_language_model(std::string_view tensor_name) {
    return std::ranges::any_of(
        std::array{"rotary_emb.inv_freq", "vision", "visual.", "audio", "_projector", "connector.",
                   "aligner.", "vqmodel.", "model.generation_", "talker.", "token2wav.", "mlp1.",
                   "conformer.", "depthformer.", "depth_linear.", "depth_embeddings.", "codebook_offsets"},
        [&](const char* part) { return contains(tensor_name, part); });
}

}  // namespace taruca
