#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/units.h"
#include "formats/gguf/gguf_writer.h"
#include "os/thread_pool.h"
#include "quant/fit_blocks.h"
#include "tools/convert.h"

namespace taruca {
namespace {

constexpr int64_t sample_runs = 4;
constexpr int64_t run_rows = 8;

struct Option {
    TensorType type;
    int64_t bytes;
    double loss;
};

struct Choice {
    std::string name;
    double sensitivity = 0;
    std::vector<Option> options;
    Option chosen;
};

// How much a matrix's relative error harms the logits, beside the others of its layer. The output matrix and
// the embedding count against all the layers together. A matrix's size plays no part, so small ones get
// more bits.
double estimated_sensitivity(TensorRole role, double layers) {
    switch (role) {
        case TensorRole::output:
            return 2 * layers;
        case TensorRole::embedding:
            return 0.2 * layers;
        case TensorRole::query:
        case TensorRole::key:
            return 0.4;
        case TensorRole::gate_or_up:
            return 1.2;
        case TensorRole::fused_qkv:
        case TensorRole::down:
            return 1.7;
        default:
            return 1;
    }
}

// A quantized matrix takes its inputs in 8 bits, with one scale for each of its blocks. A few large columns
// thus drown the others in a long block. Gives the power of that noise for each column.
std::vector<float> input_noise(std::span<const float> importance, int block_values) {
    std::vector<float> noise;
    for (; !importance.empty(); importance = importance.subspan(block_values))
        noise.insert(noise.end(), block_values,
                     std::ranges::max(importance.first(block_values)) / (12 * 127 * 127));
    return noise;
}

// Columns far larger than the usual are nearly constant: they multiply errors, but carry little signal.
float largest_signal(std::vector<float> importance) {
    const auto median = importance.begin() + std::ssize(importance) / 2;
    std::ranges::nth_element(importance, median);
    return 16 * *median;
}

// The error's share of the power of the matrix's outputs, were its inputs independent. A measured sensitivity
// knows which inputs are signal, and wants the share of the weights' own power.
double relative_error(const Tensor& tensor, const Tensor& converted, const Quantizer& quantizer) {
    const bool is_measured = quantizer.calibration().sensitivities.contains(tensor.name);
    const int64_t rows = std::min(run_rows, tensor.row_count());
    std::vector<float> values(rows * tensor.row_length());
    std::vector<float> rounded(values.size());
    double error = 0;
    double power = 0;
    for (int64_t run = 0; run < sample_runs; ++run) {
        const int64_t first = (tensor.row_count() - rows) * (2 * run + 1) / (2 * sample_runs);
        const std::vector<float> costs = quantizer.importance_of(tensor)(first / tensor.shape[1]);
        const std::vector<float> importance = quantizer.importance_of(tensor, false)(first / tensor.shape[1]);
        read_floats(tensor, first, values);
        read_floats(converted, first, rounded);
        const std::vector<float> noise = input_noise(importance, type_info(converted.type).block_values);
        const float signal = largest_signal(importance);
        for (size_t index = 0; index < values.size(); ++index) {
            const size_t column = index % importance.size();
            const double value = values[index];
            const double miss = rounded[index] - value;
            error += costs[column] * miss * miss + noise[column] * value * value;
            power += (is_measured ? 1 : std::min(importance[column], signal)) * value * value;
        }
    }
    return power > 0 ? error / power : 0;
}

std::vector<Option> list_options(const Tensor& tensor, const Quantizer& quantizer, double weight) {
    const auto bytes_of = [](const Tensor& form) { return round_up(form.bytes(), 32); };
    std::vector<Option> options{{tensor.type, bytes_of(tensor), 0}};
    for (const TensorType type : fitted_types) {
        if (tensor.row_length() % type_info(type).block_values != 0) continue;
        const Tensor converted = quantizer.convert(tensor, type, false);
        if (converted.bytes() >= tensor.bytes()) continue;
        options.push_back({type, bytes_of(converted), weight * relative_error(tensor, converted, quantizer)});
    }
    return options;
}

// One measurement is often off by half, so each gives way to the median of its kind in the nearest layers.
// Only one that is far above those is believed.
Sensitivities steadied(const Sensitivities& measured) {
    constexpr std::string_view prefix = "blk.";
    constexpr int reach = 2;
    constexpr float max_cut = 8;
    Sensitivities result = measured;
    for (auto& [name, sensitivity] : result) {
        if (!name.starts_with(prefix)) continue;
        int16_t layer = 0;
        const std::string_view kind =
            std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer).ptr;
        std::vector<float> around{sensitivity};
        for (int step = 1; step <= reach; ++step) {
            const auto before = measured.find(fmt::format("{}{}{}", prefix, layer - step, kind));
            const auto after = measured.find(fmt::format("{}{}{}", prefix, layer + step, kind));
            if (before != measured.end() && after != measured.end())
                around.insert(around.end(), {before->second, after->second});
        }
        std::ranges::sort(around);
        sensitivity = std::max(around[around.size() / 2], sensitivity / max_cut);
    }
    return result;
}

// Estimates stand in for what was not measured, on the same scale: the embedding, and MTP layers.
void set_sensitivities(std::vector<Choice>& choices, const Checkpoint& checkpoint,
                       const Sensitivities& measured) {
    double layers = 1;
    for (const auto& [name, tensor] : checkpoint.tensors)
        layers += name.ends_with(".attn_norm.weight") ? 1 : 0;
    std::vector<double> ratios;
    for (Choice& choice : choices) {
        choice.sensitivity = estimated_sensitivity(role_of(checkpoint, choice.name), layers);
        if (const auto own = measured.find(choice.name); own != measured.end())
            ratios.push_back(own->second / choice.sensitivity);
    }
    if (ratios.empty()) return;
    std::ranges::sort(ratios);
    const double scale = ratios[ratios.size() / 2];
    for (Choice& choice : choices) {
        const auto own = measured.find(choice.name);
        choice.sensitivity = own != measured.end() ? own->second : scale * choice.sensitivity;
        // It was measured only as the output matrix.
        if (own != measured.end() && choice.name == "token_embd.weight")
            choice.sensitivity += scale * estimated_sensitivity(TensorRole::embedding, layers);
    }
}

// Makes the one change that fits and saves the most loss for its bytes. False if there is none.
bool upgrade(std::vector<Choice>& choices, int64_t& room) {
    Choice* best = nullptr;
    Option best_option{};
    double best_rate = 0;
    for (Choice& choice : choices) {
        for (const Option& option : choice.options) {
            const int64_t cost = option.bytes - choice.chosen.bytes;
            const double rate =
                (choice.chosen.loss - option.loss) / static_cast<double>(std::max<int64_t>(cost, 1));
            if (cost > room || rate <= best_rate) continue;
            std::tie(best, best_option, best_rate) = std::tuple(&choice, option, rate);
        }
    }
    if (best == nullptr) return false;
    room -= best_option.bytes - best->chosen.bytes;
    best->chosen = best_option;
    return true;
}

}  // namespace

TypesByName types_within(uint64_t bytes, const Checkpoint& checkpoint, const Quantizer& quantizer,
                         const TypesByName& fixed, int threads) {
    std::vector<Choice> choices;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (role_of(checkpoint, name) != TensorRole::exact && !fixed.contains(name))
            choices.push_back({name});
    }
    set_sensitivities(choices, checkpoint, steadied(quantizer.calibration().sensitivities));
    ThreadPool(threads).for_each(std::ssize(choices), [&](int64_t index, int) {
        Choice& choice = choices[index];
        choice.options = list_options(checkpoint.tensors.at(choice.name), quantizer, choice.sensitivity);
        choice.chosen = std::ranges::min(choice.options, {}, &Option::bytes);
    });

    Checkpoint smallest = checkpoint;
    for (const auto& [name, type] : fixed) smallest.tensors.at(name).type = type;
    for (const Choice& choice : choices) smallest.tensors.at(choice.name).type = choice.chosen.type;
    const uint64_t min = gguf_bytes(smallest);
    if (min > bytes)
        fail("the model cannot fit in {}; the least is {}", format_size(bytes), format_size(min));
    for (auto room = static_cast<int64_t>(bytes - min); upgrade(choices, room);) continue;

    TypesByName types = fixed;
    for (const Choice& choice : choices) types[choice.name] = choice.chosen.type;
    return types;
}

}  // namespace taruca
