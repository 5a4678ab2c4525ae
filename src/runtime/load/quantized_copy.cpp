#include "runtime/load/quantized_copy.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "formats/gguf/gguf_writer.h"
#include "formats/model_path.h"
#include "os/file.h"
#include "os/machine.h"
#include "os/private_files.h"
#include "os/progress.h"
#include "os/scratch_folder.h"
#include "os/system.h"
#include "os/thread_pool.h"
#include "runtime/digest.h"
#include "runtime/load/quantizer_version.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

std::string checksum_of(const fs::path& path, int threads) {
    constexpr int64_t piece_bytes = 1 << 20;
    const InputFile file(path);
    std::vector<Digest> digests(divide_rounding_up(static_cast<int64_t>(file.size()), piece_bytes));
    ThreadPool pool(threads);
    std::vector<std::vector<std::byte>> buffers(pool.size());
    pool.for_each(std::ssize(digests), [&](int64_t index, int thread) {
        buffers[thread].resize(std::min<uint64_t>(piece_bytes, file.size() - index * piece_bytes));
        file.read(index * piece_bytes, buffers[thread]);
        digests[index] = Hasher().add_bytes(buffers[thread]).finish();
    });
    return short_hexadecimal(Hasher().add_all(digests).finish());
}

// Two builds of one version may map a folder's tensors otherwise, and a file may change while it is opened.
// One row shows most such changes. It is not the first of a head, which a reordering would leave in place.
bool seem_alike(const Tensor& kept, const Tensor& fresh) {
    if (kept.type != fresh.type || kept.shape != fresh.shape) return false;
    const auto sample_of = [](const Tensor& tensor) {
        std::vector<std::byte> bytes(tensor.row_bytes());
        tensor.read(tensor.row_count() / 8 * 5 + (tensor.row_count() > 1 ? 1 : 0), bytes);
        return bytes;
    };
    return sample_of(kept) == sample_of(fresh);
}

void remove_models_in(const fs::path& folder) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
        if (entry.path().filename() != "lock") fs::remove_all(entry.path(), ignored);
    }
}

}  // namespace

std::shared_ptr<QuantizedCopy> QuantizedCopy::attach(Plan& plan, const Checkpoint& model,
                                                     const ModelOptions& options, const Build& build) try {
    TypesByName types = choose_types(model, options.quantize.value());
    std::erase_if(types, [&](const auto& each) { return model.tensors.at(each.first).type == each.second; });
    if (std::ranges::none_of(types, [](const auto& each) { return is_quantized(each.second); }))
        return nullptr;
    const auto copy = std::make_shared<QuantizedCopy>(model, options, std::move(types));

    std::map<std::string, Tensor, std::less<>> tensors;
    for (const auto& [name, type] : copy->types_) {
        Tensor& tensor = tensors[name] = model.tensors.at(name);
        tensor.type = type;
        tensor.read = [copy, key = name](int64_t first_row, std::span<std::byte> bytes) {
            if (copy->stored_.empty()) fail("the architecture reads {} before it is loaded", key);
            copy->stored_.at(key).read(first_row, bytes);
        };
    }
    // An architecture may cut and reorder what it is given, so the copy's tensors go the same way.
    const Plan kept = build(tensors);
    auto other = kept.matrices.begin();
    for (Tensor& matrix : plan.matrices) {
        if (other == kept.matrices.end()) break;
        const Tensor& twin = *other++;
        const auto whole = tensors.find(matrix.name);
        // One that was turned or given other rows has other blocks than the file, and is quantized afresh.
        if (whole == tensors.end() || whole->second.row_length() != matrix.row_length() ||
            twin.name != matrix.name || twin.type != matrix.type || twin.shape != matrix.shape)
            continue;
        matrix.read = [copy, stored = twin.read, fresh = std::move(matrix.read)](int64_t first_row,
                                                                                 std::span<std::byte> bytes) {
            (copy->stored_.empty() ? fresh : stored)(first_row, bytes);
        };
    }
    return copy;
} catch (const Error& error) {
    log_warning("the quantized weights are not kept: {}", error.what());
    return nullptr;
}

QuantizedCopy::QuantizedCopy(const Checkpoint& model, const ModelOptions& options, TypesByName types)
    : model_(model),
      quantization_(options.quantize.value()),
      types_(std::move(types)),
      threads_(options.threads.value_or(default_thread_count())),
      max_bytes_(options.copy.value().max_bytes) {
    const CopyOptions& own = options.copy.value();
    // A release may map a folder's tensors otherwise.
    note_ = {own.model + "@" + quantization_.mix, fmt::format("{} {:x}", TARUCA_VERSION, quantizer_version),
             own.stamp, own.sources};
    Hasher key;
    key.add_all(note_.version).add_all(note_.stamp).add_all(quantization_.mix);
    if (quantization_.calibration) key.add_all(checksum_of(*quantization_.calibration, threads_));
    for (const auto& [name, type] : types_) key.add_all(name).add(type).add_all(model.tensors.at(name).shape);
    folder_ = copy_store_folder() / (short_hexadecimal(key.finish()) + ".copy");
}

bool QuantizedCopy::open() {
    try {
        const Quantizer quantizer(model_, quantization_);
        if (!find(quantizer)) write(quantizer);
    } catch (const std::exception& error) {
        log_warning("the quantized weights are not kept, so each start makes them again: {}", error.what());
    }
    model_ = {};
    return !stored_.empty();
}

bool QuantizedCopy::find(const Quantizer& quantizer) {
    for (const std::string& name : gguf_names_if_listed(folder_)) {
        const fs::path file = folder_ / name;
        try {
            if (checksum_of(file, threads_) != file.stem().string()) fail("{} is damaged", file.string());
            adopt(file, quantizer);
        } catch (const Error& error) {
            log_warning("quantizing again: {}", error.what());
            std::error_code ignored;
            fs::remove(file, ignored);
            continue;
        }
        log_info("reading the {} weights that were kept in {}", quantization_.mix, folder_.string());
        try {
            write_copy_note(folder_, note_);
        } catch (const Error&) {
            return true;  // a full or read-only disk still serves
        }
        remove_stale_copies();
        std::error_code gone;
        trim_copies(max_bytes_ - std::min<uint64_t>(max_bytes_, fs::file_size(file, gone)), folder_);
        return true;
    }
    return false;
}

void QuantizedCopy::write(const Quantizer& quantizer) {
    Checkpoint converted = model_;
    for (const auto& [name, type] : types_)
        converted.tensors.at(name) = quantizer.convert(model_.tensors.at(name), type);
    converted.settings.set("general.file_type", find_mix(quantization_.mix).file_type);
    const uint64_t bytes = gguf_bytes(converted);
    if (bytes > max_bytes_)
        fail("they take {}, and --quant-cache allows {}", format_size(bytes), format_size(max_bytes_));

    make_private_folder(folder_.parent_path());
    make_private_folder(folder_);
    const Descriptor lock = Descriptor::appending(folder_ / "lock");
    if (!lock.lock(false)) {
        log_info("waiting for another process, which is quantizing the same model");
        lock.lock(true);
    }
    if (find(quantizer)) return;
    remove_models_in(folder_);  // which a killed process may have left
    write_copy_note(folder_, note_);
    remove_stale_copies();
    for (const StoredCopy& other : list_copies()) {
        if (other.note.version != note_.version) remove_copy(other);
    }
    trim_copies(max_bytes_ - bytes, folder_);
    if (const uint64_t free = fs::space(folder_).available; bytes > free / 2) {
        fail("they take {}, which is over half of the {} that is free in {}", format_size(bytes),
             format_size(free), folder_.parent_path().string());
    }

    // Its name is its checksum, so it gets that only once it is whole.
    const ScratchFolder scratch(folder_);
    make_private_folder(scratch.path());
    const fs::path unnamed = scratch.path() / "model.gguf";
    {
        ProgressBar bar("quantizing to " + quantization_.mix, bytes);
        write_gguf(converted, unnamed,
                   {.threads = threads_, .progress = [&](uint64_t done) { bar.update(done); }});
    }
    std::error_code without_modes;
    fs::permissions(unnamed, fs::perms::owner_read | fs::perms::owner_write, without_modes);
    const fs::path file = folder_ / (checksum_of(unnamed, threads_) + ".gguf");
    fs::rename(unnamed, file);
    adopt(file, quantizer);
    log_info("kept {} of {} weights in {}, for later starts; --quant-cache 0 keeps none", format_size(bytes),
             quantization_.mix, folder_.string());
}

void QuantizedCopy::adopt(const fs::path& file, const Quantizer& quantizer) {
    Checkpoint found = read_gguf(file);
    for (const auto& [name, type] : types_) {
        const auto tensor = found.tensors.find(name);
        if (tensor == found.tensors.end() ||
            !seem_alike(tensor->second, quantizer.convert(model_.tensors.at(name), type)))
            fail("{} does not match the model's {}", file.string(), name);
    }
    stored_ = std::move(found.tensors);
}

}  // namespace taruca
