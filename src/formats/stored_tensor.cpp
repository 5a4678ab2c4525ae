#include "formats/stored_tensor.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/error.h"
#include "os/weight_file.h"

namespace taruca {
namespace {

void check_name_is_new(const Checkpoint& checkpoint, const std::string& name,
                       const std::filesystem::path& path) {
    if (checkpoint.holds(name)) {
        fail("{} is damaged: the model has two tensors named {:.200}", path.string(), name);
    }
}

// `tensors` are in order of offset.
void check_extents(const InputFile& file, uint64_t data_start, const std::vector<StoredTensor>& tensors) {
    const StoredTensor* last = nullptr;
    for (const StoredTensor& tensor : tensors) {
        if (tensor.offset > max_file_bytes || tensor.bytes > max_file_bytes) {
            fail("{} is damaged: tensor {:.200} has offset {} and size {}, but the file has {} bytes",
                 file.path().string(), tensor.name, tensor.offset, tensor.bytes, file.size());
        }
        if (last != nullptr && tensor.offset < last->offset + last->bytes) {
            fail("{} is damaged: the offset of tensor {:.200} lies inside tensor {:.200}",
                 file.path().string(), tensor.name, last->name);
        }
        last = &tensor;
    }
    if (last == nullptr) return;
    if (const uint64_t end = data_start + last->offset + last->bytes; end > file.size()) {
        fail("{} is cut short: it has {} bytes, but needs {} to hold tensor {:.200}; download it again",
             file.path().string(), file.size(), end, last->name);
    }
}

}  // namespace

int64_t checked_value_count(const InputFile& file, const StoredTensor& tensor) {
    uint64_t count = 1;
    for (const int64_t length : tensor.shape) {
        if (length < 0 || __builtin_mul_overflow(count, length, &count) || count > max_file_bytes) {
            fail("{} is damaged: tensor {:.200} has the impossible shape {:.200}", file.path().string(),
                 tensor.name, format_shape(tensor.shape));
        }
    }
    return static_cast<int64_t>(count);
}

void add_stored_tensors(const std::shared_ptr<const InputFile>& file, uint64_t data_start,
                        std::vector<StoredTensor> tensors, Checkpoint& checkpoint) {
    std::ranges::sort(tensors, {}, [](const auto& tensor) { return std::pair(tensor.offset, tensor.bytes); });
    check_extents(*file, data_start, tensors);
    checkpoint.files.push_back(file->path());

    const auto weights = std::make_shared<WeightFile>(file);
    for (StoredTensor& stored : tensors) {
        check_name_is_new(checkpoint, stored.name, file->path());
        if (stored.shape.empty()) stored.shape = {1};
        const auto reader = [&](int64_t row_bytes) -> Tensor::Reader {
            return [weights, start = data_start + stored.offset, size = stored.bytes, row_bytes](
                       int64_t first_row, std::span<std::byte> bytes) {
                assert(first_row >= 0 && first_row * row_bytes + bytes.size() <= size);
                weights->read(start + first_row * row_bytes, bytes);
            };
        };
        if (stored.byte_format && stored.bytes > 0) {
            checkpoint.byte_tensors[stored.name] = {
                *stored.byte_format, stored.shape,
                reader(stored.shape[0] * ByteTensor::value_bytes(*stored.byte_format))};
        }
        // Keeping out tensors without values lets all other code divide by a row's size.
        if (!stored.type || stored.bytes == 0) {
            checkpoint.unreadable_tensors[stored.name] = (stored.type ? "empty " : "") + stored.type_name;
            continue;
        }
        Tensor tensor{stored.name, *stored.type, std::move(stored.shape)};
        tensor.read = reader(static_cast<int64_t>(stored.bytes) / tensor.row_count());
        if (stored.decode != nullptr) tensor.read = stored.decode(tensor);
        if (stored.holds_indices) tensor.read = converting<int32_t, float>(tensor.read);
        checkpoint.tensors.emplace(std::move(stored.name), std::move(tensor));
    }
}

void merge_shard(Checkpoint shard, const std::filesystem::path& path, Checkpoint& whole) {
    for (const auto& entry : shard.tensors) check_name_is_new(whole, entry.first, path);
    for (const auto& entry : shard.unreadable_tensors) check_name_is_new(whole, entry.first, path);
    whole.tensors.merge(shard.tensors);
    whole.unreadable_tensors.merge(shard.unreadable_tensors);
    whole.byte_tensors.merge(shard.byte_tensors);
    whole.files.push_back(path);
}

}  // namespace taruca
