#include "formats/hf/quantized_folder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/half.h"
#include "base/strings.h"
#include "base/units.h"
#include "formats/hf/integer_folder.h"
#include "formats/hf/mlx_folder.h"
#include "tensor/quantize.h"
#include "tensor/tensor_transforms.h"

namespace taruca {
namespace {

using Format = ByteTensor::Format;

constexpr std::string_view config_prefix = "quantization_config.";

// These serve only programs that round a layer's inputs or its cache to 8 or 4 bits.
constexpr auto activation_scales = std::to_array<std::string_view>(
    {"input_scale", "input_global_scale", "activation_scale", "input_zero_point", ".k_scale", ".v_scale",
     ".q_scale", ".kv_scale", ".prob_scale"});

float byte_value(Format format, uint8_t bits) {
    if (format == Format::e5m2) return half_to_float(bits << 8);
    if (format != Format::e4m3) return std::ldexp(1.0F, bits - 127);  // a bare byte is an exponent too
    if ((bits & 0x7F) == 0x7F) return NAN;
    // Seven places up, E4M3's fields are a half's, but for the exponent's bias.
    return half_to_float((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
}

int64_t product(std::span<const int64_t> sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

std::vector<std::byte> read_rows(const ByteTensor& tensor, int64_t first, int64_t count) {
    std::vector<std::byte> bytes(count * tensor.shape.front());
    tensor.read(first, bytes);
    return bytes;
}

Tensor widened(const std::string& name, const ByteTensor& tensor) {
    std::array<float, 256> table{};
    for (int bits = 0; bits < 256; ++bits) table[bits] = byte_value(tensor.format, bits);
    return {name, TensorType::f32, tensor.shape, [=](int64_t first, std::span<std::byte> bytes) {
                const int64_t rows = std::ssize(bytes) / 4 / tensor.shape.front();
                std::byte* next = bytes.data();
                for (const std::byte bits : read_rows(tensor, first, rows)) {
                    std::memcpy(next, &table[static_cast<uint8_t>(bits)], 4);
                    next += 4;
                }
            }};
}

Tensor narrowed(const Tensor& weight) {
    const bool fills_blocks = weight.shape.size() > 1 && weight.row_length() % 32 == 0;
    return fills_blocks ? converted(weight, TensorType::q8_0) : weight;
}

// How one axis of a weight divides among the scales.
struct Blocks {
    int64_t count;
    int64_t length;
};

std::optional<Blocks> divide_axis(int64_t size, int64_t count, std::optional<int64_t> configured) {
    if (configured && *configured > 0 && (size - 1) / *configured + 1 == count) {
        return Blocks{count, *configured};
    }
    if (count > 0 && size % count == 0) return Blocks{count, size / count};
    return std::nullopt;
}

// Rows and then columns, which is needed only where the last block is cut short.
std::optional<int64_t> configured_block(const Settings& config, int axis) {
    for (const auto& [key, value] : config.all()) {
        const auto* sizes = std::get_if<Settings::Integers>(&value);
        if (sizes == nullptr || sizes->size() != 2 || !key.starts_with(config_prefix)) continue;
        if (key.ends_with("weight_block_size") || key.ends_with("weights.block_structure"))
            return (*sizes)[axis];
    }
    return std::nullopt;
}

// One scale for the whole weight, for each matrix, for each row, or for each block of rows and columns.
Tensor scaled(const Tensor& weight, const Tensor& scales, const Settings& config) {
    const int64_t total = scales.value_count();
    const int64_t rows = weight.shape.size() > 1 ? weight.shape[1] : 1;
    const int64_t matrices = weight.row_count() / rows;
    int64_t across = scales.shape.size() < weight.shape.size() ? 1 : scales.shape[0];
    if (scales.shape.size() == 4 && weight.shape.size() == 2) across = scales.shape[1];  // [1, x, 1, y]
    const int64_t down = total == 1 ? 1 : total / matrices / across;
    const auto row_blocks = divide_axis(rows, down, configured_block(config, 0));
    const auto column_blocks = divide_axis(weight.row_length(), across, configured_block(config, 1));
    if (!row_blocks || !column_blocks || (total != 1 && total != matrices * down * across)) {
        fail("the tensor {} has the shape {}, which does not divide {} {} into blocks", scales.name,
             format_shape(scales.shape), weight.name, format_shape(weight.shape));
    }
    return computed_tensor(weight.name, weight.shape, [=](int64_t first, std::span<float> values) {
        const auto place = [&](int64_t row) {
            return total == 1 ? 0 : (row / rows * down + row % rows / row_blocks->length) * across;
        };
        const int64_t width = weight.row_length();
        read_floats(weight, first, values);
        const int64_t count = std::ssize(values) / width;
        const int64_t start = place(first) - place(first) % scales.row_length();
        std::vector<float> factors(round_up(place(first + count - 1) + across - start, scales.row_length()));
        read_floats(scales, start / scales.row_length(), factors);
        for (int64_t row = 0; row < count; ++row) {
            for (int64_t block = 0; block < across; ++block) {
                const float factor = factors[place(first + row) - start + block];
                const int64_t end = std::min(width, (block + 1) * column_blocks->length);
                for (int64_t column = block * column_blocks->length; column < end; ++column) {
                    values[row * width + column] *= factor;
                }
            }
        }
    });
}

// A folder has neighbours in one byte. GGUF has a run's first half in the low nibbles, and then the rest.
std::byte* regroup_nibbles(std::span<const std::byte> run, std::byte* next) {
    const auto code = [&](size_t index) { return (run[index / 2] >> (index % 2 * 4)) & std::byte{0xF}; };
    for (size_t index = 0; index < run.size(); ++index) *next++ = code(index) | code(index + run.size()) << 4;
    return next;
}

// Both types have a block's scales and then its codes. `codes` may have a row for each scale, as in gpt-oss.
Tensor four_bit(const std::string& name, const ByteTensor& codes, const ByteTensor& scales) {
    const TensorType type = scales.format == Format::e4m3 ? TensorType::nvfp4 : TensorType::mxfp4;
    const int64_t run_bytes = type == TensorType::nvfp4 ? 8 : 16;
    const int64_t runs = type_info(type).block_values / 2 / run_bytes;  // in a block
    const int64_t row_scales = scales.shape.front();
    Tensor tensor{name, type, scales.shape};
    tensor.shape.front() *= 2 * run_bytes;
    const bool rows_match = codes.shape.front() == run_bytes || codes.shape.front() == row_scales * run_bytes;
    if (!rows_match || product(codes.shape) != product(scales.shape) * run_bytes || row_scales % runs != 0) {
        fail("the tensor {} has codes {} and scales {}, which do not make whole {} blocks of {} values", name,
             format_shape(codes.shape), format_shape(scales.shape), type_info(type).name,
             type_info(type).block_values);
    }
    tensor.read = [=, row_bytes = tensor.row_bytes()](int64_t first, std::span<std::byte> bytes) {
        const int64_t count = std::ssize(bytes) / row_bytes;
        const int64_t code_rows = row_scales * run_bytes / codes.shape.front();
        const std::vector<std::byte> nibbles = read_rows(codes, first * code_rows, count * code_rows);
        const std::vector<std::byte> factors = read_rows(scales, first, count);
        std::byte* next = bytes.data();
        for (int64_t run = 0; run < std::ssize(factors); ++run) {
            if (run % runs == 0) next = std::copy_n(&factors[run], runs, next);
            next = regroup_nibbles(std::span(nibbles).subspan(run * run_bytes, run_bytes), next);
        }
    };
    return tensor;
}

// DeepSeek V4 has "x.scale" beside "x.weight".
std::string scale_beside(const std::string& name) {
    return name.ends_with(".weight") ? name.substr(0, name.rfind('.')) + ".scale" : "";
}

class Joiner {
public:
    explicit Joiner(const HuggingFaceFolder& folder) : folder_(folder), result_{folder.checkpoint} {}

    JoinedWeights join() && {
        join_integer_weights(folder_, result_);
        for (const auto& [name, tensor] : folder_.checkpoint.byte_tensors) {
            if (name.ends_with("_scale") || name.ends_with("_scales") || name.ends_with("_scale_inv") ||
                name.ends_with(".scale") || ByteTensor::value_bytes(tensor.format) > 1)
                continue;
            if (tensor.format == Format::integer) {
                join_four_bit(name, tensor);
            } else {
                join_eight_bit(name);
            }
        }
        const auto is_for_activations = [&](const auto& entry) {
            const auto names_it = [&](std::string_view end) { return entry.first.ends_with(end); };
            return !folder_.checkpoint.byte_tensors.empty() &&
                   std::ranges::any_of(activation_scales, names_it);
        };
        std::erase_if(result_.checkpoint.tensors, is_for_activations);
        std::erase_if(result_.checkpoint.unreadable_tensors, is_for_activations);
        if (is_mlx_folder(folder_.config.values))
            restore_mlx_tensors(folder_.config.values, result_.checkpoint);
        return std::move(result_);
    }

private:
    void remove(const std::string& name) {
        result_.checkpoint.tensors.erase(name);
        result_.checkpoint.unreadable_tensors.erase(name);
    }

    std::optional<Tensor> take_floats(const std::string& name) {
        const Checkpoint& source = folder_.checkpoint;
        std::optional<Tensor> found;
        if (source.tensors.contains(name)) found = source.tensors.at(name);
        if (source.byte_tensors.contains(name)) found = widened(name, source.byte_tensors.at(name));
        if (found) remove(name);
        return found;
    }

    void join_eight_bit(const std::string& name) {
        Tensor weight = *take_floats(name);
        // Whatever its name says, "_scale_inv" multiplies too.
        for (const char* suffix : {"_scale_inv", "_scale", "_weight_scale"}) {
            const std::optional<Tensor> scales = take_floats(name + suffix);
            if (scales) weight = scaled(weight, *scales, folder_.config.values);
        }
        if (const auto scales = take_floats(scale_beside(name)))
            weight = scaled(weight, *scales, folder_.config.values);
        result_.checkpoint.tensors[name] = narrowed(weight);
    }

    void join_four_bit(const std::string& stored_name, const ByteTensor& codes) {
        const bool has_suffix = stored_name.ends_with("_blocks") || stored_name.ends_with("_packed");
        const std::string name = has_suffix ? stored_name.substr(0, stored_name.rfind('_')) : stored_name;
        const auto& stored = folder_.checkpoint.byte_tensors;
        auto scales = stored.find(name + (stored_name.ends_with("_blocks") ? "_scales" : "_scale"));
        if (scales == stored.end()) scales = stored.find(scale_beside(name));
        if (scales == stored.end() || scales->second.format == Format::e5m2) return;
        remove(stored_name);
        remove(scales->first);
        result_.checkpoint.tensors[name] = four_bit(name, codes, scales->second);

        // ModelOpt's factor multiplies, compressed-tensors' divides, and Inkling's has a denominator.
        for (const std::string_view suffix : {"_scale_2", "_global_scale", "_amax"}) {
            const std::optional<Tensor> factor = take_floats(name + std::string(suffix));
            if (!factor) continue;
            const Tensor& weight = result_.checkpoint.tensors.at(name);
            const int64_t matrices = weight.shape.size() > 2 ? weight.shape.back() : 1;
            if (factor->value_count() != 1 && factor->value_count() != matrices) {
                fail("the tensor {} has the shape {}, but must be one number for each matrix", factor->name,
                     format_shape(factor->shape));
            }
            const float denominator = suffix == "_amax" ? take_number(name + "_outer_scale_denominator") : 1;
            result_.scales[name] = map_values(*factor, [=](float value) {
                return suffix == "_global_scale" ? 1 / value : value / denominator;
            });
        }
    }

    float take_number(const std::string& name) {
        const std::optional<Tensor> tensor = take_floats(name);
        if (!tensor || tensor->value_count() != 1)
            fail("the model needs a tensor {} that holds one number", name);
        return read_floats(*tensor).front();
    }

    const HuggingFaceFolder& folder_;
    JoinedWeights result_;
};

// Empty if the setting is of no concern.
std::string_view objection_to(std::string_view key, const Settings::Value& value) {
    if (key.starts_with("transform_config.config_groups.")) return "transform_config";
    if (key == "is_marlin_format" && value == Settings::Value(true)) return "marlin";
    const auto* text = std::get_if<std::string>(&value);
    if (text == nullptr) return {};
    bool supported = true;
    if (key == "quant_method") {
        supported =
            has_word("fp8 fbgemm_fp8 mxfp8 mxfp4 compressed-tensors modelopt modelopt_mixed gptq awq", *text);
    } else if (key == "quant_algo" || key.ends_with(".quant_algo")) {
        supported =
            text->starts_with("FP8") || text->ends_with("NVFP4") || has_word("MXFP8 MIXED_PRECISION", *text);
    } else if (key == "format" || key == "checkpoint_format") {
        supported = has_word(
            "float-quantized naive-quantized nvfp4-pack-quantized dense mxfp4-pack-quantized mxfp8-quantized "
            "mixed-precision pack-quantized int-quantized gptq gptq_v2 gemm",
            *text);
    } else if (key.ends_with(".weights.type")) {
        supported = has_word("float int", *text);
    } else if (key == "version") {  // AWQ's layout, or the number of compressed-tensors' release
        supported = !has_word("gemv gemv_fast marlin llm-awq", lower_case(*text));
    } else if (key == "rotation") {
        supported = false;
    }
    return supported ? std::string_view() : *text;
}

[[noreturn]] void refuse(std::string_view method) {
    fail(ErrorKind::unsupported,
         "config.json has a quantization_config ({}), which Taruca does not support; it reads FP8, MXFP4, "
         "NVFP4, GPTQ, AWQ, MLX and compressed-tensors' integers; use the unquantized folder with --quant, "
         "or a GGUF file",
         method);
}

}  // namespace

void require_supported_quantization(const HuggingFaceConfig& config) {
    const Settings& settings = config.values;
    if (settings.contains("rotation_manifest")) {
        fail(ErrorKind::unsupported,
             "the folder's weights are rotated ({}), which Taruca reads only from a GGUF file",
             settings.text("rotation_manifest"));
    }
    if (is_mlx_folder(settings)) return require_supported_mlx(settings);
    bool is_quantized = false;
    for (const auto& [key, value] : settings.all()) {
        if (!key.starts_with(config_prefix)) continue;
        is_quantized = true;
        const std::string_view objection =
            objection_to(std::string_view(key).substr(config_prefix.size()), value);
        if (objection.empty()) continue;
        const std::string_view method = settings.text("quantization_config.quant_method", objection);
        refuse(method == objection ? std::string(method) : fmt::format("{}, with {}", method, objection));
    }
    if (is_quantized && !settings.contains("quantization_config.quant_method") &&
        !settings.contains("quantization_config.quant_algo")) {
        refuse("of an unnamed method");
    }
}

Tensor tensor_from_fp8(const std::string& name, const ByteTensor& stored) {
    Tensor floats = widened(name, stored);
    if (stored.shape.size() < 2) return floats;
    Tensor halves = converted(floats, TensorType::f16);
    halves.from_fp8 = true;
    return halves;
}

JoinedWeights join_quantized_weights(const HuggingFaceFolder& folder) {
    return Joiner(folder).join();
}

}  // namespace taruca
