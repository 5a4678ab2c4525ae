#pragma once

#include <fstream>
#include <random>
#include <thread>

#include "os/weight_file.h"
#include "support/support.h"

namespace taruca::testing {

inline std::string random_bytes(size_t count) {
    std::mt19937 random(1);
    std::string bytes(count, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    return bytes;
}

inline std::span<std::byte> bytes_of(std::string& text) {
    return std::as_writable_bytes(std::span(text));
}

class Weights : public ::testing::Test {
protected:
    std::string read(uint64_t offset = 12'345, size_t count = 100'000) {
        std::string bytes(count, 0);
        file.read(offset, bytes_of(bytes));
        return bytes;
    }
    bool reads_well() { return read() == contents.substr(12'345, 100'000); }
    auto has_changed() {
        return fails_with([&] { read(); }, {"weights.bin has changed", "load the model again"});
    }
    // Some systems' file times move only every few milliseconds.
    static void let_time_pass() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }
    void overwrite_a_byte() const {
        let_time_pass();
        std::fstream(path, std::ios::in | std::ios::out).put('x');
    }

    const TemporaryFolder folder;
    const std::string contents = random_bytes(300'001);
    const std::filesystem::path path = folder.write("weights.bin", contents);
    const std::shared_ptr<const InputFile> input = std::make_shared<const InputFile>(path);
    WeightFile file{input};
};

}  // namespace taruca::testing
