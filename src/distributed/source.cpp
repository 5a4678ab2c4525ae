#include "distributed/source.h"

#include <algorithm>

#include "base/error.h"
#include "os/file.h"
#include "os/system.h"
#include "runtime/load/open_checkpoint.h"

namespace taruca::distributed {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t sampled_pieces = 64;
constexpr uint64_t piece_bytes = 4096;

// "owner/repo:file.gguf" from .../models--owner--repo/snapshots/REVISION/file.gguf, or "" from another path.
std::string hub_name_of(const fs::path& path) {
    constexpr std::string_view prefix = "models--";
    const std::vector<fs::path> parts(path.begin(), path.end());
    for (size_t index = 0; index + 3 < parts.size(); ++index) {
        std::string name = parts[index].string();
        const size_t separator = name.find("--", prefix.size());
        if (!name.starts_with(prefix) || separator == std::string::npos || parts[index + 1] != "snapshots")
            continue;
        name.replace(separator, 2, "/").erase(0, prefix.size());
        fs::path file;
        for (const fs::path& part : std::span(parts).subspan(index + 3)) file /= part;
        return path.extension() == ".gguf" ? name + ":" + file.generic_string() : name;
    }
    return "";
}

}  // namespace

Source describe_source(std::span<const fs::path> files, const Words& words) {
    if (files.empty()) fail("ranks can share only a model that comes from files");
    // Some of a folder's files may lie in folders of their own.
    const auto depth = [](const fs::path& file) { return std::distance(file.begin(), file.end()); };
    Source source{.path = std::ranges::min_element(files, {}, depth)->string(),
                  .sample = sample_files(files)};
    for (const std::string& word : words) {
        const auto is_named = [&](const fs::path& file) {
            std::error_code absent;
            return fs::equivalent(word, file, absent) || fs::equivalent(word, file.parent_path(), absent);
        };
        if (source.word.empty() && std::ranges::any_of(files, is_named)) source.word = word;
    }
    return source;
}

Checkpoint open_source(const Source& source, const Words& words,
                       const std::function<fs::path(const std::string&)>& download) {
    if (!source.word.empty() && std::ranges::count(words, source.word) == 0) {
        for (const std::string& word : words) {
            try {
                Checkpoint checkpoint = open_checkpoint(word);
                if (sample_files(checkpoint.files) == source.sample) return checkpoint;
            } catch (const Error&) {
                continue;  // most words are not models
            }
        }
        fail("its command line names no copy of {}; every rank must have the same model", source.word);
    }
    const std::string hub_name = present(source.path) ? "" : hub_name_of(source.path);
    Checkpoint checkpoint = open_checkpoint(hub_name.empty() ? fs::path(source.path) : download(hub_name));
    if (sample_files(checkpoint.files) != source.sample)
        fail("its copy of {} differs from rank 0's; every rank must have the same model", source.path);
    return checkpoint;
}

Digest sample_files(std::span<const fs::path> files) {
    Hasher hasher;
    for (const fs::path& path : files) {
        const InputFile file(path);
        std::vector<std::byte> piece(std::min(piece_bytes, file.size()));
        hasher.add(file.size());
        for (uint64_t index = 0; index <= sampled_pieces; ++index) {
            file.read((file.size() - piece.size()) * index / sampled_pieces, piece);
            hasher.add_bytes(piece);
        }
    }
    return hasher.finish();
}

Digest outline_of(const Plan& plan, std::span<const Adapter> adapters) {
    Hasher hasher;
    for (const Operation& operation : plan.operations)
        hasher.add(operation.index()).add_all(values_of(operation));
    for (const Value& value : plan.values) hasher.add(value.width);
    for (const Tensor& matrix : plan.matrices)
        hasher.add_all(matrix.name).add(matrix.type).add_all(matrix.shape);
    for (const Adapter& adapter : adapters) hasher.add(sample_files(adapter.checkpoint.files));
    return hasher.finish();
}

}  // namespace taruca::distributed
