// What Qwen2.5-Omni hears: Qwen2-Audio's tower, but each two seconds go through it alone.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "media/spectrogram.h"
#include "models/blocks/audio_projector.h"
#include "models/blocks/stepped_tower.h"

namespace taruca::projectors::qwen2_omni_audio {
namespace {

constexpr int chunk_rows = 100;
constexpr int chunks_at_once = 4;

class Encoder final : public MediaEncoder {
public:
    explicit Encoder(const Scope& tower)
        : bins_(mel_bins(tower)), tower_width_(tower.size("embedding_length")) {
        const Residual stream = convolve_frames(tower, true);
        add_learned_positions(tower, "position_embd", stream, window_rows);
        embed_pass_ = finish_pass(tower, stream.value);
        const SteppedOptions options{tower_cache(tower), {Function::gelu}};
        for (const Scope& layer : tower.layers()) layers_.emplace_back(layer, options);
        const ValueId rows =
            dense(tower, layer_norm(tower, "post_ln", {given_rows(tower, tower_width_)}), "mm.a.fc");
        width_ = tower.plan().width(rows);
        project_pass_ = finish_pass(tower, rows);
    }

    int width() const override { return width_; }
    int max_rows() const override { return tower_step_rows; }

    MediaLayout lay_out(const MediaFile& file) const override {
        const int64_t samples = count_audio_samples(file.bytes, file.name);
        const auto rows = static_cast<int>(divide_rounding_up(samples, 2 * frame_step) / 2);
        if (rows == 0)
            fail("{} is too short for the model: it lasts {} ms", file.name, samples * 1000 / sample_rate);
        return {rows, "<|audio_bos|>", "<|audio_eos|>", "<|AUDIO|>"};
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        const std::vector<float> samples = decode_audio(file.bytes, file.name);
        const int64_t frames = divide_rounding_up(std::ssize(samples), frame_step);
        const Spectrogram spectrogram(samples, bins_, frames + 2);  // silence follows, and is not mirrored
        std::vector<float> result;
        for (int64_t first = 0; first < frames;) {
            progress(static_cast<double>(first) / static_cast<double>(frames));
            TowerRows stream{row_width(bins_) + 1};
            std::vector<int> chunks;
            for (; first < frames && std::ssize(chunks) < chunks_at_once; first += 2 * chunk_rows) {
                const auto count = static_cast<int>(std::min<int64_t>(frames - first, 2 * chunk_rows));
                chunks.push_back(add_chunk(spectrogram.frames(first, count), stream));
            }
            stream = {tower_width_, run_in_steps(executor, embed_pass_, stream)};
            for (const SteppedLayer& layer : layers_) layer.run(executor, stream, chunks);
            TowerRows means{tower_width_};
            for (int row = 0; row + 1 < stream.count(); row += 2) {
                std::ranges::transform(stream.row(row), stream.row(row + 1), std::back_inserter(means.values),
                                       [](float one, float other) { return (one + other) / 2; });
            }
            const std::vector<float> rows = run_in_steps(executor, project_pass_, means);
            result.insert(result.end(), rows.begin(), rows.end());
        }
        return result;
    }

private:
    // Appends the rows that convolve_frames() takes, and returns how many.
    int add_chunk(std::vector<float> frames, TowerRows& stream) const {
        const int count = static_cast<int>(frames.size()) / bins_;
        const int rows = (count + 1) / 2;
        frames.insert(frames.begin(), 2 * static_cast<size_t>(bins_), 0);
        frames.resize(static_cast<size_t>(2 * rows + 3) * bins_);
        for (int row = 0; row < rows; ++row) {
            const auto start = frames.begin() + 2 * row * bins_;
            stream.values.insert(stream.values.end(), start, start + 5 * bins_);
            stream.values.insert(stream.values.end(),
                                 {row == 0 ? 0.0F : 1.0F, 2 * row + 1 == count ? 0.0F : 1.0F});
            stream.positions.push_back({row, row, row});
        }
        return rows;
    }

    int bins_;
    int tower_width_;
    int width_;
    int embed_pass_;
    std::vector<SteppedLayer> layers_;
    int project_pass_;
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    return std::make_unique<Encoder>(tower);
}

void map(const Mapping& tower, const JsonField& processor) {
    tower.allow_only("audio_config.n_window", {chunk_rows});
    map_audio_frame(tower, processor, false);
    for (const Mapping& layer : tower.layers()) map_whisper_layer(layer);
    tower.put("position_embd.weight", sinusoids(tower.size_set("embedding_length"), window_rows));
    tower.rename("audio_tower.ln_post", "post_ln");
    tower.rename("audio_tower.proj", "mm.a.fc");
}

}  // namespace

std::vector<Projector> describe() {
    return {{"qwen2.5o", Modality::audio, {"qwen2_5_omni", "qwen2_5_omni_thinker"}, build, map, {"qwen2vl"}}};
}

}  // namespace taruca::projectors::qwen2_omni_audio
