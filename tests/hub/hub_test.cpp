#include "hub/hub.h"

#include "hub/model_name.h"
#include "hub/variants.h"
#include "os/program.h"
#include "support/support.h"

// Downloading is tested against a server, in tests/e2e/test_hub.py.
namespace taruca::testing {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

Paths chosen(const std::set<std::string>& paths, const std::string& quant) {
    const TemporaryFolder empty;
    const auto variants = hub::find_variants(paths, empty.path());
    const hub::Variant* variant = hub::choose_variant(variants, quant);
    return variant != nullptr ? variant->files : Paths();
}

TEST(Variants, MatchAWholeQuantHoweverItIsSpelled) {
    const std::set<std::string> paths = {"Qwen3-8B-Q4_K_M.gguf",
                                         "Qwen3-8B-Q4_K_M-imatrix.gguf",
                                         "Qwen3-8B-Q6_K.gguf",
                                         "Qwen3-8B-Q6_K_L.gguf",
                                         "Qwen3-8B-BF16.gguf",
                                         "mmproj-F16.gguf",
                                         "qwen3.iq4_xs.gguf",
                                         "qwen3_q8_0.gguf",
                                         "Qwen3-8B-UD-Q2_K_XL.gguf",
                                         "Q3_K_S/model.gguf",
                                         "plain.gguf"};
    for (const auto& [quant, path] : std::initializer_list<std::pair<std::string, std::string>>{
             {"", "Qwen3-8B-Q4_K_M.gguf"},
             {"q6_k", "Qwen3-8B-Q6_K.gguf"},
             {"Q6_K_L", "Qwen3-8B-Q6_K_L.gguf"},
             {"IQ4_XS", "qwen3.iq4_xs.gguf"},
             {"Q8_0", "qwen3_q8_0.gguf"},
             {"UD-Q2_K_XL", "Qwen3-8B-UD-Q2_K_XL.gguf"},
             {"Q2_K_XL", "Qwen3-8B-UD-Q2_K_XL.gguf"},
             {"Q3_K_S", "Q3_K_S/model.gguf"},
             {"plain", "plain.gguf"},
             {"Qwen3-8B-Q4_K_M-imatrix.gguf", "Qwen3-8B-Q4_K_M-imatrix.gguf"}}) {
        EXPECT_EQ(chosen(paths, quant), Paths{path});
    }
    for (const char* quant : {"F16", "Q4_XS", "Q4_K", "Q6"})
        EXPECT_EQ(chosen(paths, quant), Paths()) << quant;
}

TEST(Variants, SafetensorsBeatOnlyAnUnusualOrUnquantizedGguf) {
    std::set<std::string> paths = {"config.json", "model.safetensors", "m-F32.gguf", "m-Q2_K.gguf"};
    EXPECT_EQ(chosen(paths, ""), (Paths{"config.json", "model.safetensors"}));
    paths.insert("m-Q8_0.gguf");
    EXPECT_EQ(chosen(paths, ""), Paths{"m-Q8_0.gguf"});
    EXPECT_EQ(chosen(paths, "safetensors").size(), 2);
}

TEST(Variants, AnyUsualQuantBeatsHalfPrecision) {
    for (const std::string name : {"m-q4.gguf", "m-Q4_1.gguf", "m-Q4_K_L.gguf", "m-UD-IQ4_XS.gguf",
                                   "m-q5_0.gguf", "m-UD-Q6_K_XL.gguf", "m-q8.gguf"})
        EXPECT_EQ(chosen({"m-fp16.gguf", "m-F16.gguf", "m-BF16.gguf", name}, ""), Paths{name});
    EXPECT_EQ(chosen({"m-q4.gguf", "m-Q8_0.gguf"}, ""), Paths{"m-q4.gguf"});
    EXPECT_EQ(chosen({"m-Q4_0_4_4.gguf", "m-Q4_0.gguf"}, ""), Paths{"m-Q4_0.gguf"});
}

TEST(Variants, LaterTypesHaveLabelsAndFourBitsComeFirst) {
    const std::set<std::string> paths = {"m-PQ2_0.gguf", "m-PTQ1_0.gguf", "m-IQ1_KT.gguf", "m-IQ4_KSS.gguf",
                                         "m-IQ5_K.gguf"};
    EXPECT_EQ(chosen(paths, "pq2_0"), Paths{"m-PQ2_0.gguf"});
    EXPECT_EQ(chosen(paths, "PTQ1_0"), Paths{"m-PTQ1_0.gguf"});
    EXPECT_EQ(chosen(paths, "IQ1_KT"), Paths{"m-IQ1_KT.gguf"});
    EXPECT_EQ(chosen(paths, ""), Paths{"m-IQ4_KSS.gguf"});
}

TEST(Variants, AnUnreadableTypeComesLast) {
    for (const std::string quant :
         {"Q8_0_R8", "Q4_0_R8", "Q4_K_R4", "q8_k_r16", "IQ1_S_R4", "IQ2_BN", "Q4_0_8_8", "Q8_KV"}) {
        const std::string name = "m-" + quant + ".gguf";
        const std::set<std::string> paths = {name, "other-" + name, "m-TQ2_0.gguf"};
        EXPECT_EQ(chosen(paths, ""), Paths{"m-TQ2_0.gguf"}) << quant;
        EXPECT_EQ(chosen(paths, quant), Paths{name});
    }
    EXPECT_EQ(chosen({"m-IQ2_K_R4.gguf", "m-IQ4_KS_R4.gguf", "m-BF16.gguf", "m-Q8_0_R8.gguf"}, ""),
              Paths{"m-IQ4_KS_R4.gguf"});
}

TEST(Variants, AFolderComesWithWhatSaysThatItIsRotated) {
    EXPECT_EQ(chosen({"config.json", "hadamard_packing.json", "model.safetensors"}, ""),
              (Paths{"config.json", "hadamard_packing.json", "model.safetensors"}));
}

TEST(Variants, ADrafterIsNeverTheModel) {
    const std::set<std::string> paths = {"dflash-m-Q4_0.gguf", "dspark-m-Q8_0.gguf", "eagle3-m-Q4_K_M.gguf",
                                         "mtp-m-Q4_K_S.gguf", "model-with-a-long-name-Q8_0.gguf"};
    for (const char* quant : {"", "latest", "q8_0"})
        EXPECT_EQ(chosen(paths, quant), Paths{"model-with-a-long-name-Q8_0.gguf"});
    EXPECT_EQ(chosen(paths, "q4_0"), Paths());
}

TEST(ModelName, MayBeCopiedFromABrowser) {
    for (const char* text : {"a/b.c:Q8_0", "hf.co/a/b.c:Q8_0", "https://huggingface.co/a/b.c:Q8_0"}) {
        EXPECT_EQ(hub::parse_model_name(text).value().repository, "a/b.c");
        EXPECT_EQ(hub::parse_model_name(text).value().quant, "Q8_0");
    }
}

// A cache as another client leaves it, with no listings.
class OfflineCache : public ::testing::Test {
protected:
    OfflineCache() {
        set_environment_variable("HF_HUB_CACHE", folder.path().string());
        set_environment_variable("HF_HUB_OFFLINE", "1");
    }

    fs::path add(char commit, const std::string& path, const std::string& branch = "main") const {
        const std::string hash(40, commit);
        const fs::path snapshot = "models--owner--repo/snapshots/" + hash;
        fs::create_directories(folder.path() / snapshot);
        fs::create_directories(folder.path() / "models--owner--repo/refs");
        folder.write("models--owner--repo/refs/" + branch, hash);
        return folder.write(snapshot / path, "contents");
    }

    static auto lacks(const std::string& name) {
        return fails_with([&] { locate_model(name); }, {"no whole copy", "HF_HUB_OFFLINE"});
    }

    TemporaryFolder folder;
};

TEST_F(OfflineCache, APathIsNeverTakenForAHubName) {
    EXPECT_EQ(locate_model("tests/data"), "tests/data");
    for (const char* path :
         {"model.gguf", "./a/b", "/absent/b", "a/b/c", "models/llama.gguf", "tests/dta", ""}) {
        EXPECT_TRUE(fails_with([&] { locate_model(path); }, {"no such file", path}));
    }
}

TEST_F(OfflineCache, AModelNeedsEveryShard) {
    const fs::path first = add('a', "m-Q8_0-00001-of-00002.gguf");
    EXPECT_TRUE(lacks("owner/repo"));
    add('a', "m-Q8_0-00002-of-00002.gguf");
    EXPECT_EQ(locate_model("owner/repo"), first);
    EXPECT_TRUE(lacks("owner/repo:Q4_0"));
}

TEST_F(OfflineCache, SafetensorsNeedTheirTokenizer) {
    add('a', "config.json");
    add('a', "model.safetensors");
    EXPECT_TRUE(lacks("owner/repo"));
    const fs::path tokenizer = add('a', "tokenizer.json");
    EXPECT_EQ(locate_model("owner/repo"), tokenizer.parent_path());
}

TEST_F(OfflineCache, MainComesFirstThenOlderCommitsButNoOtherBranch) {
    const fs::path old_quant = add('a', "m-Q4_0.gguf");
    add('a', "m-Q8_0.gguf");
    const fs::path current = add('b', "m-Q8_0.gguf");
    add('c', "m-Q6_K.gguf", "step1000");
    EXPECT_EQ(locate_model("owner/repo:q8_0"), current);
    EXPECT_EQ(locate_model("owner/repo:q4_0"), old_quant);
    EXPECT_TRUE(lacks("owner/repo:q6_k"));
}

}  // namespace
}  // namespace taruca::testing
