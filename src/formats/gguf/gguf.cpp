#include "formats/gguf/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/model_file_name.h"
#include "base/units.h"
#include "formats/gguf/file_rows.h"
#include "formats/hf/quantized_folder.h"
#include "formats/stored_tensor.h"
#include "formats/wrong_file.h"
#include "os/system.h"

namespace taruca {
namespace {

static_assert(std::endian::native == std::endian::little);

// The largest real headers have some tens of megabytes. Without a limit, one wrong count in a huge file
// would pass the check against its size and exhaust memory.
constexpr uint64_t max_header_bytes = uint64_t{1} << 30;
constexpr uint32_t fp8_type = 43;  // E4M3
constexpr uint32_t max_dimensions = 8;
constexpr int max_array_depth = 16;

using ValueType = GgufValueType;

// Reads a header from its start, through a buffer. Errors name the `field` and the current subject.
class HeaderReader {
public:
    explicit HeaderReader(const InputFile& file) : file_(file) {}

    uint64_t position() const { return position_; }
    void set_subject(std::string subject) { subject_ = std::move(subject); }

    template <class Number>
    Number number(std::string_view field) {
        Number value;
        read(std::as_writable_bytes(std::span(&value, 1)), field);
        return value;
    }

    // A count of things that each take at least `bytes_each` of the rest of the file.
    uint64_t count(std::string_view field, uint64_t bytes_each) {
        const auto value = number<uint64_t>(field);
        if (value > (file_.size() - position_) / bytes_each) {
            fail(
                "{} is cut short or damaged: the {} of {} is {}, too much for its {} bytes; download it "
                "again",
                file_.path().string(), field, subject_, value, file_.size());
        }
        if (position_ + value * bytes_each > max_header_bytes) {
            reject(field, value, "the header must fit in " + format_size(max_header_bytes));
        }
        return value;
    }

    std::string text(std::string_view length_field) {
        std::string value(count(length_field, 1), '\0');
        read(std::as_writable_bytes(std::span(value)), "text");
        return value;
    }

    [[noreturn]] void reject(std::string_view field, uint64_t value, std::string_view rule) const {
        fail("{} is damaged: the {} of {} is {}, but {}", file_.path().string(), field, subject_, value,
             rule);
    }

private:
    void read(std::span<std::byte> bytes, std::string_view field) {
        if (bytes.size() > file_.size() - position_) {
            fail("{} is cut short: it has {} bytes, but needs {} to hold the {} of {}; download it again",
                 file_.path().string(), file_.size(), position_ + bytes.size(), field, subject_);
        }
        while (!bytes.empty()) {
            if (unread_.empty()) {
                buffer_.resize(std::min<uint64_t>(65536, file_.size() - position_));
                file_.read(position_, buffer_);
                unread_ = buffer_;
            }
            const size_t size = std::min(bytes.size(), unread_.size());
            std::memcpy(bytes.data(), unread_.data(), size);
            bytes = bytes.subspan(size);
            unread_ = unread_.subspan(size);
            position_ += size;
        }
    }

    const InputFile& file_;
    std::string subject_ = "the header";
    uint64_t position_ = 0;
    std::vector<std::byte> buffer_;
    std::span<const std::byte> unread_;  // the part of buffer_ from position_ on
};

template <class Stored, class Kept>
Settings::Value read_numbers(HeaderReader& reader, bool is_array) {
    if (!is_array) return static_cast<Kept>(reader.number<Stored>("value"));
    std::vector<std::conditional_t<std::is_same_v<Kept, bool>, int64_t, Kept>> values(
        reader.count("array length", sizeof(Stored)));
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number here, not a character
    for (auto& value : values) value = static_cast<Kept>(reader.number<Stored>("value"));
    return values;
}

Settings::Value read_texts(HeaderReader& reader, bool is_array) {
    if (!is_array) return reader.text("string length");
    Settings::Texts texts(reader.count("array length", sizeof(uint64_t)));
    for (std::string& text : texts) text = reader.text("string length");
    return texts;
}

// Reads a type and then its value; inside an array, a length and that many values. An array of arrays
// gives nothing, since no model needs one. A u64 of 2^63 or more keeps its bits, and so reads as negative.
std::optional<Settings::Value> read_value(HeaderReader& reader, ValueType& stored, int depth = 0) {
    const bool is_array = depth > 0;
    const auto type = reader.number<uint32_t>("value type");
    stored = static_cast<ValueType>(type);
    switch (stored) {
        case ValueType::u8:
            return read_numbers<uint8_t, int64_t>(reader, is_array);
        case ValueType::i8:
            return read_numbers<int8_t, int64_t>(reader, is_array);
        case ValueType::u16:
            return read_numbers<uint16_t, int64_t>(reader, is_array);
        case ValueType::i16:
            return read_numbers<int16_t, int64_t>(reader, is_array);
        case ValueType::u32:
            return read_numbers<uint32_t, int64_t>(reader, is_array);
        case ValueType::i32:
            return read_numbers<int32_t, int64_t>(reader, is_array);
        case ValueType::u64:
        case ValueType::i64:
            return read_numbers<int64_t, int64_t>(reader, is_array);
        case ValueType::f32:
            return read_numbers<float, double>(reader, is_array);
        case ValueType::f64:
            return read_numbers<double, double>(reader, is_array);
        case ValueType::boolean:
            return read_numbers<uint8_t, bool>(reader, is_array);
        case ValueType::string:
            return read_texts(reader, is_array);
        case ValueType::array:
            if (!is_array) return read_value(reader, stored, 1);
            if (depth == max_array_depth) reader.reject("array nesting", depth + 1, "the limit is 16");
            for (uint64_t left = reader.count("array length", 12); left > 0; --left) {
                read_value(reader, stored, depth + 1);
            }
            return std::nullopt;
    }
    reader.reject("value type", type, "GGUF has only types 0 to 12");
}

void check_signature(const InputFile& file, HeaderReader& reader) {
    const std::string path = file.path().string();
    if (file.size() < 4 || reader.number<uint32_t>("signature") != 0x46554747) {
        explain_wrong_file(file, "a GGUF file");
        fail(
            "{} is not a GGUF file: it does not start with 'GGUF'; give a GGUF file or a Hugging Face folder",
            path);
    }
    const auto version = reader.number<uint32_t>("version");
    if (version == 2 || version == 3) return;
    if (version != 0 && (version & 0xFFFFFF) == 0) {
        fail("{} is a big-endian GGUF file; convert it with 'gguf-convert-endian FILE little'", path);
    }
    fail(ErrorKind::unsupported, "{} has GGUF version {}, but Taruca reads versions 2 and 3; {}", path,
         version, version < 2 ? "download a newer conversion of the model" : "look for a newer Taruca");
}

Settings read_settings(const InputFile& file, HeaderReader& reader, uint64_t count, GgufValueTypes& types) {
    Settings settings;
    for (uint64_t index = 0; index < count; ++index) {
        reader.set_subject(fmt::format("key {}", index));
        std::string key = reader.text("name length");
        if (settings.contains(key)) fail("{} is damaged: key '{:.200}' repeats", file.path().string(), key);
        reader.set_subject(fmt::format("key {:.200}", key));
        if (auto value = read_value(reader, types[key])) settings.set(std::move(key), std::move(*value));
    }
    return settings;
}

StoredTensor read_tensor(const InputFile& file, HeaderReader& reader, int64_t alignment) {
    StoredTensor tensor{.name = reader.text("name length")};
    reader.set_subject(fmt::format("tensor {:.200}", tensor.name));
    const auto dimensions = reader.number<uint32_t>("dimension count");
    if (dimensions > max_dimensions) reader.reject("dimension count", dimensions, "the limit is 8");
    tensor.shape.resize(dimensions);
    for (int64_t& length : tensor.shape) length = reader.number<int64_t>("shape");
    const int64_t values = checked_value_count(file, tensor);

    const auto type_id = reader.number<uint32_t>("type");
    // A drafter's tokens are 64-bit integers.
    const bool holds_tokens = tensor.name == "d2t" && type_id == gguf_index_type + 1;
    tensor.holds_indices = type_id == gguf_index_type && is_gguf_index_table(tensor.name);
    tensor.type = tensor.holds_indices ? TensorType::f32 : gguf_tensor_type(type_id);
    tensor.type_name = gguf_type_name(type_id);
    if (const auto plain = interleaved_type(type_id)) {
        if (const int64_t rows = dimensions > 1 ? tensor.shape[1] : 1; rows % interleaved_rows != 0) {
            reader.reject("row count", rows,
                          fmt::format("{} needs a multiple of {}", tensor.type_name, interleaved_rows));
        }
        tensor.type = plain;
        tensor.decode = from_interleaved_rows;
    } else if (tensor.type && type_info(*tensor.type).row_scale_bytes > 0) {
        tensor.decode = from_file_rows;
    }
    if (tensor.type) {
        const int64_t row_length = dimensions > 0 ? tensor.shape.front() : 1;
        if (const int block = type_info(*tensor.type).block_values; row_length % block != 0) {
            reader.reject("row length", row_length,
                          fmt::format("{} needs a multiple of {}", tensor.type_name, block));
        }
        tensor.bytes = values == 0 ? 0 : values / row_length * file_row_bytes(*tensor.type, row_length);
    } else if (type_id == fp8_type) {
        tensor.byte_format = ByteTensor::Format::e4m3;
        tensor.bytes = values;
    }
    if (holds_tokens) {
        tensor.byte_format = ByteTensor::Format::i64;
        tensor.bytes = values * sizeof(int64_t);
    }
    tensor.offset = reader.number<uint64_t>("offset");
    if (tensor.offset % alignment != 0) {
        reader.reject("offset", tensor.offset, fmt::format("must be a multiple of {}", alignment));
    }
    return tensor;
}

struct Header {
    Settings settings;
    std::vector<StoredTensor> tensors;
    uint64_t data_start;
};

Header read_header(const InputFile& file, GgufValueTypes& types) {
    HeaderReader reader(file);
    check_signature(file, reader);
    const uint64_t tensor_count = reader.count("tensor count", 24);
    const uint64_t key_count = reader.count("key count", 13);
    Settings settings = read_settings(file, reader, key_count, types);

    const int64_t alignment = settings.integer("general.alignment", 32);
    if (alignment < 1 || alignment > std::numeric_limits<uint32_t>::max()) {
        fail("{} is damaged: general.alignment is {}, but must be a positive 32-bit number",
             file.path().string(), alignment);
    }
    std::vector<StoredTensor> tensors;
    for (uint64_t index = 0; index < tensor_count; ++index) {
        reader.set_subject(fmt::format("tensor {}", index));
        tensors.push_back(read_tensor(file, reader, alignment));
    }
    return {std::move(settings), std::move(tensors),
            static_cast<uint64_t>(round_up(reader.position(), alignment))};
}

Checkpoint read_one_file(const std::filesystem::path& path, GgufValueTypes& types) {
    const auto file = std::make_shared<const InputFile>(path);
    Header header = read_header(*file, types);
    Checkpoint checkpoint{.settings = std::move(header.settings)};
    add_stored_tensors(file, header.data_start, std::move(header.tensors), checkpoint);
    for (const auto& [name, stored] : std::exchange(checkpoint.byte_tensors, {})) {
        if (stored.format == ByteTensor::Format::i64) {
            checkpoint.byte_tensors.emplace(name, stored);
            continue;
        }
        checkpoint.tensors.emplace(name, tensor_from_fp8(name, stored));
        checkpoint.unreadable_tensors.erase(name);
    }
    return checkpoint;
}

Checkpoint read_shard(const std::filesystem::path& folder, const ShardName& name, int number) {
    const std::filesystem::path path = folder / name.sibling(number);
    if (!present(path)) {
        fail("shard {} of {} is missing: {}; download it into the same folder", number, name.count,
             path.string());
    }
    GgufValueTypes types;
    Checkpoint shard = read_one_file(path, types);
    const int64_t stored_index = shard.settings.integer("split.no", 0);
    const int64_t stored_count = shard.settings.integer("split.count", 0);
    if (stored_index != number - 1 || stored_count != name.count) {
        fail("{} is named as shard {} of {}, but has split.no {} and split.count {}; download it again",
             path.string(), number, name.count, stored_index, stored_count);
    }
    return shard;
}

}  // namespace

GgufValueTypes read_gguf_value_types(const std::filesystem::path& path) {
    GgufValueTypes types;
    read_header(InputFile(path), types);
    return types;
}

Checkpoint read_gguf(const std::filesystem::path& path) {
    GgufValueTypes types;
    Checkpoint checkpoint = read_one_file(path, types);
    const int64_t count = checkpoint.settings.integer("split.count", 0);
    if (count <= 1) return checkpoint;

    const auto name = parse_shard_name(path.filename().string());
    if (!name) {
        fail("{} is one of {} shards, so its name must end like -00001-of-{:05}.gguf; restore the names",
             path.string(), count, count);
    }
    checkpoint = read_shard(path.parent_path(), *name, 1);  // only the first has the model's settings
    for (int number = 2; number <= name->count; ++number) {
        merge_shard(read_shard(path.parent_path(), *name, number), path.parent_path() / name->sibling(number),
                    checkpoint);
    }
    const int64_t found = std::ssize(checkpoint.tensors) + std::ssize(checkpoint.unreadable_tensors);
    if (const int64_t expected = checkpoint.settings.integer("split.tensors.count", found);
        expected != found) {
        fail("the shards of {} hold {} tensors, but split.tensors.count is {}; download them all again",
             path.string(), found, expected);
    }
    return checkpoint;
}

}  // namespace taruca
