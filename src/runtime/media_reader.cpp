#include "runtime/media_reader.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "models/projector_registry.h"
#include "os/machine.h"
#include "runtime/devices.h"

namespace taruca {
namespace {

// A photograph's rows take 2.5 MiB for Gemma 3 4B, and up to 256 MiB for Qwen3-VL 8B.
constexpr uint64_t max_media_cache_bytes = uint64_t{1} << 30;
constexpr int budget_parts_for_cache = 32;

// The model's device and threads, and nothing that is about its layers or its sequences.
ModelOptions device_options(const ModelOptions& model, const MediaOptions& options) {
    ModelOptions own{.device = model.device, .threads = model.threads};
    own.device_index = model.device_index;
    own.device_offset = model.device_offset;
    own.overrides.device_memory = model.overrides.device_memory;
    own.overrides.reclaimable_device_bytes = model.overrides.reclaimable_device_bytes;
    const bool on_gpu = options.on_gpu && model.overrides.gpu_layers != 0;
    if (!on_gpu && own.device != Device::reference) own.device = Device::cpu;
    return own;
}

struct Unwanted {};

// Lets an encoder be stopped without its knowing, since a file can take minutes.
class WatchedExecutor final : public Executor {
public:
    WatchedExecutor(Executor& inner, const MediaWatcher& watcher) : inner_(inner), watcher_(watcher) {}

    std::span<const float> run(const Batch& batch) override {
        if (!watcher_.wants()) throw Unwanted();
        return inner_.run(batch);
    }

    std::span<const float> hidden() const override { return inner_.hidden(); }
    void copy_page(PageKind kind, Page from, Page to) override { inner_.copy_page(kind, from, to); }
    void read_page(PageKind kind, Page page, int entries, std::span<std::byte> bytes) const override {
        inner_.read_page(kind, page, entries, bytes);
    }
    void write_page(PageKind kind, Page page, std::span<const std::byte> bytes) override {
        inner_.write_page(kind, page, bytes);
    }
    ThreadPool* threads() override { return inner_.threads(); }
    std::span<const double> operation_seconds() const override { return inner_.operation_seconds(); }

private:
    Executor& inner_;
    const MediaWatcher& watcher_;
};

Digest digest_of(const MediaFile& file, std::string_view salt) {
    return Hasher().add(file.modality).add_all(salt).add_all(file.bytes).finish();
}

uint64_t bytes_of(const MediaReader::Rows& rows) {
    return rows->size() * sizeof(float);
}

}  // namespace

// A tower on its device.
struct MediaReader::Station {
    Station(Tower built, const ModelOptions& options, TensorType cache_type)
        : tower(std::move(built)),
          backend(make_backend(options, tower.encoder->max_positions())),
          capacity{
              .rows = tower.encoder->max_rows(),
              .output_rows = tower.encoder->max_rows(),
              .pages = {static_cast<int>(divide_rounding_up(tower.encoder->max_positions(), page_positions))},
              .cache_type = cache_type},
          footprint(backend->footprint(tower.plan, capacity)) {}

    bool reads(Modality modality) const {
        return modality == Modality::video ? tower.encoder->takes_video() : tower.modality == modality;
    }

    Tower tower;
    std::unique_ptr<Backend> backend;
    Capacity capacity;
    Footprint footprint;
    std::unique_ptr<Executor> executor;
};

MediaReader::MediaReader(const Checkpoint& projector, const Checkpoint& model,
                         const ModelOptions& model_options, const MediaOptions& options)
    : cache_bytes_(options.cache_bytes.value_or(
          std::min(max_media_cache_bytes,
                   model_options.memory.value_or(available_memory()) / budget_parts_for_cache))) {
    const TensorType cache_type =
        model_options.cache_type == TensorType::f32 ? TensorType::f32 : TensorType::f16;
    for (Tower& tower : build_towers(projector, options.image_rows)) {
        require_fitting_model(tower, model);
        stations_.push_back(
            std::make_unique<Station>(std::move(tower), device_options(model_options, options), cache_type));
    }
}

MediaReader::~MediaReader() = default;

void MediaReader::reserve_in(ModelOptions& options) const {
    options.projector_bytes = cache_bytes_;
    for (const auto& station : stations_) {
        options.rows = std::max(options.rows, station->tower.encoder->max_joined_rows());
        const Footprint& footprint = station->footprint;
        const uint64_t pages = station->capacity.pages.full;
        const uint64_t on_device =
            footprint.device ? footprint.device->fixed + footprint.device->page.full * pages : 0;
        options.device_set_aside += on_device;
        options.projector_device_bytes += on_device;
        options.projector_bytes += footprint.weights + footprint.scratch + footprint.page.full * pages +
                                   station->tower.encoder->host_bytes();
        if (footprint.device && !footprint.device->shared) options.projector_bytes -= on_device;
    }
}

bool MediaReader::reads(Modality modality) const {
    return std::ranges::any_of(stations_, [&](const auto& each) { return each->reads(modality); });
}

int MediaReader::width(Modality modality) const {
    return station(modality).tower.encoder->width();
}

MediaLayout MediaReader::lay_out(const MediaFile& file, std::string_view salt) const {
    const MediaEncoder& encoder = *station(file.modality).tower.encoder;
    if (file.modality == Modality::image) return encoder.lay_out(file);
    const Digest digest = digest_of(file, salt);
    std::unique_lock lock(mutex_);
    if (const auto known = layouts_.find(digest); known != layouts_.end()) return known->second;
    lock.unlock();
    const MediaLayout layout = encoder.lay_out(file);
    lock.lock();
    constexpr size_t max_layouts = 256;  // a video's may take 200 KiB
    if (layouts_.size() == max_layouts) layouts_.clear();
    return layouts_[digest] = layout;
}

MediaReader::Rows MediaReader::recall(const MediaFile& file, std::string_view salt) {
    return recall(digest_of(file, salt));
}

MediaReader::Rows MediaReader::encode(const MediaFile& file, std::string_view salt,
                                      const MediaWatcher& watcher) {
    const Digest digest = digest_of(file, salt);
    const std::scoped_lock lock(encoding_);
    if (Rows rows = recall(digest)) return rows;
    Station& own = station(file.modality);
    if (!own.executor) {
        log_info("loading the projector's {} of weights on {}", format_size(own.footprint.weights),
                 own.backend->description());
        own.executor = own.backend->load(own.tower.plan, own.capacity);
    }
    const Stopwatch stopwatch;
    Rows rows;
    try {
        const Progress progress = [&](double share) {
            if (watcher.progress) watcher.progress(file.name, share);
            if (!watcher.wants()) throw Unwanted();
        };
        WatchedExecutor executor(*own.executor, watcher);
        rows =
            std::make_shared<const std::vector<float>>(own.tower.encoder->encode(file, executor, progress));
        if (watcher.progress) watcher.progress(file.name, 1);
    } catch (const Unwanted&) {
        return nullptr;
    }
    if (!std::ranges::all_of(*rows, [](float value) { return std::isfinite(value); }))
        fail(ErrorKind::internal, "the projector gave no numbers for {}; its weights may be damaged",
             file.name);
    log_info("encoded {} as {} tokens in {:.1f} s", file.name, rows->size() / width(file.modality),
             stopwatch.seconds());
    remember(digest, rows, stopwatch.seconds());
    return rows;
}

void MediaReader::unload() {
    const std::scoped_lock lock(encoding_, mutex_);
    for (const auto& station : stations_) station->executor.reset();
    cache_.clear();
    statistics_.cached_bytes = 0;
}

MediaStatistics MediaReader::statistics() const {
    const std::scoped_lock lock(mutex_);
    return statistics_;
}

MediaReader::Station& MediaReader::station(Modality modality) const {
    assert(reads(modality));
    return **std::ranges::find_if(stations_, [&](const auto& each) { return each->reads(modality); });
}

MediaReader::Rows MediaReader::recall(const Digest& digest) {
    const std::scoped_lock lock(mutex_);
    const auto entry = std::ranges::find(cache_, digest, &Entry::digest);
    if (entry == cache_.end()) return nullptr;
    cache_.splice(cache_.begin(), cache_, entry);
    ++statistics_.reused;
    return entry->rows;
}

// Files that a request holds stay even if they are too large. Dropping them would free nothing, and the
// next turn of that chat would encode them again.
void MediaReader::remember(const Digest& digest, const Rows& rows, double seconds) {
    const std::scoped_lock lock(mutex_);
    ++statistics_.encoded;
    statistics_.seconds += seconds;
    cache_.push_front({digest, rows});
    statistics_.cached_bytes += bytes_of(rows);
    for (auto entry = cache_.end(); statistics_.cached_bytes > cache_bytes_ && entry != cache_.begin();) {
        if ((--entry)->rows.use_count() > 1) continue;
        statistics_.cached_bytes -= bytes_of(entry->rows);
        entry = cache_.erase(entry);
    }
}

}  // namespace taruca
