#include <cerrno>
#include <cstring>

#include "os/weights.h"

namespace taruca::testing {
namespace {

using Outcome = DirectReads::Outcome;

// As strict as any disk, and it gives at most so many bytes a call.
DirectReads::Call disk(const std::string& contents, size_t max) {
    return [&contents, max](std::byte* address, size_t count, uint64_t offset) -> int64_t {
        EXPECT_EQ((reinterpret_cast<uintptr_t>(address) | count | offset) % DirectReads::alignment, 0U);
        const std::string_view part = std::string_view(contents).substr(
            std::min<size_t>(offset, contents.size()), std::min(count, max));
        std::memcpy(address, part.data(), part.size());
        return std::ssize(part);
    };
}

TEST(DirectReads, FillAnyRangeByAlignedCallsThoughTheyAreShortOrInterrupted) {
    const std::string contents = random_bytes(DirectReads::buffer_bytes + 50'001);
    const std::pair<size_t, size_t> ranges[] = {
        {0, 4096}, {1, 1}, {4095, 2}, {4097, 20'000}, {contents.size() - 9, 9}, {7, contents.size() - 7}};
    DirectReads reads;
    for (const size_t max : {size_t{4096}, size_t{10'000}, contents.size()}) {
        int calls = 0;
        const auto interrupted = [&](std::byte* address, size_t count, uint64_t offset) -> int64_t {
            errno = EINTR;
            return ++calls % 3 == 0 ? -1 : disk(contents, max)(address, count, offset);
        };
        for (const auto& [offset, count] : ranges) {
            std::string read(count, 0);
            EXPECT_EQ(reads.read(interrupted, offset, bytes_of(read)), Outcome::done);
            EXPECT_TRUE(read == contents.substr(offset, count)) << count << " bytes at " << offset;
        }
    }
}

TEST(DirectReads, FillLentRoomWithNoCopyOnceTheyKnowWhereItsSourceStarts) {
    const std::string contents = random_bytes(100'000);
    DirectReads reads;
    const auto is_copied = [&](uint64_t start, uint64_t position, size_t max) {
        const std::span<std::byte> room = reads.stage(&contents, position, 30'000);
        bool copied = false;
        const auto call = [&](std::byte* address, size_t count, uint64_t offset) {
            copied |= address - room.data() != static_cast<int64_t>(offset - start - position);
            return disk(contents, max)(address, count, offset);
        };
        EXPECT_EQ(reads.read(call, start + position, room), Outcome::done);
        EXPECT_EQ(std::memcmp(room.data(), &contents[start + position], room.size()), 0);
        return copied;
    };
    EXPECT_TRUE(is_copied(96, 500, 1 << 20));
    EXPECT_FALSE(is_copied(96, 40'001, 1 << 20));
    EXPECT_FALSE(is_copied(96, 7, 10'000));
    EXPECT_TRUE(is_copied(128, 7, 1 << 20));
}

TEST(DirectReads, TellARefusalFromAFaultAndFromTheEnd) {
    DirectReads reads;
    std::string read(100, 0);
    const auto failing_with = [](int code) {
        return [code](std::byte*, size_t, uint64_t) -> int64_t {
            errno = code;
            return -1;
        };
    };
    EXPECT_EQ(reads.read(failing_with(EINVAL), 0, bytes_of(read)), Outcome::refused);
    EXPECT_EQ(reads.read(failing_with(EIO), 0, bytes_of(read)), Outcome::failed);
    EXPECT_EQ(reads.read(disk(random_bytes(5000), 8192), 4950, bytes_of(read)), Outcome::cut_short);
}

}  // namespace
}  // namespace taruca::testing
