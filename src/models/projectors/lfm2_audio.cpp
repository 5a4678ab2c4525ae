// What LFM2-Audio hears: a Fast Conformer, at 12.5 rows a second. Its speaking is not supported.

#include <algorithm>

#include "base/error.h"
#include "media/audio.h"
#include "media/nemo_spectrogram.h"
#include "models/blocks/audio_encoder.h"
#include "models/blocks/fast_conformer.h"
#include "models/blocks/vision_encoder.h"

namespace taruca::projectors::lfm2_audio {
namespace {

// Attention costs the square of this, so each such piece goes through alone.
constexpr int64_t piece_samples = 5 * 60 * sample_rate;

int64_t rows_for(int64_t samples) {
    return SeparableSubsampler::rows_for(count_nemo_frames(samples));
}

class Encoder final : public MediaEncoder {
public:
    explicit Encoder(const Scope& tower) : bins_(mel_bins(tower)), subsampler_(tower) {
        const DistanceAttention attention(tower);
        for (const Scope& layer : tower.layers()) layers_.emplace_back(layer, attention);
        tower_width_ = tower.size("embedding_length");
        const Input input = layer_norm(tower, "mm.a.mlp.0", {given_rows(tower, tower_width_)});
        const ValueId rows = two_layers(tower, input, "mm.a.mlp.1", "mm.a.mlp.3");
        width_ = tower.plan().width(rows);
        project_pass_ = finish_pass(tower, rows);
    }

    int width() const override { return width_; }
    int max_rows() const override { return tower_step_rows; }
    int max_positions() const override { return static_cast<int>(rows_for(piece_samples)); }
    uint64_t host_bytes() const override {
        return sizeof(float) * max_positions() * (8 * bins_ + 6 * tower_width_ + 2 * width_);
    }

    MediaLayout lay_out(const MediaFile& file) const override {
        const int64_t samples = count_audio_samples(file.bytes, file.name);
        int64_t rows = 0;
        for (int64_t left = samples; left > 0; left -= piece_samples)
            rows += rows_for(std::min(left, piece_samples));
        if (rows == 0) fail("{} is too short for the model", file.name);
        return {.rows = static_cast<int>(rows)};
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        const std::vector<float> samples = decode_audio(file.bytes, file.name);
        std::vector<float> result;
        for (int64_t first = 0; first < std::ssize(samples); first += piece_samples) {
            const auto own =
                std::span(samples).subspan(first, std::min(std::ssize(samples) - first, piece_samples));
            TowerRows stream = subsampler_.run(executor, {bins_, nemo_spectrogram(own, bins_)});
            for (size_t done = 0; const FastConformerLayer& layer : layers_) {
                const size_t heard = first + own.size() * done++ / layers_.size();
                progress(static_cast<double>(heard) / static_cast<double>(samples.size()));
                layer.run(executor, stream);
            }
            const std::vector<float> rows = run_in_steps(executor, project_pass_, stream);
            result.insert(result.end(), rows.begin(), rows.end());
        }
        return result;
    }

private:
    int bins_;
    SeparableSubsampler subsampler_;
    std::vector<FastConformerLayer> layers_;
    int tower_width_;
    int width_;
    int project_pass_;
};

std::unique_ptr<MediaEncoder> build(const Scope& tower, const ImageRows& /*bounds*/) {
    return std::make_unique<Encoder>(tower);
}

void map(const Mapping& tower, const JsonField& /*processor*/) {
    const Settings::Map features{{"sample_rate", sample_rate},
                                 {"normalize", "per_feature"},
                                 {"window_size", 0.025},
                                 {"window_stride", 0.01},
                                 {"window", "hann"},
                                 {"n_fft", 512},
                                 {"log", true},
                                 {"frame_splicing", 1},
                                 {"pad_to", 0},
                                 {"pad_value", 0}};
    for (const auto& [key, value] : features) tower.allow_only("preprocessor." + key, {value});
    const Settings::Map encoder{{"subsampling", "dw_striding"},      {"subsampling_factor", 8},
                                {"causal_downsampling", false},      {"feat_out", -1},
                                {"self_attention_model", "rel_pos"}, {"xscaling", false},
                                {"conv_norm_type", "batch_norm"},    {"untie_biases", true}};
    for (const auto& [key, value] : encoder) tower.allow_only("encoder." + key, {value});
    for (const char* key : {"encoder.reduction", "encoder.conv_context_size"}) tower.forbid(key);
    for (const char* key : {"encoder.att_context_size", "encoder.att_context_size.0"}) {
        if (tower.config().contains(key) && tower.config().integers(key) != Settings::Integers{-1, -1})
            tower.forbid(key);
    }
    tower.set("feed_forward_length", tower.copy_size("embedding_length", {"encoder.d_model"}));
    tower.copy_size("block_count", {"encoder.n_layers"}, {.max = max_layers});
    tower.copy_size("attention.head_count", {"encoder.n_heads"});
    tower.copy_size("num_mel_bins", {"encoder.feat_in"});
    tower.set("attention.layer_norm_epsilon", 1e-5);
    map_fast_conformer(tower, "conformer.");
    for (const char* number : {"0", "1", "3"})
        tower.rename(fmt::format("audio_adapter.model.{}", number), fmt::format("mm.a.mlp.{}", number));
    tower.rename("audio_embedding.embedding", "position_embd");  // llama.cpp takes the rows' width from it
}

}  // namespace

std::vector<Projector> describe() {
    return {{"lfm2a", Modality::audio, {"lfm2_audio"}, build, map, {"lfm2"}}};
}

}  // namespace taruca::projectors::lfm2_audio
