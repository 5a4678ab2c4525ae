#include "formats/hf/integer_folder.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "formats/hf/integer_weights.h"
#include "formats/hf/mlx_folder.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

// The output that each nibble of a word belongs to.
constexpr std::array<int, 8> awq_outputs{0, 2, 4, 6, 1, 3, 5, 7};

// The first `count` codes of each row, plus `added`, which wraps.
Tensor unpacked_codes(const Tensor& words, int bits, int64_t count, uint32_t added, bool as_awq = false) {
    if (divide_rounding_up(count * bits, 32) != words.row_length()) {
        fail("the tensor {} must hold {} zero points of {} bits for each group", words.name, count, bits);
    }
    std::vector<int64_t> shape = words.shape;
    shape.front() = count;
    return computed_tensor(words.name, shape, [=](int64_t row, std::span<float> values) {
        std::vector<std::byte> stored(words.row_bytes());
        for (; !values.empty(); values = values.subspan(count)) {
            words.read(row++, stored);
            for (int64_t index = 0; index < count; ++index) {
                values[as_awq ? index / 8 * 8 + awq_outputs[index % 8] : index] =
                    static_cast<float>((code_at(stored, bits, index) + added) % (1U << bits));
            }
        }
    });
}

// From a row for each input, with eight outputs in a word, to a row for each eight inputs, as in GPTQ.
Tensor awq_as_gptq(const Tensor& words) {
    const int64_t width = words.row_length();
    if (words.row_count() % 8 != 0) fail("the tensor {} must have a multiple of 8 rows", words.name);
    const auto read = [=](int64_t first, std::span<std::byte> bytes) {
        std::vector<uint32_t> stored(bytes.size() / 4);
        words.read(8 * first, std::as_writable_bytes(std::span(stored)));
        for (int64_t start = 0; start < std::ssize(stored); start += 8 * width) {
            for (int64_t column = 0; column < width; ++column) {
                std::array<uint32_t, 8> square{};
                for (int row = 0; row < 8; ++row) square[row] = stored[start + row * width + column];
                // Transposes the nibbles, by swapping ever smaller corners.
                for (const auto& [size, mask] : {std::pair{4, 0xFFFFU}, {2, 0x00FF00FFU}, {1, 0x0F0F0F0FU}}) {
                    for (int row = 0; row < 8; row = (row + size + 1) & ~size) {
                        const uint32_t differing = (square[row] >> 4 * size ^ square[row + size]) & mask;
                        square[row + size] ^= differing;
                        square[row] ^= differing << 4 * size;
                    }
                }
                for (int nibble = 0; nibble < 8; ++nibble)
                    std::memcpy(&bytes[4 * (start + 8 * column + awq_outputs[nibble])], &square[nibble], 4);
            }
        }
    };
    return {words.name, TensorType::f32, {8 * width, words.row_count() / 8}, read};
}

// Signed bytes, as codes that count from -128.
Tensor signed_bytes_as_words(const std::string& name, const ByteTensor& stored) {
    if (stored.shape.front() % 4 != 0)
        fail(ErrorKind::unsupported, "the tensor {} has rows of {}, but Taruca needs multiples of 32", name,
             stored.shape.front());
    Tensor words{name, TensorType::f32, stored.shape, [=](int64_t first, std::span<std::byte> bytes) {
                     stored.read(first, bytes);
                     for (std::byte& byte : bytes) byte ^= std::byte{0x80};
                 }};
    words.shape.front() /= 4;
    return words;
}

Tensor signed_zero_points(const std::string& name, const ByteTensor& stored, int bits) {
    return computed_tensor(name, stored.shape, [=](int64_t first, std::span<float> values) {
        std::vector<int8_t> points(values.size());
        stored.read(first, std::as_writable_bytes(std::span(points)));
        std::ranges::transform(points, values.begin(),
                               [=](int8_t point) { return static_cast<uint8_t>(point + (1 << (bits - 1))); });
    });
}

class IntegerJoiner {
public:
    IntegerJoiner(const HuggingFaceFolder& folder, JoinedWeights& joined)
        : source_(folder.checkpoint),
          config_(folder.config.values),
          joined_(joined),
          method_(config_.text("quantization_config.quant_method", "")) {
        for (const auto& [key, value] : config_.all()) {
            if (key.starts_with("quantization_config.") && key.ends_with(".weights.num_bits"))
                stated_bits_.insert(config_.integer(key));
        }
    }

    void join() {
        for (const auto& [name, stored] : source_.byte_tensors) {
            const std::string layer = name.substr(0, name.rfind('.'));
            const bool has_words = stored.format == ByteTensor::Format::i32;
            const bool has_bytes = stored.format == ByteTensor::Format::integer;
            if (name.ends_with(".qweight")) {
                add(gptq_or_awq(layer));
            } else if (is_mlx_folder(config_)) {
                if (has_words && name.ends_with(".weight")) add(mlx(layer));
            } else if (method_ == "compressed-tensors" && source_.tensors.contains(layer + ".weight_scale")) {
                if (has_words && name.ends_with(".weight_packed")) add(compressed(packed(layer)));
                if (has_bytes && name.ends_with(".weight"))
                    add(compressed({name, 8, signed_bytes_as_words(name, *take_integers(name))}));
            }
        }
        // AWQ keeps these where it cannot fold them into a weight, as after a GELU.
        for (const auto& [name, tensor] : joined_.checkpoint.tensors) {
            if (method_ == "awq" && name.ends_with(".scales"))
                fail(ErrorKind::unsupported,
                     "the tensor {} scales an activation, which Taruca does not support", name);
        }
    }

private:
    void add(const IntegerWeight& weight) {
        joined_.checkpoint.tensors[weight.name] = integer_tensor(weight);
        if (weight.in_activation_order) joined_.input_orders[weight.name] = input_order(weight);
    }

    std::optional<ByteTensor> take_integers(const std::string& name) {
        const auto found = source_.byte_tensors.find(name);
        if (found == source_.byte_tensors.end()) return std::nullopt;
        joined_.checkpoint.unreadable_tensors.erase(name);
        return found->second;
    }

    Tensor take_words(const std::string& name) {
        const std::optional<ByteTensor> stored = take_integers(name);
        if (!stored) fail("the model lacks the tensor {}, of 32-bit integers", name);
        return as_words(name, *stored);
    }

    Tensor take_floats(const std::string& name) {
        if (!source_.tensors.contains(name)) fail("the model lacks the tensor {}, of floats", name);
        joined_.checkpoint.tensors.erase(name);
        return source_.tensors.at(name);
    }

    // Both keep outputs fastest. A layer may differ from the config in its bits and groups, so shapes decide.
    IntegerWeight gptq_or_awq(const std::string& layer) {
        const bool is_awq = method_ == "awq";
        if (!is_awq && method_ != "gptq")
            fail(ErrorKind::unsupported,
                 "the model has {}.qweight, but config.json names neither gptq nor awq as its quant_method",
                 layer);
        const Tensor words = take_words(layer + ".qweight");
        const Tensor zeros = take_words(layer + ".qzeros");
        const Tensor scales = take_floats(layer + ".scales");
        const int64_t outputs = scales.row_length();
        const auto bits =
            static_cast<int>(is_awq ? 4 : std::clamp<int64_t>(32 * zeros.row_length() / outputs, 1, 8));
        if (words.shape.size() != 2 || words.row_length() * (is_awq ? 8 : 1) != outputs) {
            fail("the tensor {} has the shape {}, which does not suit {} outputs", words.name,
                 format_shape(words.shape), outputs);
        }
        // GPTQ's first format stores each zero point less one.
        const bool is_v2 = config_.text("quantization_config.checkpoint_format", "") == "gptq_v2" ||
                           config_.text("quantization_config.format", "") == "gptq_v2";
        IntegerWeight weight{
            .name = layer + ".weight",
            .bits = bits,
            .words = transposed(is_awq ? awq_as_gptq(words) : words),
            .scales = transposed(scales),
            .zero_points = transposed(unpacked_codes(zeros, bits, outputs, is_awq || is_v2 ? 0 : 1, is_awq)),
            .group_size = config_.integer("quantization_config.group_size", 0),
            .groups = take_integers(layer + ".g_idx")};
        weight.in_activation_order = weight.groups && scales.row_count() > 1 &&
                                     config_.flag("quantization_config.desc_act", true) &&
                                     !config_.flag("quantization_config.static_groups", false);
        drop_idle_bias(layer + ".bias");
        return weight;
    }

    // AutoGPTQ gave every layer a bias, and experts can have none.
    void drop_idle_bias(const std::string& name) {
        if (!contains(name, ".experts.") || !source_.tensors.contains(name)) return;
        const auto is_zero = [](float value) { return value == 0; };
        if (std::ranges::all_of(read_floats(source_.tensors.at(name)), is_zero)) take_floats(name);
    }

    IntegerWeight packed(const std::string& layer) {
        IntegerWeight weight{layer + ".weight", 0, take_words(layer + ".weight_packed")};
        const std::optional<ByteTensor> shape = take_integers(layer + ".weight_shape");
        // Reading each shape would be a seek for each of a large mixture's 70,000 matrices.
        if (stated_bits_ == std::set<int64_t>{4} || stated_bits_ == std::set<int64_t>{8}) {
            weight.bits = static_cast<int>(*stated_bits_.begin());
            return weight;
        }
        int64_t inputs = 0;
        if (shape && shape->shape == std::vector<int64_t>{std::ssize(weight.words.shape)}) {
            const int size = ByteTensor::value_bytes(shape->format);
            std::vector<std::byte> sizes(shape->shape.front() * size);
            shape->read(0, sizes);
            std::memcpy(&inputs, &sizes[sizes.size() - size], size);
        }
        const int64_t row_bits = 32 * weight.words.row_length();
        if (inputs <= 0 || row_bits % inputs != 0 || !stated_bits_.contains(row_bits / inputs))
            fail("{}.weight_shape does not make codes of any num_bits in config.json", layer);
        weight.bits = static_cast<int>(std::min<int64_t>(row_bits / inputs, 32));
        return weight;
    }

    IntegerWeight compressed(IntegerWeight weight) {
        weight.scales = take_floats(weight.name + "_scale");
        weight.groups = take_integers(weight.name + "_g_idx");
        weight.in_activation_order = weight.groups.has_value();
        const std::string name = weight.name + "_zero_point";
        const std::optional<ByteTensor> zeros = take_integers(name);
        if (!zeros || weight.words.shape.size() < 2 || weight.bits > 8) return weight;
        // Packed ones run down each column.
        weight.zero_points = zeros->format == ByteTensor::Format::integer
                                 ? signed_zero_points(name, *zeros, weight.bits)
                                 : transposed(unpacked_codes(transposed(as_words(name, *zeros)), weight.bits,
                                                             weight.words.shape[1], 0));
        return weight;
    }

    IntegerWeight mlx(const std::string& layer) {
        const int64_t bits =
            config_.integer("quantization." + layer + ".bits", config_.integer("quantization.bits"));
        return {.name = layer + ".weight",
                .bits = static_cast<int>(std::clamp<int64_t>(bits, 0, 32)),
                .words = take_words(layer + ".weight"),
                .scales = take_floats(layer + ".scales"),
                .biases = take_floats(layer + ".biases")};
    }

    const Checkpoint& source_;
    const Settings& config_;
    JoinedWeights& joined_;
    std::string_view method_;
    std::set<int64_t> stated_bits_;
};

}  // namespace

void join_integer_weights(const HuggingFaceFolder& folder, JoinedWeights& joined) {
    IntegerJoiner(folder, joined).join();
}

}  // namespace taruca
