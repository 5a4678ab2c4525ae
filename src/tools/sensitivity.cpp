#include "tools/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/units.h"
#include "os/thread_pool.h"
#include "runtime/load/mixes.h"

namespace taruca {
namespace {

// A bit more for each weight quarters its error, so a sensitivity that is a third off costs little.
constexpr int pieces = 3;
constexpr int piece_tokens = 48;
constexpr int scored_tokens = 32;  // at the end of each piece
constexpr int usual_rank = 32;
constexpr int rank_in_a_stack = 4;

// Over the weights'. It must stand out from the rounding of inputs, which any change stirs up, and yet stay
// where the divergence is proportional to it.
float noise_power(const Checkpoint& checkpoint, const std::string& name) {
    return role_of(checkpoint, name) == TensorRole::output ? 0.01F : 0.2F;
}

Tensor random_signs(std::vector<int64_t> shape, uint32_t seed) {
    const int64_t width = shape.front();
    return computed_tensor("noise", std::move(shape), [=](int64_t row, std::span<float> values) {
        for (; !values.empty(); values = values.subspan(width), ++row) {
            // The rows' seeds are scrambled, since near ones would start alike.
            const uint64_t mixed = (uint64_t{seed} << 32 | row) * 0x9E3779B97F4A7C15;
            std::minstd_rand draw((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 >> 33);
            for (float& value : values.first(width)) value = draw() > std::minstd_rand::max() / 2 ? 1 : -1;
        }
    });
}

// Of a sample of its rows.
float mean_square(const Tensor& tensor) {
    constexpr int rows = 64;
    std::vector<float> values(tensor.row_length());
    double sum = 0;
    for (int row = 0; row < rows; ++row) {
        read_floats(tensor, tensor.row_count() * (2 * row + 1) / (2 * rows), values);
        for (const double value : values) sum += value * value;
    }
    return static_cast<float>(sum / rows / static_cast<double>(values.size()));
}

// The pieces of text, each with pages of its own. Their first tokens are fed once, with no noise: attention
// rests on them, and the quantizer takes special care of them.
class Pieces {
public:
    Pieces(Model& model, const Windows& windows) : model_(model) {
        const int length = std::min({piece_tokens, windows.length, model.context_length()});
        Batch start;
        ByKind<int> taken;
        for (int piece = 0; piece < pieces; ++piece) {
            const PageTables& tables = tables_[piece] =
                model.plan().paging().tables_in_order(length, model.capacity().pages.windowed, taken);
            for (const PageKind kind : page_kinds) taken[kind] += static_cast<int>(tables[kind].size());
            // Within one window, since the start of another is unlike anything in the middle of a text.
            const int64_t even = (std::ssize(windows.tokens) - length) * (2 * piece + 1) / (2 * pieces);
            const auto tokens =
                windows.tokens.subspan(std::min(even, round_up(even + 1, windows.length) - length));
            start.sequences.push_back({spans_of(tables)});
            start.rows.push_back(text_row(windows.first_token.value_or(tokens[0]), piece, 0, false));
            start.rows.back().saved_state = piece;
            rest_.sequences.push_back({spans_of(tables), piece});
            for (int index = 1; index < length; ++index)
                rest_.rows.push_back(text_row(tokens[index], piece, index, index >= length - scored_tokens));
            rest_.rows.back().saved_state = pieces + piece;
        }
        model.executor().run(start);
    }

    std::span<const float> logits(std::span<const float> lora_scales) {
        for (SequenceView& sequence : rest_.sequences) sequence.lora_scales = lora_scales;
        return model_.executor().run(rest_);
    }

private:
    Model& model_;
    std::array<PageTables, pieces> tables_;
    Batch rest_;
};

double log_of_total(std::span<const float> logits) {
    const float largest = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - largest);
    return largest + std::log(total);
}

}  // namespace

ModelOptions for_sensitivities(ModelOptions options) {
    options.context = piece_tokens;
    options.sequences = options.concurrent = pieces;
    options.rows = pieces * piece_tokens;
    options.output_rows = pieces * scored_tokens;
    options.speculation = Speculation::off;
    options.adapters.clear();
    return options;
}

std::vector<std::string> add_noise_adapters(Placement& placement, const Checkpoint& checkpoint) {
    Plan& plan = placement.plan;
    std::vector<std::string> names;
    for_each_field(plan.operations, [&](Linear& linear, bool) {
        const Tensor matrix = plan.matrices[linear.matrix];
        const auto stored = checkpoint.tensors.find(matrix.name);
        if (stored == checkpoint.tensors.end() || role_of(checkpoint, matrix.name) == TensorRole::exact)
            return;
        const auto adapter = static_cast<int>(std::ranges::find(names, matrix.name) - names.begin());
        if (adapter == std::ssize(names)) names.push_back(matrix.name);
        const int rank = matrix.shape.size() > 2 ? rank_in_a_stack : usual_rank;
        const auto add_factor = [&](int ranked_axis) {
            std::vector<int64_t> shape = matrix.shape;
            shape[ranked_axis] = rank;
            return plan.matrices.add(random_signs(std::move(shape), plan.matrices.size()));
        };
        const float power = noise_power(checkpoint, matrix.name) * mean_square(stored->second);
        linear.updates.push_back(
            {AdapterId{adapter}, add_factor(1), add_factor(0), std::sqrt(power / static_cast<float>(rank))});
    });
    placement.footprint = placement.backend->footprint(plan, placement.capacity);
    // For the probabilities without noise.
    placement.footprint.scratch += sizeof(float) * pieces * scored_tokens * placement.vocabulary_size();
    divide_budget(placement, {placement.vocabulary_size(), false});
    return names;
}

Sensitivities measure_sensitivities(Model& model, const Checkpoint& checkpoint,
                                    std::span<const std::string> names, const Windows& windows,
                                    const std::function<void(int64_t)>& progress) {
    Pieces text(model, windows);
    const int64_t width = model.vocabulary_size();
    const std::span<const float> clean = text.logits({});
    const int64_t rows = std::ssize(clean) / width;
    std::vector<float> probabilities(clean.size());
    for (int64_t row = 0; row < rows; ++row) {
        const double total = log_of_total(clean.subspan(row * width, width));
        for (int64_t index = row * width; index < (row + 1) * width; ++index)
            probabilities[index] = static_cast<float>(std::exp(clean[index] - total));
    }
    const auto cross_entropy = [&](std::span<const float> logits) {
        std::vector<double> losses(rows);
        model.executor().threads()->for_each(rows, [&](int64_t row, int) {
            const double total = log_of_total(logits.subspan(row * width, width));
            for (int64_t index = row * width; index < (row + 1) * width; ++index)
                losses[row] += probabilities[index] * (total - logits[index]);
        });
        return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(rows);
    };
    const double entropy = cross_entropy(clean);

    Sensitivities sensitivities;
    for (size_t adapter = 0; adapter < names.size(); ++adapter) {
        std::vector<float> scales(adapter + 1);
        scales.back() = 1;
        const double divergence = cross_entropy(text.logits(scales)) - entropy;
        if (!std::isfinite(divergence)) fail("the model gave a logit that is NaN or infinite; it is damaged");
        sensitivities[names[adapter]] =
            static_cast<float>(std::max(divergence, 1e-9) / noise_power(checkpoint, names[adapter]));
        progress(std::ssize(sensitivities));
    }
    return sensitivities;
}

}  // namespace taruca
