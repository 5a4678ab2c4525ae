#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "models/media_encoder.h"
#include "runtime/digest.h"
#include "runtime/options.h"

namespace taruca {

struct MediaOptions {
    ImageRows image_rows;
    bool on_gpu = true;                   // if the model is
    std::optional<uint64_t> cache_bytes;  // of encoded files; by default a share of the budget
};

struct MediaStatistics {
    uint64_t encoded = 0;  // files
    uint64_t reused = 0;
    double seconds = 0;  // of encoding
    uint64_t cached_bytes = 0;
};

// Whoever waits for files to be encoded. Either function may be empty.
struct MediaWatcher {
    std::function<bool()> is_wanted;                                    // is asked at every step
    std::function<void(std::string_view name, double share)> progress;  // of one file, which ends with 1

    bool wants() const { return !is_wanted || is_wanted(); }
};

// A model's projector at work. Its weights are read when the first file needs them, so a chat without media
// never pays for them. It remembers the latest files' rows by their contents. Any thread may use it.
class MediaReader {
public:
    using Rows = std::shared_ptr<const std::vector<float>>;

    // Reads no weights. Throws if the projector is unsupported, or is not for this model.
    MediaReader(const Checkpoint& projector, const Checkpoint& model, const ModelOptions& model_options,
                const MediaOptions& options = {});
    ~MediaReader();

    // Has the model's placement leave the memory that this will take, and make its steps long enough.
    void reserve_in(ModelOptions& options) const;

    bool reads(Modality modality) const;

    // These need a modality that it reads, and throw for a file that cannot be read. What is remembered
    // serves only callers with the same `salt`.
    int width(Modality modality) const;
    MediaLayout lay_out(const MediaFile& file, std::string_view salt) const;

    // Null if it must be encoded. This never waits.
    Rows recall(const MediaFile& file, std::string_view salt);

    // One file at a time. Returns null once it is not wanted.
    Rows encode(const MediaFile& file, std::string_view salt, const MediaWatcher& watcher = {});

    // Frees the weights and the rows that it remembers.
    void unload();

    MediaStatistics statistics() const;

private:
    struct Station;
    struct Entry {
        Digest digest;
        Rows rows;
    };

    Station& station(Modality modality) const;
    Rows recall(const Digest& digest);
    void remember(const Digest& digest, const Rows& rows, double seconds);

    std::vector<std::unique_ptr<Station>> stations_;
    uint64_t cache_bytes_;
    std::mutex encoding_;  // guards the executors

    mutable std::mutex mutex_;
    std::list<Entry> cache_;                         // the latest used first
    mutable std::map<Digest, MediaLayout> layouts_;  // of sounds and videos, which must be read to the end
    MediaStatistics statistics_;
};

}  // namespace taruca
