#include "formats/gguf/gguf_writer.h"

#include <algorithm>
#include <future>
#include <list>
#include <utility>

#include "base/error.h"
#include "base/model_file_name.h"
#include "base/units.h"
#include "formats/gguf/file_rows.h"
#include "formats/stored_tensor.h"
#include "os/file.h"
#include "os/thread_pool.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;
using Type = GgufValueType;

constexpr int64_t alignment = 32;
constexpr int64_t max_shards = 65535;
constexpr int64_t max_task_values = 1 << 20;
constexpr int64_t max_batch_tasks = 64;  // so two batches of floats take 512 MiB, whatever the thread count

using Entry = std::pair<const std::string, Tensor>;
using Shard = std::vector<const Entry*>;

bool holds_indices(const Entry& entry) {
    return is_gguf_index_table(entry.first) && entry.second.type == TensorType::f32;
}

Type usual_type(bool) {
    return Type::boolean;
}
Type usual_type(int64_t value) {
    if (std::in_range<uint32_t>(value)) return Type::u32;
    return std::in_range<int32_t>(value) ? Type::i32 : Type::i64;
}
Type usual_type(double) {
    return Type::f32;
}
Type usual_type(const std::string&) {
    return Type::string;
}
Type usual_type(const Settings::Integers& values) {
    return std::ranges::all_of(values, [](int64_t value) { return std::in_range<int32_t>(value); })
               ? Type::i32
               : Type::i64;
}
template <class Item>
Type usual_type(const std::vector<Item>&) {
    return usual_type(Item{});
}

class HeaderWriter {
public:
    HeaderWriter(const Settings& settings, const GgufValueTypes& types, const Shard& tensors)
        : bytes_("GGUF") {
        put<uint32_t>(3);
        put<uint64_t>(tensors.size());
        put<uint64_t>(settings.all().size());
        for (const auto& [key, value] : settings.all()) {
            std::optional<Type> stored;
            if (key == "tokenizer.ggml.precompiled_charsmap") stored = Type::u8;  // llama.cpp insists
            for (const char* end : {".ple.layer_multipliers", ".ple.head_offsets", ".ple.head_vocab_sizes"}) {
                if (key.ends_with(end)) stored = Type::u64;
            }
            if (const auto found = types.find(key); found != types.end()) stored = found->second;
            put_text(key);
            std::visit([&](const auto& held) { put_setting(held, stored.value_or(usual_type(held))); },
                       value);
        }
        for (uint64_t offset = 0; const Entry* entry : tensors) {
            const Tensor& tensor = entry->second;
            if (!has_gguf_id(tensor.type))
                fail("the tensor {} is {}, which a GGUF file cannot hold", tensor.name,
                     type_info(tensor.type).name);
            put_text(entry->first);
            put<uint32_t>(tensor.shape.size());
            for (const int64_t length : tensor.shape) put(length);
            put(holds_indices(*entry) ? gguf_index_type : static_cast<uint32_t>(tensor.type));
            put(std::exchange(offset, offset + round_up(file_bytes(tensor), alignment)));
        }
        bytes_.resize(round_up(std::ssize(bytes_), alignment));
    }

    const std::string& bytes() const { return bytes_; }

private:
    template <class Number>
    void put(Number value) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    void put_text(std::string_view text) {
        put<uint64_t>(text.size());
        bytes_ += text;
    }

    void put_item(const std::string& text, Type) { put_text(text); }
    void put_item(bool flag, Type) { put(flag); }
    void put_item(double number, Type type) {
        type == Type::f64 ? put(number) : put(static_cast<float>(number));
    }
    void put_item(int64_t integer, Type type) {
        constexpr std::array<size_t, 13> sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
        bytes_.append(reinterpret_cast<const char*>(&integer), sizes.at(static_cast<size_t>(type)));
    }

    template <class Item>
    void put_setting(const Item& item, Type type) {
        put(type);
        put_item(item, type);
    }
    template <class Item>
    void put_setting(const std::vector<Item>& items, Type type) {
        put(Type::array);
        put(type);
        put<uint64_t>(items.size());
        for (const Item& item : items) put_item(item, type);
    }

    std::string bytes_;
};

// Layer by layer, so that a shard holds neighbouring layers.
Shard in_order(const Checkpoint& checkpoint) {
    Shard tensors;
    for (const Entry& entry : checkpoint.tensors) tensors.push_back(&entry);
    std::ranges::stable_sort(tensors, {}, [](const Entry* entry) {
        return entry->first.starts_with("blk.") ? std::strtol(&entry->first[4], nullptr, 10) : -1;
    });
    return tensors;
}

std::vector<Shard> divide(const Shard& tensors, const GgufOptions& options) {
    std::vector<Shard> shards(1);
    for (uint64_t bytes = 0; const Entry* entry : tensors) {
        const uint64_t size = round_up(file_bytes(entry->second), alignment);
        const bool is_full = (options.max_shard_bytes > 0 && bytes + size > options.max_shard_bytes) ||
                             std::ssize(shards.back()) == options.max_shard_tensors;
        if (is_full && !shards.back().empty()) {
            shards.emplace_back();
            bytes = 0;
        }
        shards.back().push_back(entry);
        bytes += size;
    }
    if (std::ssize(shards) > max_shards)
        fail("that makes {} shards, but the limit is {}", shards.size(), max_shards);
    return shards;
}

// Those that describe the old file's layout, and not the model, are left out.
Settings model_settings(const Checkpoint& checkpoint) {
    Settings settings;
    for (const auto& [key, value] : checkpoint.settings.all()) {
        if (!key.starts_with("split.") && key != "general.alignment") settings.set(key, value);
    }
    return settings;
}

// The threads read, and so convert, one batch of rows while the last is being written.
class TensorWriter {
public:
    explicit TensorWriter(const GgufOptions& options) : options_(options), pool_(options.threads) {}

    void write(const Tensor& tensor, OutputFile& file) {
        const int64_t row_bytes = file_row_bytes(tensor.type, tensor.row_length());
        const Tensor::Reader read = to_file_rows(tensor);
        const int64_t values = tensor.value_count();
        const int64_t task_values = std::min(max_task_values, values / pool_.size());
        const int64_t task_rows = divide_rounding_up(task_values + 1, tensor.row_length());
        const int64_t batch_rows = task_rows * std::min<int64_t>(4 * pool_.size(), max_batch_tasks);
        for (int64_t first = 0; first < tensor.row_count(); first += batch_rows) {
            const int64_t rows = std::min(batch_rows, tensor.row_count() - first);
            filling_.resize(rows * row_bytes);
            pool_.for_each(divide_rounding_up(rows, task_rows), [&](int64_t task, int) {
                const int64_t count = std::min(task_rows, rows - task * task_rows);
                read(first + task * task_rows,
                     std::span(filling_).subspan(task * task_rows * row_bytes, count * row_bytes));
            });
            done_ += filling_.size();
            if (first + rows == tensor.row_count()) {
                filling_.resize(filling_.size() + round_up(file_bytes(tensor), alignment) -
                                file_bytes(tensor));
            }
            finish();
            std::swap(filling_, draining_);
            writing_ = std::async(std::launch::async, [this, &file] { file.write(draining_); });
            if (options_.progress) options_.progress(done_);
        }
    }

    void finish() {
        if (writing_.valid()) writing_.get();
    }

private:
    const GgufOptions& options_;
    ThreadPool pool_;
    uint64_t done_ = 0;
    std::vector<std::byte> filling_;
    std::vector<std::byte> draining_;
    std::future<void> writing_;  // last, so that it ends before its buffer does
};

}  // namespace

std::vector<fs::path> write_gguf(const Checkpoint& checkpoint, const fs::path& path,
                                 const GgufOptions& options) {
    const std::vector<Shard> shards = divide(in_order(checkpoint), options);
    const int count = static_cast<int>(shards.size());
    const ShardName name{(path.extension() == ".gguf" ? path.parent_path() / path.stem() : path).string(), 1,
                         count, ".gguf"};
    std::vector<fs::path> paths;
    for (int number = 1; number <= count; ++number) {
        paths.push_back(count == 1 ? path : fs::path(name.sibling(number)));
        refuse_to_overwrite(paths.back(), checkpoint.files);
    }
    GgufValueTypes types = options.value_types;
    types["split.no"] = types["split.count"] = Type::u16;
    types["split.tensors.count"] = Type::i32;

    std::list<OutputFile> files;
    TensorWriter writer(options);
    for (int index = 0; index < count; ++index) {
        Settings settings = index == 0 ? model_settings(checkpoint) : Settings();
        if (count > 1) {
            settings.set("split.no", index);
            settings.set("split.count", count);
            settings.set("split.tensors.count", std::ssize(checkpoint.tensors));
        }
        OutputFile& file = files.emplace_back(paths[index]);
        file.write(HeaderWriter(settings, types, shards[index]).bytes());
        for (const Entry* entry : shards[index]) {
            Tensor tensor = entry->second;
            if (holds_indices(*entry)) tensor.read = converting<float, int32_t>(tensor.read);
            writer.write(tensor, file);
        }
    }
    writer.finish();
    OutputFile::commit_together(files);
    return paths;
}

uint64_t gguf_bytes(const Checkpoint& checkpoint, const GgufValueTypes& value_types) {
    uint64_t bytes =
        HeaderWriter(model_settings(checkpoint), value_types, in_order(checkpoint)).bytes().size();
    for (const auto& [name, tensor] : checkpoint.tensors) bytes += round_up(file_bytes(tensor), alignment);
    return bytes;
}

void refuse_to_overwrite(const fs::path& output, std::span<const fs::path> inputs) {
    for (const fs::path& input : inputs) {
        if (std::error_code error; !fs::equivalent(output, input, error)) continue;
        fail("the output {} is the input {}; choose another name", output.string(), input.string());
    }
}

}  // namespace taruca
