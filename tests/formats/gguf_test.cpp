#include "formats/gguf/gguf.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "formats/gguf/gguf_writer.h"
#include "formats/hf/safetensors.h"
#include "formats/model_path.h"
#include "formats/read_everything.h"
#include "os/file.h"
#include "os/sparse_file.h"
#include "support/support.h"

namespace taruca::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

const fs::path data_folder = "tests/data/model_files";

template <class Number>
std::string raw(Number value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

const auto u32 = raw<uint32_t>;
const auto u64 = raw<uint64_t>;

std::string text(const std::string& value) {
    return u64(value.size()) + value;
}

std::string tensor_entry(const std::string& name, const std::vector<int64_t>& shape, uint32_t type,
                         uint64_t offset) {
    std::string entry = text(name) + u32(shape.size());
    for (const int64_t length : shape) entry += u64(length);
    return entry + u32(type) + u64(offset);
}

struct GgufBytes {
    std::vector<std::string> keys;
    std::vector<std::string> tensors;
    std::string data;
    uint32_t version = 3;
    size_t alignment = 32;

    std::string joined() const {
        std::string bytes = "GGUF" + u32(version) + u64(tensors.size()) + u64(keys.size());
        for (const std::string& entry : keys) bytes += entry;
        for (const std::string& entry : tensors) bytes += entry;
        while (!tensors.empty() && bytes.size() % alignment != 0) bytes += '\0';
        return bytes + data;
    }
};

std::string bytes_of(const Tensor& tensor, int64_t first_row = 0) {
    std::string bytes(tensor.bytes() - first_row * tensor.row_bytes(), '\0');
    tensor.read(first_row, std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

class Gguf : public ::testing::Test {
protected:
    Checkpoint read(const std::string& bytes) const { return read_gguf(folder.write("model.gguf", bytes)); }

    auto refuses(const std::string& bytes, std::initializer_list<std::string_view> words) const {
        return fails_with([&] { read(bytes); }, words);
    }

    fs::path copy_shard(int number, int as_number) const {
        const auto name = [](int index) { return fmt::format("split-{:05}-of-00003.gguf", index); };
        return folder.write(name(as_number), read_file(data_folder / name(number)));
    }

    TemporaryFolder folder;
};

TEST_F(Gguf, ReadsWhatTheGgufPackageAndLlamaGgufSplitWrote) {
    for (const char* name : {"whole.gguf", "split-00001-of-00003.gguf", "split-00002-of-00003.gguf",
                             "split-00003-of-00003.gguf"}) {
        SCOPED_TRACE(name);
        const auto [settings, tensors, unreadable, bytes, files] = read_gguf(data_folder / name);
        const Settings::Map expected = {
            {"u8", 200},
            {"i8", -100},
            {"u16", 60'000},
            {"i16", -30'000},
            {"u32", 4'000'000'000},
            {"i32", -2'000'000'000},
            {"u64", int64_t{1} << 40},
            {"i64", -(int64_t{1} << 40)},
            {"f32", 0.25},
            {"f64", 0.1},
            {"flag", true},
            {"text", "ñandú"},
            {"integers", Settings::Integers{1, -2, 3}},
            {"numbers", Settings::Numbers{0.5, 1.5}},
            {"flags", Settings::Integers{1, 0}},
            {"texts", Settings::Texts{"a", "", "b c"}},
        };
        for (const auto& [key, value] : expected) EXPECT_TRUE(settings.all().at(key) == value) << key;

        EXPECT_EQ(tensors.size(), 3);
        EXPECT_EQ(read_floats(tensors.at("vector")), (std::vector<float>{0, 1, 2, 3, 4}));
        EXPECT_EQ(format_shape(tensors.at("cube").shape), "[4, 3, 2]");
        EXPECT_EQ(read_floats(tensors.at("cube")).back(), 23);
        EXPECT_EQ(tensors.at("blocks").type, TensorType::q8_0);
        std::string last_row(68, '\0');
        std::iota(last_row.begin(), last_row.end(), static_cast<char>(2 * 68));
        EXPECT_EQ(bytes_of(tensors.at("blocks"), 2), last_row);
        EXPECT_EQ(unreadable.at("ids"), "i32");
    }
}

TEST_F(Gguf, ReadsRealVocabularies) {
    const fs::path path = "../shared/data/tokenizers/ggml-vocab-gpt-2.gguf";
    if (!fs::exists(path)) GTEST_SKIP() << "the public test data is not at " << path;
    const Checkpoint checkpoint = read_gguf(path);
    EXPECT_TRUE(checkpoint.tensors.empty());
    EXPECT_EQ(checkpoint.settings.texts("tokenizer.ggml.tokens").size(), 50257);
    EXPECT_EQ(checkpoint.settings.texts("tokenizer.ggml.tokens").back(), "<|endoftext|>");
}

TEST_F(Gguf, RandomFilesRoundTrip) {
    std::mt19937 random(1);
    const auto noise = [&](size_t size) {
        std::string bytes(size, '\0');
        for (char& byte : bytes) byte = static_cast<char>(random());
        return bytes;
    };
    for (int trial = 0; trial < 60; ++trial) {
        GgufBytes file{.version = 2U + trial % 2, .alignment = size_t{8} << random() % 5};
        file.keys.push_back(text("general.alignment") + u32(4) + u32(file.alignment));
        // Long enough to cross the reader's buffer, at a different place each time.
        Settings::Texts texts(random() % 600);
        file.keys.push_back(text("texts") + u32(9) + u32(8) + u64(texts.size()));
        for (std::string& item : texts) file.keys.back() += text(item = noise(random() % 500));

        std::vector<std::tuple<TensorType, std::vector<int64_t>, std::string>> expected;
        for (size_t count = random() % 6; expected.size() < count;) {
            const TypeInfo& info = tensor_types[random() % tensor_types.size()];
            if (!has_gguf_id(info.type) || info.row_scale_bytes > 0) continue;  // a file has other bytes
            std::vector<int64_t> shape(1 + random() % 4);
            for (int64_t& length : shape) length = 1 + random() % 3;
            const int64_t blocks = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
            shape[0] *= info.block_values;
            while (file.data.size() % file.alignment != 0) file.data += '\0';
            file.tensors.push_back(tensor_entry(std::to_string(expected.size()), shape,
                                                static_cast<uint32_t>(info.type), file.data.size()));
            file.data +=
                std::get<2>(expected.emplace_back(info.type, shape, noise(blocks * info.block_bytes)));
        }
        std::shuffle(file.tensors.begin(), file.tensors.end(), random);

        const Checkpoint checkpoint = read(file.joined());
        EXPECT_EQ(checkpoint.settings.texts("texts"), texts);
        ASSERT_EQ(checkpoint.tensors.size(), expected.size());
        for (const auto& [name, tensor] : checkpoint.tensors) {
            EXPECT_TRUE(std::tuple(tensor.type, tensor.shape, bytes_of(tensor)) == expected[std::stoi(name)]);
        }
    }
}

TEST_F(Gguf, LoadsDespiteKeysAndTensorsThatItCannotUse) {
    const GgufBytes file{.keys = {text("nested") + u32(9) + u32(9) + u64(2) + u32(0) + u64(1) + "x" + u32(8) +
                                      u64(1) + text("y"),
                                  text("after") + u32(4) + u32(7)},
                         .tensors = {tensor_entry("ik", {256}, 135, 0), tensor_entry("future", {1}, 777, 32),
                                     tensor_entry("empty", {0, 5}, 0, 64), tensor_entry("scalar", {}, 0, 64)},
                         .data = std::string(64, '\0') + raw(2.5F)};
    const Checkpoint checkpoint = read(file.joined());
    EXPECT_EQ(checkpoint.settings.integer("after"), 7);
    EXPECT_EQ(read_floats(checkpoint.tensors.at("scalar")), std::vector<float>{2.5});
    EXPECT_EQ(checkpoint.unreadable_tensors.at("ik"), "iq2_bn (ik_llama.cpp)");
    EXPECT_EQ(checkpoint.unreadable_tensors.at("future"), "unknown type 777");
    EXPECT_EQ(checkpoint.unreadable_tensors.at("empty"), "empty f32");
}

// The values come from each type's makers, by way of tests/oracle/make_expected_later_blocks.py.
void expect_makers_values(const Checkpoint& checkpoint) {
    std::set<TensorType> seen;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (name.ends_with(".values")) continue;
        seen.insert(tensor.type);
        const std::vector<float> expected = read_floats(checkpoint.tensors.at(name + ".values"));
        const std::vector<float> values = read_floats(tensor);
        if (name == "iq6_k" || name == "iq2_kt" || name == "iq3_kt") {  // they went through a matmul
            // It subtracts a bias in floats, so its rounding goes by the size of the whole sub-block.
            for (size_t index = 0; index < values.size(); ++index) {
                const auto [lowest, highest] =
                    std::ranges::minmax(std::span(expected).subspan(index / 16 * 16, 16));
                ASSERT_NEAR(values[index], expected[index], 1e-6 * std::max(highest, -lowest)) << name;
            }
        } else {
            EXPECT_TRUE(values == expected) << name;
        }
        EXPECT_TRUE(bytes_of(tensor, 1) == bytes_of(tensor).substr(tensor.row_bytes())) << name;
    }
    for (const TypeInfo& info : tensor_types)
        EXPECT_EQ(seen.contains(info.type), info.type > TensorType::nvfp4 && has_gguf_id(info.type))
            << info.name;
    EXPECT_TRUE(checkpoint.unreadable_tensors.empty());
}

TEST_F(Gguf, ReadsAndWritesTheLaterTypesAsTheirMakersDo) {
    const Checkpoint checkpoint = read_gguf("tests/data/blocks/later_types.gguf");
    expect_makers_values(checkpoint);
    expect_makers_values(read_gguf(write_gguf(checkpoint, folder.path() / "copy.gguf", {}).front()));
}

TEST_F(Gguf, RefusesInterleavedRowsThatDoNotComeInFours) {
    const GgufBytes file{.tensors = {tensor_entry("ik", {256, 6}, 339, 0)}, .data = std::string(2000, '\0')};
    EXPECT_TRUE(refuses(file.joined(), {"row count", "iq4_k_r4", "multiple of 4"}));
}

TEST_F(Gguf, SaysWhatAWrongFileIs) {
    EXPECT_TRUE(refuses("", {"model.gguf", "empty"}));
    EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n",
                        {"LFS pointer", "git lfs pull"}));
    EXPECT_TRUE(refuses("\xEF\xBB\xBF\r\n<!DOCTYPE html><html>", {"web page", "/resolve/"}));
    EXPECT_TRUE(refuses("Entry not found", {"error message"}));
    for (const char* magic : {"lmgg", "fmgg", "tjgg"}) EXPECT_TRUE(refuses(magic + u32(3), {"old GGML"}));
    EXPECT_TRUE(refuses("PK\x03\x04 archive/data.pkl", {"PyTorch"}));
    EXPECT_TRUE(refuses("\x80\x02}q", {"PyTorch"}));
    EXPECT_TRUE(refuses("\x1F\x8B\x08", {"compressed"}));
    EXPECT_TRUE(refuses(std::string(4096, '\0'), {"unfinished download"}));
    EXPECT_TRUE(refuses(u64(0x280) + R"({"a":{}})", {"is a safetensors file"}));
    EXPECT_TRUE(refuses("hello there", {"does not start with 'GGUF'"}));
    EXPECT_TRUE(refuses(GgufBytes{.version = 0x03000000}.joined(), {"big-endian"}));
    EXPECT_TRUE(refuses(GgufBytes{.version = 1}.joined(), {"version 1", "newer conversion"}));
    EXPECT_TRUE(refuses(GgufBytes{.version = 4}.joined(), {"version 4", "newer Taruca"}));
    EXPECT_TRUE(fails_with([&] { read_gguf(folder.path()); }, {"not a regular file"}));
}

TEST_F(Gguf, ACutAnywhereIsReported) {
    const std::string whole =
        GgufBytes{.keys = {text("texts") + u32(9) + u32(8) + u64(1) + text("abc")},
                  .tensors = {tensor_entry("a", {8}, 0, 0), tensor_entry("b", {8}, 0, 32)},
                  .data = std::string(64, 'x')}
            .joined();
    for (size_t size = 4; size < whole.size(); ++size) {
        EXPECT_TRUE(refuses(whole.substr(0, size), {"cut short", fmt::format(" {} bytes", size)}));
    }
    EXPECT_TRUE(refuses(whole.substr(0, whole.size() - 50), {fmt::format("needs {}", whole.size())}));
}

TEST_F(Gguf, NamesTheFieldThatIsWrong) {
    constexpr int64_t huge = int64_t{1} << 62;
    const std::string padding(256, '\0');
    const auto with_keys = [&](const std::vector<std::string>& keys) {
        return GgufBytes{keys, {}, padding}.joined();
    };
    const auto with_tensors = [&](const std::vector<std::string>& tensors) {
        return GgufBytes{{}, tensors, padding}.joined();
    };
    EXPECT_TRUE(refuses("GGUF" + u32(3) + u64(huge) + u64(0), {"tensor count"}));
    EXPECT_TRUE(refuses("GGUF" + u32(3) + u64(0) + u64(huge), {"key count"}));
    EXPECT_TRUE(refuses(with_keys({u64(huge)}), {"name length of key 0"}));
    EXPECT_TRUE(refuses(with_keys({text("k") + u32(8) + u64(-1)}), {"string length of key k"}));
    EXPECT_TRUE(refuses(with_keys({text("k") + u32(9) + u32(4) + u64(huge)}), {"array length of key k"}));
    EXPECT_TRUE(refuses(with_keys({text("k") + u32(13)}), {"value type of key k is 13"}));
    EXPECT_TRUE(refuses(with_keys({text("k") + u32(0) + "1", text("k") + u32(0) + "2"}), {"'k' repeats"}));
    EXPECT_TRUE(
        refuses(with_keys({text("general.alignment") + u32(4) + u32(0)}), {"general.alignment is 0"}));
    std::string deep = text("k") + u32(9);
    for (int level = 0; level < 1000; ++level) deep += u32(9) + u64(1);
    EXPECT_TRUE(refuses(with_keys({deep}), {"array nesting"}));

    EXPECT_TRUE(refuses(with_tensors({text("t") + u32(-1)}), {"dimension count of tensor t"}));
    EXPECT_TRUE(refuses(with_tensors({tensor_entry("t", {int64_t{1} << 32, int64_t{1} << 32}, 0, 0)}),
                        {"impossible shape"}));
    EXPECT_TRUE(refuses(with_tensors({tensor_entry("t", {-1, -1}, 0, 0)}), {"impossible shape"}));
    EXPECT_TRUE(refuses(with_tensors({tensor_entry("t", {16, 2}, 8, 0)}), {"row length", "multiple of 32"}));
    EXPECT_TRUE(refuses(with_tensors({tensor_entry("t", {8}, 0, 4)}), {"offset of tensor t is 4"}));
    EXPECT_TRUE(refuses(with_tensors({tensor_entry("t", {8}, 0, -32)}), {"tensor t has offset"}));
    const std::string first = tensor_entry("t", {16}, 0, 0);
    EXPECT_TRUE(refuses(with_tensors({first, tensor_entry("u", {8}, 0, 32)}), {"inside tensor t"}));
    EXPECT_TRUE(refuses(with_tensors({first, tensor_entry("t", {8}, 0, 64)}), {"two tensors named t"}));
}

TEST_F(Gguf, AWrongCountInAHugeFileAllocatesNothing) {
    const GgufBytes file{.keys = {text("k") + u32(9) + u32(0) + u64(30'000'000'000)}};
    const fs::path path = folder.write("sparse.gguf", file.joined());
    extend_sparsely(path, 40'000'000'000);
    EXPECT_TRUE(fails_with([&] { read_gguf(path); }, {"array length of key k", "must fit in"}));
}

TEST_F(Gguf, NamesAShardThatIsMissingOrMisnamed) {
    copy_shard(1, 1);
    const fs::path second = copy_shard(2, 2);
    EXPECT_TRUE(
        fails_with([&] { read_gguf(second); }, {"shard 3 of 3 is missing", "split-00003-of-00003.gguf"}));
    copy_shard(2, 3);
    EXPECT_TRUE(fails_with([&] { read_gguf(second); }, {"named as shard 3 of 3", "split.no 1"}));
    EXPECT_TRUE(refuses(read_file(second), {"one of 3 shards", "-00001-of-00003.gguf"}));
}

TEST(ModelFiles, MutationsGiveAResultOrAnError) {
    std::mt19937 random(2);
    for (const auto& [reader, name] :
         {std::pair(&read_gguf, "whole.gguf"),
          std::pair(&read_safetensors, "sharded/model-00002-of-00003.safetensors")}) {
        const std::string whole = read_file(data_folder / name);
        constexpr int trials = 3000;
        int accepted = 0;
        for (int trial = 0; trial < trials; ++trial) {
            std::string bytes = whole;
            for (int edits = 1 + random() % 3; edits > 0; --edits) {
                const std::array<size_t, 4> values = {0, 0xFF, '0' + random() % 10, random()};
                bytes[random() % bytes.size()] = static_cast<char>(values[random() % values.size()]);
            }
            if (random() % 8 == 0) bytes.resize(random() % bytes.size());
            accepted += read_everything(reader, bytes) ? 1 : 0;
        }
        EXPECT_GT(accepted, 0) << name;
        EXPECT_LT(accepted, trials) << name;
    }
}

}  // namespace
}  // namespace taruca::testing
