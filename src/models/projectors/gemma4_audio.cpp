// What Gemma 4 hears, 25 rows a second. E2B and E4B have a Conformer. The unified models have no tower: a row
// is 40 ms of samples.

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "media/audio.h"
#include "media/htk_spectrogram.h"
#include "media/spectrogram.h"
#include "models/blocks/audio_encoder.h"
#include "models/blocks/conformer.h"
#include "models/projector.h"

namespace taruca::projectors::gemma4_audio {
namespace {

constexpr int row_samples = 640;

// Each window of 30 s goes through alone.
class Encoder final : public MediaEncoder {
public:
    Encoder(const Scope& tower, bool has_tower) {
        tower.assume({{"attention.layer_norm_rms_epsilon", 1e-6}});  // the first files state another, wrongly
        if (has_tower) {
            bins_ = mel_bins(tower);
            subsampler_.emplace(tower);
            for (const Scope& layer : tower.layers()) layers_.emplace_back(layer);
        }
        ValueId rows = given_rows(tower, has_tower ? tower.size("embedding_length") : row_samples);
        if (has_tower) rows = dense(tower, {rows}, "pre_encode.out");
        rows = dense(tower, {rows, tower.unweighted_norm(tower.plan().width(rows))}, "mm.a.input_projection");
        width_ = tower.plan().width(rows);
        project_pass_ = finish_pass(tower, rows);
    }

    int width() const override { return width_; }
    int max_rows() const override { return tower_step_rows; }
    int max_positions() const override { return window_samples / row_samples; }

    MediaLayout lay_out(const MediaFile& file) const override {
        const int64_t samples = count_audio_samples(file.bytes, file.name);
        const int64_t rows =
            samples / window_samples * rows_for(window_samples) + rows_for(samples % window_samples);
        if (rows == 0)
            fail("{} is too short for the model: it lasts {} ms", file.name, samples * 1000 / sample_rate);
        return {.rows = static_cast<int>(rows),
                .before = "<|audio>",
                .after = "<audio|>",
                .filler = "<|audio|>",
                .trims_text = true};
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        const std::vector<float> samples = decode_audio(file.bytes, file.name);
        std::vector<float> result;
        for (size_t first = 0; first < samples.size(); first += window_samples) {
            progress(static_cast<double>(first) / static_cast<double>(samples.size()));
            const auto own =
                std::span(samples).subspan(first, std::min<size_t>(samples.size() - first, window_samples));
            if (rows_for(std::ssize(own)) == 0) continue;
            const std::vector<float> rows = run_in_steps(executor, project_pass_, hear(own, executor));
            result.insert(result.end(), rows.begin(), rows.end());
        }
        return result;
    }

private:
    int64_t rows_for(int64_t samples) const {
        return subsampler_ ? Subsampler::rows_for(count_htk_frames(samples))
                           : divide_rounding_up(samples, row_samples);
    }

    TowerRows hear(std::span<const float> samples, Executor& executor) const {
        if (!subsampler_) {
            TowerRows rows{row_samples, {samples.begin(), samples.end()}};
            rows.values.resize(round_up(std::ssize(samples), row_samples));
            return rows;
        }
        TowerRows stream = subsampler_->run(executor, {bins_, htk_spectrogram(samples, bins_)});
        for (const ConformerLayer& layer : layers_) layer.run(executor, stream);
        return stream;
    }

    int bins_ = 0;
    std::optional<Subsampler> subsampler_;
    std::vector<ConformerLayer> layers_;
    int width_;
    int project_pass_;
};

template <bool has_tower>
std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    return std::make_unique<Encoder>(tower, has_tower);
}

void map_projection(const Mapping& tower) {
    tower.allow_only("audio_config.rms_norm_eps", {1e-6});
    tower.set("attention.layer_norm_epsilon", 1e-6);
    tower.set("num_mel_bins", 128);
    tower.rename("embed_audio.embedding_projection", "mm.a.input_projection");
}

void map(const Mapping& tower, const JsonField& processor) {
    const Settings::Map fixed{{"hidden_act", "silu"},         {"residual_weight", 0.5},
                              {"attention_chunk_size", 12},   {"attention_context_left", 13},
                              {"attention_context_right", 0}, {"attention_logit_cap", 50},
                              {"gradient_clipping", 1e10}};
    for (const auto& [key, value] : fixed) tower.allow_only("audio_config." + key, {value});
    for (const auto& [key, value] : {std::pair{"sampling_rate", 1.0 * sample_rate},
                                     {"feature_size", 128},
                                     {"frame_length", 2 * frame_step},
                                     {"hop_length", frame_step},
                                     {"fft_length", 512},
                                     {"min_frequency", 0},
                                     {"max_frequency", sample_rate / 2.0},
                                     {"preemphasis", 0},
                                     {"input_scale_factor", 1},
                                     {"mel_floor", 1e-3}}) {
        if (processor[key] && processor[key].number() != value)
            processor[key].unsupported(fmt::format("{}", value));
    }
    for (const char* key : {"per_bin_mean", "per_bin_stddev"}) {
        if (processor[key]) processor[key].unsupported("null");
    }
    tower.set("feed_forward_length",
              4 * tower.copy_size("embedding_length", {"audio_config.hidden_size"}, {.fallback = 1024}));
    tower.copy_size("block_count", {"audio_config.num_hidden_layers"}, {.max = max_layers, .fallback = 12});
    tower.copy_size("attention.head_count", {"audio_config.num_attention_heads"}, {.fallback = 8});
    map_subsampler(tower, "audio_tower.subsample_conv_projection.");
    for (const Mapping& layer : tower.layers()) {
        tower.locate_layer(layer.layer_index(), fmt::format("audio_tower.layers.{}.", layer.layer_index()));
        map_conformer_layer(layer);
    }
    tower.rename("audio_tower.output_proj", "pre_encode.out");
    map_projection(tower);
}

void map_unified(const Mapping& tower, const JsonField& /*processor*/) {
    tower.set("embedding_length", row_samples);
    for (const char* key : {"feed_forward_length", "block_count", "attention.head_count"}) tower.set(key, 0);
    map_projection(tower);
}

bool hears(const JsonField& config) {
    return config["audio_config"].is_object();
}

}  // namespace

std::vector<Projector> describe() {
    return {{"gemma4a", Modality::audio, {"gemma4"}, build<true>, map, {"gemma4"}, hears},
            {"gemma4ua", Modality::audio, {"gemma4_unified"}, build<false>, map_unified, {"gemma4"}, hears}};
}

}  // namespace taruca::projectors::gemma4_audio
