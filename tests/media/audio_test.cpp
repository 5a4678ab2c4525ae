#include "media/audio.h"

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <random>

#include "media/spectrogram.h"
#include "os/file.h"
#include "support/support.h"

namespace taruca {
namespace {

using testing::fails_with;

constexpr double full_turn = 2 * std::numbers::pi;

// A chord that fades in and out over one second.
double chord(double seconds) {
    return std::pow(std::sin(full_turn * seconds / 2), 2) *
           (0.3 * std::sin(full_turn * 440 * seconds) + 0.2 * std::sin(full_turn * 1234 * seconds));
}

struct Recording {
    int format;
    int rate;
    int channels;
};

std::string write_samples(const Recording& recording, const std::vector<float>& values) {
    const testing::TemporaryFolder folder;
    const std::filesystem::path path = folder.path() / "sound";
    SF_INFO info{.samplerate = recording.rate, .channels = recording.channels, .format = recording.format};
    SNDFILE* file = sf_open(path.string().c_str(), SFM_WRITE, &info);
    EXPECT_NE(file, nullptr) << sf_strerror(nullptr);
    sf_write_float(file, values.data(), std::ssize(values));
    sf_close(file);
    return read_file(path);
}

// The channels differ, and their mean is the chord.
std::string write_chord(const Recording& recording, int seconds = 1) {
    std::vector<float> values;
    for (int frame = 0; frame < seconds * recording.rate; ++frame) {
        for (int channel = 0; channel < recording.channels; ++channel) {
            const double share = 2.0 * (channel + 1) / (recording.channels + 1);
            values.push_back(static_cast<float>(share * chord(1.0 * frame / recording.rate)));
        }
    }
    return write_samples(recording, values);
}

double error_from_chord(const std::vector<float>& samples) {
    double squares = 0;
    for (size_t index = 0; index < samples.size(); ++index)
        squares += std::pow(samples[index] - chord(1.0 * index / sample_rate), 2);
    return std::sqrt(squares / static_cast<double>(samples.size()));
}

TEST(Audio, EveryFormatGivesTheSameSound) {
    // One step of the format's samples, or what the resampler promises; for lossy ones, a tenth of the
    // signal.
    const std::pair<Recording, double> cases[] = {
        {{SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 8000, 1}, 1.0 / 128},
        {{SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1}, 1.0 / 32768},
        {{SF_FORMAT_WAV | SF_FORMAT_PCM_16, 44100, 2}, 1e-4},
        {{SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 96000, 6}, 1e-4},
        {{SF_FORMAT_WAV | SF_FORMAT_PCM_32, 12345, 1}, 1e-4},
        {{SF_FORMAT_WAV | SF_FORMAT_FLOAT, 48000, 2}, 1e-4},
        {{SF_FORMAT_WAV | SF_FORMAT_ULAW, 8000, 1}, 1.0 / 128},
        {{SF_FORMAT_AIFF | SF_FORMAT_PCM_16, 22050, 2}, 1e-4},
        {{SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 44100, 2}, 1e-4},
        {{SF_FORMAT_OGG | SF_FORMAT_VORBIS, 44100, 2}, 0.015},
        {{SF_FORMAT_OGG | SF_FORMAT_OPUS, 48000, 1}, 0.015},
        {{SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, 44100, 2}, 0.015},
    };
    for (const auto& [recording, tolerance] : cases) {
        SCOPED_TRACE(std::to_string(recording.format) + " at " + std::to_string(recording.rate));
        const std::string bytes = write_chord(recording);
        const std::vector<float> samples = decode_audio(bytes, "chord");
        EXPECT_EQ(samples.size(), sample_rate);
        EXPECT_EQ(count_audio_samples(bytes, "chord"), sample_rate);
        EXPECT_LT(error_from_chord(samples), tolerance);
    }
}

TEST(Audio, TonesAboveTheNewRateDoNotFoldBack) {
    std::vector<float> whistle(48000);
    for (size_t index = 0; index < whistle.size(); ++index)
        whistle[index] = static_cast<float>(std::sin(full_turn * 9000 * index / 48000));
    const std::vector<float> samples =
        decode_audio(write_samples({SF_FORMAT_WAV | SF_FORMAT_FLOAT, 48000, 1}, whistle), "whistle");
    EXPECT_LT(std::ranges::max(std::span(samples).subspan(1000, 14000)), 1e-4);
}

TEST(Audio, AWavFileFromAPipeStatesNoSize) {
    std::string bytes = write_chord({SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16000, 1});
    const auto stating = [&](uint32_t size) {
        const uint32_t whole = std::max(size, size + 36);
        bytes.replace(4, 4, reinterpret_cast<const char*>(&whole), 4);
        return bytes.replace(bytes.find("data") + 4, 4, reinterpret_cast<const char*>(&size), 4);
    };
    for (const uint32_t size :
         {2'000'000'000U, 0x7FFF0000U, 0x7FFFF000U, 0x7FFFFFFFU, 0x80000000U, 4'000'000'000U, 0xFFFFFFFFU})
        EXPECT_EQ(decode_audio(stating(size), "piped").size(), sample_rate) << size;
    for (const uint32_t size : {1'900'000'000U, 3'000'000'000U})
        EXPECT_TRUE(fails_with([&] { decode_audio(stating(size), "long"); }, {"cut short"})) << size;

    const testing::TemporaryFolder folder;
    const std::filesystem::path longer = folder.write("longer.wav", stating(0x7FFFF000));
    std::filesystem::resize_file(longer, 0x90000000);
    EXPECT_TRUE(fails_with([&] { read_audio(longer); }, {"goes on past"}));
}

// A loud start and a quiet rest: at the first frame's bit rate, the file's size would be a short while.
TEST(Audio, AnMp3FileThatStatesNoLengthIsReadToItsEnd) {
    std::mt19937 random(1);
    std::vector<float> values(10 * 44100);
    for (float& value : std::span(values).first(44100))
        value = std::uniform_real_distribution<float>(-0.5, 0.5)(random);
    const std::string whole = write_samples({SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, 44100, 1}, values);
    const std::string bare = whole.substr(whole.find("\xFF\xFB", whole.find("Xing") + 200));
    for (const std::string& tail : {std::string(), "TAG" + std::string(125, ' '), std::string(5000, '\0')})
        EXPECT_NEAR(decode_audio(bare + tail, "bare").size(), 10 * sample_rate, 1600) << tail.size();
}

TEST(Audio, JoinedMp3FilesAreAllRead) {
    const std::string one = write_chord({SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, 44100, 1});
    const std::string tag = "TAG" + std::string(125, ' ');
    EXPECT_EQ(decode_audio(one + one + tag + one + tag, "three").size(), 3 * sample_rate);
    const std::string ape = "APETAGEX1234\x28" + std::string(19, '\0') + std::string(40, 'x');
    EXPECT_EQ(decode_audio(one + ape + one + std::string(99, '\0') + one, "three").size(), 3 * sample_rate);
    EXPECT_TRUE(
        fails_with([&] { decode_audio(one + std::string(20000, 'x') + one, "two"); }, {"two is damaged"}));
}

TEST(Audio, JoinedOggStreamsAreRefused) {
    const std::string one = write_chord({SF_FORMAT_OGG | SF_FORMAT_VORBIS, 44100, 1});
    EXPECT_TRUE(fails_with([&] { decode_audio(one + one, "two"); }, {"several Ogg streams"}));
}

TEST(Audio, AnOggFileThatIsCutWithinAPageIsAnError) {
    for (const int codec : {SF_FORMAT_VORBIS, SF_FORMAT_OPUS}) {
        const std::string bytes = write_chord({SF_FORMAT_OGG | codec, 48000, 1}, 8);
        const size_t last_page = bytes.rfind("OggS");
        for (size_t size = last_page + 1; size < bytes.size(); ++size)
            ASSERT_TRUE(fails_with([&] { decode_audio(bytes.substr(0, size), "it"); }, {"it is cut short"}))
                << size;
        // As a download leaves a file that was given its full size beforehand.
        const std::string padded = bytes.substr(0, last_page - 9) + std::string(999, '\0');
        EXPECT_TRUE(fails_with([&] { decode_audio(padded, "it"); }, {"cut short"}));

        EXPECT_EQ(decode_audio(bytes + "TAG" + std::string(125, ' '), "tagged").size(), 8 * sample_rate);
    }
}

TEST(Audio, OnlyARecordersOpusFileMayLackItsLastPage) {
    const auto without_last_page = [](int codec) {
        const std::string bytes = write_chord({SF_FORMAT_OGG | codec, 48000, 1}, 8);
        return bytes.substr(0, bytes.rfind("OggS"));
    };
    EXPECT_TRUE(fails_with([&] { decode_audio(without_last_page(SF_FORMAT_VORBIS), "it"); }, {"last page"}));
    std::string opus = without_last_page(SF_FORMAT_OPUS);
    EXPECT_GT(decode_audio(opus, "as from Android").size(), sample_rate);
    opus.replace(opus.find("libopus"), 7, "Lavf61.");
    EXPECT_TRUE(fails_with([&] { decode_audio(opus, "as from ffmpeg"); }, {"last page"}));
}

TEST(Audio, AnMp3FileThatStatesNoLengthIsCutShortWithinAFrame) {
    for (const int rate : {44100, 22050, 8000}) {  // MPEG 1, 2 and 2.5
        const std::string whole = write_chord({SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, rate, 1}, 2);
        const std::string sync = whole.substr(0, 2);
        const std::string bare = whole.substr(whole.find(sync, whole.find("Xing") + 156));
        EXPECT_GE(decode_audio(bare, "bare").size(), 2 * sample_rate) << rate;
        for (size_t size = bare.size() / 2; size < bare.size(); ++size) {
            if (bare.compare(size, 2, sync) == 0) continue;
            ASSERT_TRUE(fails_with([&] { decode_audio(bare.substr(0, size), "it"); }, {"it is cut short"}))
                << rate << " " << size;
        }
        const std::string tagged = bare.substr(0, bare.size() - 9) + "TAG" + std::string(125, ' ');
        EXPECT_GT(decode_audio(tagged, "tagged").size(), sample_rate) << rate;
    }
}

TEST(Audio, AFileThatIsCutShortIsAnError) {
    for (const int format :
         {SF_FORMAT_RF64 | SF_FORMAT_PCM_16, SF_FORMAT_W64 | SF_FORMAT_PCM_16,
          SF_FORMAT_AU | SF_FORMAT_PCM_16, SF_FORMAT_CAF | SF_FORMAT_PCM_16,
          SF_FORMAT_WAV | SF_FORMAT_PCM_16 | SF_ENDIAN_BIG, SF_FORMAT_OGG | SF_FORMAT_VORBIS,
          SF_FORMAT_WAV | SF_FORMAT_PCM_16, SF_FORMAT_AIFF | SF_FORMAT_PCM_16,
          SF_FORMAT_FLAC | SF_FORMAT_PCM_16, SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III}) {
        const std::string bytes = write_chord({format, 44100, 1}, 4);
        EXPECT_EQ(decode_audio(bytes, "whole").size(), 4 * sample_rate) << format;
        for (const size_t size : {size_t{3}, size_t{30}, bytes.size() / 2})
            EXPECT_TRUE(fails_with([&] { decode_audio(bytes.substr(0, size), "half"); }, {"half is"}))
                << format;
    }
}

TEST(Audio, WhatIsNoSoundIsAnError) {
    const Recording floats{SF_FORMAT_WAV | SF_FORMAT_FLOAT, 16000, 1};
    EXPECT_TRUE(fails_with([] { decode_audio("", "it"); }, {"it is empty"}));
    EXPECT_TRUE(
        fails_with([] { decode_audio(std::string(999, 'x'), "it"); }, {"it is damaged, or is not WAV"}));
    EXPECT_TRUE(fails_with([&] { decode_audio(write_samples(floats, {}), "it"); }, {"it holds no sound"}));
    EXPECT_TRUE(
        fails_with([&] { decode_audio(write_samples(floats, {0, NAN}), "it"); }, {"a sample of nan"}));
    EXPECT_TRUE(fails_with([] { read_audio("no such file.wav"); }, {"cannot open no such file.wav"}));
}

TEST(Audio, FourHoursAreTheLimit) {
    const Recording slow{SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 100, 1};
    const std::string bytes = write_samples(slow, std::vector<float>(4 * 3600 * 100 + 1));
    EXPECT_TRUE(fails_with([&] { decode_audio(bytes, "it"); }, {"longer than the limit of 4 hours"}));
}

// The definition, in doubles: [bins] powers.
std::vector<double> plain_powers(const std::vector<float>& samples, int frame, int bins) {
    const auto corner = [&](int index) {
        const double mels = (15 + 27 * std::log(8.0) / std::log(6.4)) * index / (bins + 1);
        return mels < 15 ? mels * 200 / 3 : 1000 * std::exp((mels - 15) * std::log(6.4) / 27);
    };
    const auto last = static_cast<int>(samples.size()) - 1;
    std::vector<double> powers(bins);
    for (int band = 0; band <= 200; ++band) {
        std::complex<double> sum;
        for (int index = 0; index < 400; ++index) {
            const int place = last - std::abs(last - std::abs(frame * frame_step - 200 + index));
            sum += samples[place] * std::pow(std::sin(full_turn * index / 800), 2) *
                   std::polar(1.0, -full_turn * band * index / 400);
        }
        for (int bin = 0; bin < bins; ++bin) {
            const double height =
                std::min((40 * band - corner(bin)) / (corner(bin + 1) - corner(bin)),
                         (corner(bin + 2) - 40 * band) / (corner(bin + 2) - corner(bin + 1)));
            powers[bin] += std::max(height, 0.0) * 2 / (corner(bin + 2) - corner(bin)) * std::norm(sum);
        }
    }
    return powers;
}

TEST(Spectrogram, MatchesItsDefinitionUpToBothEnds) {
    std::mt19937 random(1);
    std::vector<float> noise(11 * frame_step + 7);
    for (float& sample : noise) sample = std::uniform_real_distribution<float>(-1, 1)(random);
    for (const int bins : {80, 128}) {
        const std::vector<float> features = Spectrogram(noise, bins, 0).frames(0, 12);
        for (int frame = 0; frame < 11; ++frame) {
            for (int bin = 0; const double power : plain_powers(noise, frame, bins))
                ASSERT_NEAR(features[frame * bins + bin++], (std::log10(power) + 4) / 4, 1e-4) << frame;
        }
        EXPECT_EQ(features.back(), 0);
    }
}

TEST(Spectrogram, TheLoudestMomentOfAllSetsTheFloor) {
    std::vector<float> samples(40 * sample_rate);
    for (int index = 0; index < sample_rate; ++index)
        samples[35 * sample_rate + index] = static_cast<float>(chord(1.0 * index / sample_rate));
    const Spectrogram spectrogram(samples, 80, window_frames);
    EXPECT_NEAR(spectrogram.frames(0, 1).front(), std::ranges::max(spectrogram.frames(3500, 100)) - 2, 1e-6);
}

}  // namespace
}  // namespace taruca
