#include "formats/hf/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "formats/stored_tensor.h"
#include "formats/wrong_file.h"

namespace taruca {
namespace {

constexpr uint64_t max_json_bytes = 100'000'000;  // the format's own limit

// A file is an 8-byte length, that much JSON, and then the data.
std::string read_header(const InputFile& file) {
    const std::string path = file.path().string();
    uint64_t length = 0;
    if (file.size() > sizeof length) file.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (file.part(sizeof length, 1) != "{" || length > max_json_bytes) {
        explain_wrong_file(file, "a safetensors file");
        fail(
            "{} is not a safetensors file: it must start with a header length of at most {} and then '{{'; "
            "download it again",
            path, max_json_bytes);
    }
    if (sizeof length + length > file.size()) {
        fail("{} is cut short: it has {} bytes, but its header length alone needs {}; download it again",
             path, file.size(), sizeof length + length);
    }
    return file.part(sizeof length, length);
}

std::optional<ByteTensor::Format> find_byte_format(std::string_view name) {
    if (name == "U8" || name == "I8") return ByteTensor::Format::integer;
    if (name == "I32" || name == "U32") return ByteTensor::Format::i32;
    if (name == "I64") return ByteTensor::Format::i64;
    if (name == "F8_E4M3") return ByteTensor::Format::e4m3;
    if (name == "F8_E5M2") return ByteTensor::Format::e5m2;
    if (name == "F8_E8M0") return ByteTensor::Format::e8m0;
    return std::nullopt;
}

StoredTensor describe_tensor(const InputFile& file, const std::string& name, const Json& entry) {
    const auto reject = [&](std::string_view field, std::string_view rule) {
        fail("{} is damaged: the {} of tensor {:.200} must be {}", file.path().string(), field, name, rule);
    };
    const auto sizes = [&](const char* field) {
        const auto is_size = [](const Json& item) {
            return item.is_number_unsigned() && item.get<uint64_t>() <= max_file_bytes;
        };
        const auto list = entry.find(field);
        if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
            reject(field, "a list of sizes that a file can hold");
        }
        return list->get<std::vector<int64_t>>();
    };

    const auto type = entry.find("dtype");
    if (type == entry.end() || !type->is_string()) reject("dtype", "a string");
    StoredTensor tensor{.name = name, .type_name = type->get<std::string>(), .shape = sizes("shape")};
    std::ranges::reverse(tensor.shape);
    const int64_t values = checked_value_count(file, tensor);

    const std::vector<int64_t> offsets = sizes("data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) reject("data_offsets", "a start and then an end");
    tensor.offset = offsets[0];
    tensor.bytes = offsets[1] - offsets[0];

    // F32, F16 and BF16 have the same names in GGUF.
    if (const auto known = find_tensor_type(tensor.type_name); known && !is_quantized(*known)) {
        tensor.type = known;
    }
    tensor.byte_format = find_byte_format(tensor.type_name);
    const uint64_t bytes =
        tensor.type ? byte_count(*tensor.type, values)
                    : values * (tensor.byte_format ? ByteTensor::value_bytes(*tensor.byte_format) : 1);
    if ((tensor.type || tensor.byte_format) && bytes != tensor.bytes) {
        reject("data_offsets", fmt::format("{} bytes apart to fit its shape, not {}", bytes, tensor.bytes));
    }
    return tensor;
}

}  // namespace

Checkpoint read_safetensors(const std::filesystem::path& path) {
    const auto file = std::make_shared<const InputFile>(path);
    const std::string text = read_header(*file);
    const Json header = parse_json(text, "the header of " + path.string());

    std::vector<StoredTensor> tensors;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
        if (name != "__metadata__") tensors.push_back(describe_tensor(*file, name, entry));
    }
    Checkpoint checkpoint;
    add_stored_tensors(file, sizeof(uint64_t) + text.size(), std::move(tensors), checkpoint);
    return checkpoint;
}

}  // namespace taruca
