#include "runtime/identity.h"

#include <algorithm>

#include "os/file.h"
#include "os/thread_pool.h"
#include "runtime/arithmetic_version.h"
#include "runtime/load/quantizer_version.h"

namespace taruca {
namespace {

constexpr int64_t piece_bytes = 1 << 20;

void add_setting(Hasher& hasher, const auto& value) {
    using Value = std::decay_t<decltype(value)>;
    if constexpr (std::is_arithmetic_v<Value>) {
        hasher.add(value);
    } else if constexpr (std::is_same_v<Value, Settings::Texts>) {
        for (const std::string& text : value) hasher.add_all(text);
    } else {
        hasher.add_all(value);
    }
}

// All of it but its tensors.
void add_plan(Hasher& hasher, const Plan& plan) {
    const auto add = [&]<class Field>(const Field& field, bool /*is_written*/) {
        if constexpr (std::is_arithmetic_v<Field> || std::is_enum_v<Field>) hasher.add(field);
        if constexpr (requires { field.has_value(); }) hasher.add(field.has_value());
        if constexpr (requires { field.size(); }) hasher.add(field.size());
        if constexpr (requires { field.index(); }) hasher.add(field.index());
    };
    for_each_field(plan.operations, add);
    for (const Value& value : plan.values) hasher.add(value.width);
    for (const Rope& rope : plan.ropes) for_each_field(rope, add);
    for (const Cache& cache : plan.caches) for_each_field(cache, add);
    for (const RecurrentState& state : plan.states) for_each_field(state, add);
}

}  // namespace

Identity::Identity(const Settings& settings, const Plan& plan, const ModelOptions& options) {
    Hasher hasher;
    for (const auto& [key, value] : settings.all()) {
        // Pages are found by token ids, and a model's name changes nothing.
        if (key.starts_with("tokenizer.") || (key.starts_with("general.") && key != "general.architecture"))
            continue;
        hasher.add_all(key).add(value.index());
        std::visit([&](const auto& one) { add_setting(hasher, one); }, value);
    }
    add_plan(hasher, plan);
    hasher.add(options.cache_type).add(options.split.value_or(Split::layer)).add_all(options.rank_shares);
    // These and the size of the GPU's share settle which layers a page has first.
    hasher.add(options.overrides.gpu_layers.value_or(-1));
    for (const auto& [pattern, on_gpu] : options.overrides.tensors) hasher.add_all(pattern).add(on_gpu);
    if (options.quantize) hasher.add_all(options.quantize->mix).add(quantizer_version);
    if (options.quantize && options.quantize->calibration)
        hasher.add_all(read_file(*options.quantize->calibration));

    tensors_.assign(plan.matrices.begin(), plan.matrices.end());
    tensors_.insert(tensors_.end(), plan.vectors.begin(), plan.vectors.end());
    for (const Tensor& tensor : tensors_) hasher.add_all(tensor.name).add(tensor.type).add_all(tensor.shape);
    description_ = hasher.finish();
}

void Identity::add_device(const BackendFacts& backend, const Footprint& footprint) {
    Hasher hasher;
    hasher.add(description_).add_all(backend.family).add_all(backend.variant).add(footprint.page);
    if (footprint.device) hasher.add(footprint.device->fixed).add(footprint.device->page);
    description_ = hasher.finish();
}

Digest Identity::digest(ThreadPool* threads) const {
    struct Piece {
        const Tensor* tensor;
        int64_t first_row;
        int64_t rows;
    };
    std::vector<Piece> pieces;
    for (const Tensor& tensor : tensors_) {
        const int64_t rows = std::max<int64_t>(piece_bytes / tensor.row_bytes(), 1);
        for (int64_t row = 0; row < tensor.row_count(); row += rows) {
            pieces.push_back({&tensor, row, std::min(rows, tensor.row_count() - row)});
        }
    }
    ThreadPool alone(1);
    ThreadPool& pool = threads != nullptr ? *threads : alone;
    std::vector<std::vector<std::byte>> buffers(pool.size());
    std::vector<Digest> digests(pieces.size());
    pool.for_each(std::ssize(pieces), [&](int64_t index, int thread) {
        const Piece& piece = pieces[index];
        buffers[thread].resize(piece.rows * piece.tensor->row_bytes());
        piece.tensor->read(piece.first_row, buffers[thread]);
        digests[index] = Hasher().add_bytes(buffers[thread]).finish();
    });
    return Hasher().add(arithmetic_version).add(description_).add_all(digests).finish();
}

}  // namespace taruca
