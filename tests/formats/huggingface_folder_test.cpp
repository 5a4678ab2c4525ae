#include "formats/hf/huggingface_folder.h"

#include <fmt/ranges.h>

#include <limits>
#include <numeric>
#include <random>

#include "formats/hf/safetensors.h"
#include "formats/model_path.h"
#include "os/file.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

namespace fs = std::filesystem;

const fs::path sharded = "tests/data/model_files/sharded";

std::string safetensors(const std::string& header, const std::string& data = "") {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

class Folder : public ::testing::Test {
protected:
    HuggingFaceFolder read() const { return read_huggingface_folder(folder.path()); }

    auto refuses(std::initializer_list<std::string_view> words) const {
        return fails_with([&] { read(); }, words);
    }

    auto refuses_weights(const std::string& bytes, std::initializer_list<std::string_view> words) const {
        return fails_with([&] { read_safetensors(folder.write("model.safetensors", bytes)); }, words);
    }

    TemporaryFolder folder;
};

TEST_F(Folder, ReadsShardsThatTheSafetensorsPackageWrote) {
    const auto [config, checkpoint] = read_huggingface_folder(sharded);
    EXPECT_EQ(config.values.text("model_type"), "llama");
    EXPECT_EQ(checkpoint.tensors.size(), 4);
    EXPECT_EQ(checkpoint.unreadable_tensors.at("ids"), "I64");
    for (const auto& [name, type, shape] :
         {std::tuple("vector", TensorType::f32, "[5]"), std::tuple("cube", TensorType::f16, "[4, 3, 2]"),
          std::tuple("matrix", TensorType::bf16, "[3, 2]"), std::tuple("scalar", TensorType::f32, "[1]")}) {
        const Tensor& tensor = checkpoint.tensors.at(name);
        EXPECT_EQ(tensor.type, type);
        EXPECT_EQ(format_shape(tensor.shape), shape);
        std::vector<float> expected(tensor.row_count() * tensor.row_length());
        std::iota(expected.begin(), expected.end(), 0);
        EXPECT_EQ(read_floats(tensor), expected);
    }
}

TEST_F(Folder, RandomSafetensorsRoundTrip) {
    std::mt19937 random(3);
    for (int trial = 0; trial < 50; ++trial) {
        std::string header = R"({"__metadata__":{"format":"pt"})";
        std::string data;
        std::map<std::string, std::pair<std::vector<int64_t>, std::vector<float>>> expected;
        for (int count = random() % 6; count > 0; --count) {
            const std::string name = std::to_string(random());
            auto& [shape, values] = expected[name];
            shape.resize(1 + random() % 5);
            for (int64_t& length : shape) length = 1 + random() % 4;
            values.resize(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
            for (float& value : values) value = static_cast<float>(random());
            header += fmt::format(R"(,"{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{},{}]}})", name,
                                  fmt::join(shape.rbegin(), shape.rend(), ","), data.size(),
                                  data.size() + 4 * values.size());
            data.append(reinterpret_cast<const char*>(values.data()), 4 * values.size());
        }
        header += "}" + std::string(random() % 8, ' ');

        const Checkpoint checkpoint =
            read_safetensors(folder.write("a.safetensors", safetensors(header, data)));
        ASSERT_EQ(checkpoint.tensors.size(), expected.size());
        for (const auto& [name, tensor] : checkpoint.tensors) {
            EXPECT_EQ(std::pair(tensor.shape, read_floats(tensor)), expected.at(name));
        }
    }
}

TEST_F(Folder, NamesWhatIsWrongWithSafetensors) {
    const auto entry = [](const std::string& fields) {
        return safetensors("{\"t\":{" + fields + "}}", "12345678");
    };
    EXPECT_TRUE(refuses_weights("", {"empty"}));
    EXPECT_TRUE(refuses_weights("version https://git-lfs.github.com/spec/v1\n", {"LFS pointer"}));
    EXPECT_TRUE(refuses_weights(read_file(sharded / "../whole.gguf"), {"is a GGUF file"}));
    EXPECT_TRUE(refuses_weights(std::string(8, '\xFF') + "{}", {"header length"}));
    EXPECT_TRUE(refuses_weights(safetensors("{oops}"), {"model.safetensors", "not valid JSON"}));
    EXPECT_TRUE(refuses_weights(safetensors("{\"t\":" + std::string(100'000, '[')), {"nests deeper"}));
    EXPECT_TRUE(refuses_weights(safetensors(R"({"t":5})"), {"dtype of tensor t"}));
    EXPECT_TRUE(
        refuses_weights(entry(R"("dtype":"F32","shape":[-2],"data_offsets":[0,8])"), {"shape of tensor t"}));
    EXPECT_TRUE(
        refuses_weights(entry(R"("dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0])"),
                        {"impossible shape"}));
    EXPECT_TRUE(
        refuses_weights(entry(R"("dtype":"F32","shape":[2],"data_offsets":[8,0])"), {"data_offsets"}));
    EXPECT_TRUE(
        refuses_weights(entry(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])"), {"12 bytes apart"}));

    const std::string whole = entry(R"("dtype":"F32","shape":[2],"data_offsets":[0,8])");
    for (size_t size = 9; size < whole.size(); ++size) {
        EXPECT_TRUE(refuses_weights(whole.substr(0, size), {"cut short", fmt::format("has {} bytes", size)}));
    }
    EXPECT_TRUE(refuses_weights(whole.substr(0, whole.size() - 1), {fmt::format("needs {}", whole.size())}));
}

TEST_F(Folder, FlattensTheConfig) {
    folder.write("config.json",
                 "\xEF\xBB\xBF{\r\n"
                 R"("size": 8, "epsilon": 1e-5, "tied": false, "name": "NaN \"Infinity",
        "absent": null, "none": [], "unknown": NaN, "limit": [0, Infinity], "huge": 18446744073709551615,
        "rope_scaling": {"factor": 8.0, "inner": {"kinds": ["a", "b"]}}, "windows": [true, false],
        "layers": [{"size": 1}, null, [2, 3]]})");
    const Settings::Map expected = {
        {"size", 8},
        {"epsilon", 1e-5},
        {"tied", false},
        {"name", "NaN \"Infinity"},
        {"limit", Settings::Numbers{0, std::numeric_limits<double>::max()}},
        {"huge", 0x1p64},
        {"rope_scaling.factor", 8.0},
        {"rope_scaling.inner.kinds", Settings::Texts{"a", "b"}},
        {"windows", Settings::Integers{1, 0}},
        {"layers.0.size", 1},
        {"layers.2", Settings::Integers{2, 3}},
    };
    EXPECT_EQ(read().config.values.all(), expected);
    EXPECT_TRUE(read().config.nulls.contains("absent"));
}

TEST_F(Folder, ReadsTheRecommendedSampling) {
    folder.write("config.json", "{}");
    folder.write("generation_config.json",
                 R"({"do_sample": true, "temperature": 1, "top_k": 20, "top_p": 0.8, "min_p": null,
                     "repetition_penalty": 1.05})");
    const Settings::Map expected = {{"general.sampling.temp", 1},
                                    {"general.sampling.top_k", 20},
                                    {"general.sampling.top_p", 0.8},
                                    {"general.sampling.penalty_repeat", 1.05},
                                    {"taruca.sampling.repeat_covers_all", true}};
    EXPECT_EQ(read().checkpoint.settings.all(), expected);
    folder.write("generation_config.json", R"({"do_sample": false, "temperature": 0.6})");
    EXPECT_EQ(read().checkpoint.settings.number("general.sampling.temp"), 0);
    folder.write("generation_config.json", R"({"top_k": "many"})");
    EXPECT_EQ(read().checkpoint.settings.text("general.sampling.top_k"), "many");  // for the sampler to judge
}

TEST_F(Folder, ReadsSuppressedTokensAndNamesTheSamplingThatItLacks) {
    const std::string text = R"({"suppress_tokens": [7, 8], "begin_suppress_tokens": [9], "typical_p": 0.5,
        "num_beams": 4, "forced_bos_token_id": 0, "min_length": 0, "eta_cutoff": 0.0, "bad_words_ids": null})";
    const Settings::Map expected = {{"tokenizer.ggml.suppress_tokens", Settings::Integers{7, 8}},
                                    {"taruca.sampling.begin_suppress_tokens", Settings::Integers{9}},
                                    {"taruca.sampling.typical_p", 0.5},
                                    {"taruca.sampling.unsupported", "forced_bos_token_id, num_beams"}};
    folder.write("config.json", text);
    EXPECT_EQ(read().checkpoint.settings.all(), expected);
    folder.write("generation_config.json", R"({"suppress_tokens": []})");
    EXPECT_TRUE(read().checkpoint.settings.all().empty());
    folder.write("generation_config.json", text);
    EXPECT_EQ(read().checkpoint.settings.all(), expected);
}

TEST_F(Folder, NamesWhatIsWrongWithTheFolder) {
    EXPECT_TRUE(refuses({"holds no model", "config.json"}));
    folder.write("config.json", "<!doctype html>");
    EXPECT_TRUE(refuses({"config.json", "web page"}));
    folder.write("config.json", "[]");
    EXPECT_TRUE(refuses({"config.json", "JSON object"}));
    folder.write("config.json", "{\"" + std::string(2000, 'k') + "\": 1}");
    EXPECT_TRUE(refuses({"key longer"}));
    folder.write("pytorch_model.bin", "PK");
    EXPECT_TRUE(refuses({"PyTorch pickle", "save_pretrained"}));
    folder.write("a.safetensors", "");
    folder.write("b.safetensors", "");
    EXPECT_TRUE(refuses({"several safetensors files"}));
}

TEST_F(Folder, ChecksShardsAgainstTheIndexOrElseTheirNames) {
    fs::copy(sharded, folder.path());
    const std::string index = "model.safetensors.index.json";
    const std::string first = "model-00002-of-00003.safetensors";
    for (const char* outside : {"../x.safetensors", "/x.safetensors", "a/../../x", ""}) {
        folder.write(index, fmt::format(R"({{"weight_map": {{"t": "{}"}}}})", outside));
        EXPECT_TRUE(refuses({"inside the folder"})) << outside;
    }
    folder.write(index, R"({"weight_map": {"lost": ")" + first + "\"}}");
    EXPECT_TRUE(refuses({"tensor lost", first}));

    fs::remove(folder.path() / index);
    EXPECT_EQ(read().checkpoint.tensors.size(), 4);
    fs::remove(folder.path() / first);
    EXPECT_TRUE(refuses({"shard is missing", first}));
    fs::copy(sharded / index, folder.path());
    EXPECT_TRUE(refuses({"shard is missing", first}));
}

TEST_F(Folder, IdentifiesWhatAPathMeans) {
    const auto means = [](const fs::path& path, ModelKind kind, const fs::path& meant) {
        const ModelPath model = identify_model(path);
        return model.kind == kind && model.path == meant;
    };
    const fs::path& root = folder.path();
    EXPECT_TRUE(fails_with([&] { identify_model(root / "absent"); }, {"absent", "No such file"}));
    EXPECT_TRUE(means(folder.write("config.json", ""), ModelKind::huggingface_folder, root));
    EXPECT_TRUE(means(folder.write("sha256-0a1b", ""), ModelKind::gguf, root / "sha256-0a1b"));

    for (const char* name : {"a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "mmproj-a.gguf", "._a.gguf"}) {
        folder.write(name, "");
    }
    EXPECT_TRUE(means(root, ModelKind::gguf, root / "a-00001-of-00002.gguf"));
    folder.write("b.gguf", "");
    EXPECT_TRUE(fails_with([&] { identify_model(root); }, {"2 GGUF models", "b.gguf"}));
    EXPECT_TRUE(means(folder.write("model.safetensors", ""), ModelKind::huggingface_folder, root));
    EXPECT_TRUE(means(root, ModelKind::huggingface_folder, root));
}

}  // namespace
}  // namespace taruca::testing
