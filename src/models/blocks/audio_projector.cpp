#include "models/blocks/audio_projector.h"

#include "base/error.h"
#include "base/units.h"
#include "media/spectrogram.h"

namespace taruca {
namespace {

constexpr int window_seconds = window_samples / sample_rate;

enum AudioPass { layers_pass, norm_pass, projection_pass };

class AudioEncoder : public MediaEncoder {
public:
    AudioEncoder(AudioProjector options, int bins, int tower_width, int width)
        : options_(std::move(options)), bins_(bins), tower_width_(tower_width), width_(width) {
        options_.project = nullptr;  // it refers to a network that will be gone
    }

    int width() const override { return width_; }
    int max_rows() const override { return window_rows; }

    MediaLayout lay_out(const MediaFile& file) const override {
        const int64_t samples = count_audio_samples(file.bytes, file.name);
        MediaLayout layout = options_.markers;
        layout.rows = 0;
        for (int64_t first = 0; first < samples; first += window_samples)
            layout.rows += rows_given(samples - first);
        if (layout.rows == 0)
            fail("{} is too short for the model: it lasts {} ms", file.name, samples * 1000 / sample_rate);
        return layout;
    }

    std::vector<float> encode(const MediaFile& file, Executor& executor,
                              const Progress& progress) const override {
        const std::vector<float> samples = decode_audio(file.bytes, file.name);
        const int64_t windows = divide_rounding_up(std::ssize(samples), window_samples);
        const bool as_whole = options_.silence == Silence::kept || options_.silence == Silence::absent;
        const bool hears_silence = options_.silence == Silence::kept || options_.silence == Silence::dropped;
        std::optional<Spectrogram> spectrogram;
        if (as_whole) {
            const int64_t frames = divide_rounding_up(std::ssize(samples), frame_step);
            spectrogram.emplace(samples, bins_, hears_silence ? windows * window_frames : frames);
        }
        std::vector<float> result;
        for (int window = 0; window < windows; ++window) {
            progress(1.0 * window / windows);
            auto own = std::span(samples).subspan(static_cast<size_t>(window) * window_samples);
            own = own.first(std::min<size_t>(own.size(), window_samples));
            const int given = rows_given(std::ssize(own));
            if (given == 0) continue;
            if (!as_whole) spectrogram.emplace(own, bins_, window_frames);
            const std::vector<float> features =
                spectrogram->rows(as_whole ? window * window_frames : 0,
                                  hears_silence ? window_rows : rows_of_sound(std::ssize(own)));
            const std::span<const float> rows = encode_window(executor, features, window, given);
            result.insert(result.end(), rows.begin(), rows.end());
        }
        return result;
    }

private:
    static int rows_of_sound(int64_t samples) {
        return static_cast<int>(std::min<int64_t>(divide_rounding_up(samples, 2 * frame_step), window_rows));
    }

    // For the window that starts with these samples.
    int rows_given(int64_t samples) const {
        const int merged = options_.stack * (options_.average_pairs ? 2 : 1);
        const int rows = options_.silence == Silence::kept ? window_rows : rows_of_sound(samples);
        const bool fills_stack = options_.silence == Silence::kept || options_.silence == Silence::absent;
        return fills_stack ? static_cast<int>(divide_rounding_up(rows, merged)) : rows / merged;
    }

    std::vector<float> pooled(std::span<const float> rows) const {
        if (!options_.average_pairs) return {rows.begin(), rows.end()};
        std::vector<float> means(rows.size() / tower_width_ / 2 * tower_width_);
        for (size_t index = 0; index < means.size(); ++index) {
            const size_t first = index + index / tower_width_ * tower_width_;
            means[index] = (rows[first] + rows[first + tower_width_]) / 2;
        }
        return means;
    }

    std::span<const float> encode_window(Executor& executor, std::span<const float> features, int window,
                                         int given) const {
        std::vector<float> rows = pooled(run_rows(executor, layers_pass, features, row_width(bins_)));
        std::ranges::copy(run_rows(executor, norm_pass, rows, tower_width_), rows.begin());
        if (options_.after_norm) options_.after_norm(rows, window);
        const int stacked_width = options_.stack * tower_width_;
        rows.resize(static_cast<size_t>(given) * stacked_width);  // zeros fill a last stack
        return run_rows(executor, projection_pass, rows, stacked_width);
    }

    AudioProjector options_;
    int bins_;
    int tower_width_;
    int width_;
};

}  // namespace

std::unique_ptr<MediaEncoder> build_audio_projector(const Scope& tower, const AudioProjector& options) {
    Plan& plan = tower.plan();
    const Residual stream = convolve_frames(tower);
    const int width = plan.width(stream.value);
    if (!options.rope) add_learned_positions(tower, "position_embd", stream, window_rows);
    const TowerOptions layers{
        .cache = tower_cache(tower), .activation = Function::gelu, .rope = options.rope};
    for (const Scope& layer : tower.layers()) tower_layer(layer, stream, layers);
    plan.finish(stream.value);

    const ValueId normed = given_rows(tower, width);
    tower.append(Combine{layer_norm(tower, options.last_norm, {normed}), normed});
    plan.finish(normed);

    const ValueId projected = options.project(given_rows(tower, int64_t{options.stack} * width));
    plan.finish(projected);
    return std::make_unique<AudioEncoder>(options, mel_bins(tower), width, plan.width(projected));
}

int stack_factor(const Scope& tower) {
    return tower.size("projector.stack_factor", {.max = 64});
}

ValueId gelu_projection(const Scope& tower, ValueId rows) {
    return dense(tower, {dense(tower, {rows}, "mm.a.mlp.1", Function::gelu)}, "mm.a.mlp.2");
}

void map_gelu_projection(const Mapping& tower) {
    tower.allow_only("projector_hidden_act", {"gelu"});
    tower.rename("multi_modal_projector.linear_1", "mm.a.mlp.1");
    tower.rename("multi_modal_projector.linear_2", "mm.a.mlp.2");
}

void map_audio_frame(const Mapping& tower, const JsonField& processor, bool has_windows) {
    for (const auto& [key, value] : {std::pair{"sampling_rate", sample_rate},
                                     {"hop_length", frame_step},
                                     {"n_fft", 400},
                                     {"chunk_length", window_seconds}}) {
        if (!has_windows && value == window_seconds) continue;
        if (processor[key] && processor[key].number() != value)
            processor[key].unsupported(std::to_string(value));
    }
    // Configs leave out what agrees with Whisper large. Those that have both spellings mean the first.
    const auto size = [&](std::string_view whisper_key, std::string_view usual_key, int large, int max) {
        return tower.size(tower.first_key({fmt::format("audio_config.{}", whisper_key),
                                           fmt::format("audio_config.{}", usual_key)}),
                          {.max = max, .fallback = large});
    };
    tower.set("embedding_length", size("d_model", "hidden_size", 1280, max_size));
    tower.set("feed_forward_length", size("encoder_ffn_dim", "intermediate_size", 5120, max_size));
    tower.set("block_count", size("encoder_layers", "num_hidden_layers", 32, max_layers));
    tower.set("attention.head_count", size("encoder_attention_heads", "num_attention_heads", 20, max_size));
    tower.set("attention.layer_norm_epsilon", 1e-5);
    tower.copy_size("num_mel_bins", {"audio_config.num_mel_bins"}, {.fallback = 128});
    for (const char* key : {"audio_config.activation_function", "audio_config.hidden_act"})
        tower.allow_only(key, {"gelu"});
    map_convolutions(tower, "audio_tower.");
    for (const Mapping& layer : tower.layers())
        tower.locate_layer(layer.layer_index(), fmt::format("audio_tower.layers.{}.", layer.layer_index()));
}

void map_whisper_tower(const Mapping& tower, const JsonField& processor) {
    map_audio_frame(tower, processor);
    tower.rename("audio_tower.embed_positions", "position_embd");
    tower.rename("audio_tower.layer_norm", "post_ln");
    for (const Mapping& layer : tower.layers()) map_whisper_layer(layer);
}

}  // namespace taruca
