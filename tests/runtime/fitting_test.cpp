#include "runtime/fitting.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "runtime/load/quantizer.h"
#include "runtime/load/quantizer_version.h"
#include "support/support.h"

namespace taruca {
namespace {

// Whole numbers make the same values with every C library.
Tensor bell_shaped(const std::string& name, const std::vector<int64_t>& shape, uint32_t seed) {
    return computed_tensor(name, shape, [seed, width = shape[0]](int64_t first_row, std::span<float> values) {
        for (int64_t start = 0; start < std::ssize(values); start += width) {
            std::minstd_rand random(seed * 100'000 + first_row + start / width);
            for (float& value : values.subspan(start, width)) {
                int sum = -510;
                for (int term = 0; term < 4; ++term) sum += static_cast<int>(random() % 256);
                value = static_cast<float>(sum) / 4096;
            }
        }
    });
}

Checkpoint float_llama(int64_t width, int layers, int64_t experts = 0) {
    Checkpoint model;
    model.settings.set("general.architecture", "llama");
    model.settings.set("llama.attention.layer_norm_rms_epsilon", 1e-5);
    std::map<std::string, int64_t> sizes = {{"block_count", layers},
                                            {"context_length", 8192},
                                            {"embedding_length", width},
                                            {"attention.head_count", width / 32},
                                            {"attention.head_count_kv", 1}};
    if (experts > 0) sizes.insert({{"expert_count", experts}, {"expert_used_count", 2}});
    for (const auto& [key, size] : sizes) model.settings.set("llama." + key, size);
    const auto add = [&](const std::string& name, const std::vector<int64_t>& shape) {
        const auto seed = static_cast<uint32_t>(model.tensors.size() + 1);
        model.tensors.emplace(name + ".weight", bell_shaped(name + ".weight", shape, seed));
    };
    add("token_embd", {width, 32});
    add("output_norm", {width});
    for (int layer = 0; layer < layers; ++layer) {
        const std::string block = fmt::format("blk.{}.", layer);
        for (const char* name : {"attn_norm", "ffn_norm"}) add(block + name, {width});
        for (const char* name : {"attn_k", "attn_v"}) add(block + name, {width, 32});
        for (const char* name : {"attn_q", "attn_output"}) add(block + name, {width, width});
        if (experts > 0) add(block + "ffn_gate_inp", {width, experts});
        for (const char* name : {"ffn_gate", "ffn_up", "ffn_down"}) {
            if (experts > 0) add(block + name + "_exps", {width, width, experts});
            if (experts == 0) add(block + name, {width, width});
        }
    }
    return model;
}

ModelOptions within_budget(std::optional<uint64_t> budget, std::string_view mix = "") {
    ModelOptions options{.device = Device::cpu, .threads = 1, .memory = budget.value_or(uint64_t{1} << 40)};
    if (!mix.empty()) options.quantize = Quantization{std::string(mix)};
    return options;
}

// With room for 4,096 positions.
uint64_t bytes_as(const Checkpoint& model, std::string_view mix) {
    ModelOptions options = within_budget({}, mix);
    options.context = 4096;
    return place(model, options).total_bytes();
}

std::string_view choice_for(const Checkpoint& model, uint64_t budget, std::string_view last = "") {
    return choose_mix(place(model, within_budget(budget)), model, last);
}

TEST(Fitting, TheBestMixWithAnAmpleContextIsChosen) {
    const Checkpoint model = float_llama(4096, 8);
    const std::vector<std::string_view> order{"", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "iq4_xs", "q3_k_m"};
    for (size_t index = 0; index + 1 < order.size(); ++index) {
        const uint64_t needed = bytes_as(model, order[index]);
        EXPECT_EQ(choice_for(model, needed), order[index]);
        EXPECT_EQ(choice_for(model, needed - 1), order[index + 1]);
    }
    // A short context is better than a refusal.
    EXPECT_EQ(choice_for(model, bytes_as(model, "q3_k_m") - 1), "q3_k_m");
    EXPECT_EQ(choice_for(model, bytes_as(model, "q2_k")), "");
}

TEST(Fitting, TheLastChoiceStandsUntilABetterOneHasRoomToSpare) {
    const Checkpoint model = float_llama(4096, 8);
    const uint64_t needed = bytes_as(model, "q6_k");
    EXPECT_EQ(choice_for(model, needed, "q5_k_m"), "q5_k_m");
    EXPECT_EQ(choice_for(model, needed / 100 * 124, "q5_k_m"), "q5_k_m");
    EXPECT_EQ(choice_for(model, needed / 100 * 126, "q5_k_m"), "q6_k");
    EXPECT_EQ(choice_for(model, needed, "q8_0"), "q6_k");
    EXPECT_EQ(choice_for(model, needed, "damaged"), "q6_k");
    EXPECT_EQ(choice_for(model, bytes_as(model, ""), "q8_0"), "q8_0");
    EXPECT_EQ(choice_for(model, 2 * bytes_as(model, ""), "q8_0"), "");
}

TEST(Fitting, ExpertsStayOnDiskUnlessThatCrawlsAndAMixFits) {
    const Checkpoint model = float_llama(1024, 4, 64);
    const uint64_t whole = bytes_as(model, "");
    EXPECT_EQ(choice_for(model, whole / 10 * 6), "");
    EXPECT_EQ(choice_for(model, whole / 10 * 4), "q8_0");
    EXPECT_EQ(choice_for(model, whole / 10), "");
    EXPECT_TRUE(place(model, within_budget(whole / 10)).fits());
}

TEST(Fitting, AQuantizedModelIsOnlyToldWhatWouldFit) {
    Checkpoint model = float_llama(4096, 8);
    for (const auto& [name, type] : choose_types(model, {"q8_0"})) model.tensors.at(name).type = type;
    const auto refusal_says = [&](uint64_t budget, std::string_view words) {
        return testing::fails_with([&] { require_fit_or_advise(place(model, within_budget(budget)), model); },
                                   {"does not fit", words});
    };
    EXPECT_EQ(choice_for(model, bytes_as(model, "q4_k_m")), "");
    EXPECT_TRUE(refusal_says(bytes_as(model, "q4_k_m"), "It would fit with --quant q4_k_m"));
    EXPECT_TRUE(refusal_says(bytes_as(model, "q2_k"), "--quant q2_k, which loses"));
    EXPECT_TRUE(refusal_says(bytes_as(model, "q2_k") / 2, "Even with --quant q2_k it would need"));
}

TEST(QuantizerVersion, FollowsTheResults) {
    const Checkpoint model = float_llama(256, 1);
    const testing::TemporaryFolder folder;
    Calibration calibration{.windows = 1, .window_tokens = 8};
    for (const auto& [name, type] : choose_types(model, {"q8_0"})) {
        InputSquares& squares = calibration.matrices[name] = {.counts = {8}};
        for (const double value : read_floats(bell_shaped(name, {256}, 99)))
            squares.sums.push_back(value * value);
    }
    write_calibration(calibration, folder.path() / "imatrix.gguf");

    Hasher hasher;
    for (const char* mix :
         {"q2_k_s", "q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq4_xs", "mxfp4", "iq4_nl", "q4_0", "q4_k_s",
          "q4_k_m", "q4_1", "q5_0", "q5_k_s", "q5_k_m", "q5_1", "q6_k", "q8_0"}) {
        for (const bool is_calibrated : {false, true}) {
            Quantization quantization{mix};
            if (is_calibrated) quantization.calibration = folder.path() / "imatrix.gguf";
            const Quantizer quantizer(model, quantization);
            for (const auto& [name, type] : choose_types(model, quantization)) {
                const Tensor tensor = quantizer.convert(model.tensors.at(name), type);
                std::vector<std::byte> bytes(16 * tensor.row_bytes());
                tensor.read(0, bytes);
                hasher.add_all(bytes);
            }
        }
    }
    uint64_t found = 0;
    std::memcpy(&found, hasher.finish().data(), sizeof found);
    EXPECT_EQ(found, quantizer_version) << fmt::format(
        "some bits have changed; if they were meant to, set quantizer_version to {:#x}", found);
}

}  // namespace
}  // namespace taruca
