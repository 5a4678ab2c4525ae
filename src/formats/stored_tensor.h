#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "os/file.h"

// What the readers of GGUF and safetensors share: from a header's claims to tensors that are safe to read.
namespace taruca {

// No size or offset in a file may pass this, so that sums and small multiples of them cannot overflow.
constexpr uint64_t max_file_bytes = uint64_t{1} << 56;

struct StoredTensor {
    std::string name;
    std::optional<TensorType> type;  // absent if Taruca lacks it
    std::string type_name;
    std::vector<int64_t> shape;  // fastest first
    uint64_t offset = 0;         // from the start of the tensor data
    uint64_t bytes = 0;          // 0 if unknown
    std::optional<ByteTensor::Format> byte_format;
    bool holds_indices = false;                                // as 32-bit integers, which are read as f32
    Tensor::Reader (*decode)(const Tensor& stored) = nullptr;  // if the file's rows are not a Tensor's
};

// The product of `shape`. Throws if it is absurd.
int64_t checked_value_count(const InputFile& file, const StoredTensor& tensor);

// Throws if the tensors overlap, repeat a name or run past the end of the file.
void add_stored_tensors(const std::shared_ptr<const InputFile>& file, uint64_t data_start,
                        std::vector<StoredTensor> tensors, Checkpoint& checkpoint);

// Moves the tensors of `shard`, which came from `path`, into `whole`. Throws if a name repeats.
void merge_shard(Checkpoint shard, const std::filesystem::path& path, Checkpoint& whole);

// Gives each 4-byte number that `read` gives as the other type.
template <class From, class To>
Tensor::Reader converting(Tensor::Reader read) {
    return [read = std::move(read)](int64_t first_row, std::span<std::byte> bytes) {
        read(first_row, bytes);
        for (size_t at = 0; at < bytes.size(); at += sizeof(From)) {
            From stored;
            std::memcpy(&stored, &bytes[at], sizeof stored);
            const auto converted = static_cast<To>(stored);
            std::memcpy(&bytes[at], &converted, sizeof converted);
        }
    };
}

// GGUF has one tensor of integers, DeepSeek V4's experts for each token. This is the id of its type.
constexpr uint32_t gguf_index_type = 26;
inline bool is_gguf_index_table(std::string_view name) {
    return name.ends_with(".ffn_gate_tid2eid.weight");
}

}  // namespace taruca
