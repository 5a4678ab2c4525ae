#include <algorithm>
#include <atomic>
#include <ctime>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "os/calendar.h"
#include "os/file.h"
#include "os/machine.h"
#include "os/memory.h"
#include "os/private_files.h"
#include "os/program.h"
#include "os/system.h"
#include "os/text_search.h"
#include "os/thread_pool.h"
#include "support/latch.h"
#include "support/support.h"

namespace taruca {
namespace {

using testing::fails_with;
using testing::TemporaryFolder;

TEST(OutputFile, AppearsWholeOrNotAtAll) {
    const TemporaryFolder folder;
    const auto path = folder.write("out", "old");
    OutputFile(path).write("abandoned");
    EXPECT_EQ(read_file(path), "old");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    OutputFile file(path);
    file.write("new");
    file.commit();
    EXPECT_EQ(read_file(path), "new");
}

TEST(InputFile, HasAnyNameAndLength) {
    const TemporaryFolder folder;
    const std::string name = "модель 模型 🦙" + std::string(100, 'x');
    const std::filesystem::path path = folder.path() / name / name / name;
    std::filesystem::create_directories(path.parent_path());
    OutputFile output(path);
    output.write("a\r\n\x1A\nb");
    output.commit();
    EXPECT_EQ(std::filesystem::directory_iterator(path.parent_path())->path().filename().string(), name);
    EXPECT_EQ(std::filesystem::file_size(path), 6U);
    EXPECT_EQ(InputFile(path).part(1, 9), "\r\n\x1A\nb");
    EXPECT_EQ(read_file(path), "a\r\n\x1A\nb");
    EXPECT_TRUE(fails_with([&] { InputFile(path.parent_path()); }, {name, "not a regular file"}));
    EXPECT_TRUE(fails_with([&] { read_file(path.parent_path()); }, {"Is a directory"}));
    EXPECT_EQ(testing::error_kind_of([&] { read_file(folder.path() / "absent:Q4_0"); }), ErrorKind::input);
}

TEST(PrivateFiles, ReplaceWhatWasThere) {
    const TemporaryFolder folder;
    const std::filesystem::path cache = folder.path() / "a" / "b";
    for (const std::string_view text : {"old", "new"}) {
        make_private_folder(cache);
        write_privately(cache / "page", {std::as_bytes(std::span(text)), std::as_bytes(std::span(text))});
    }
    EXPECT_EQ(read_file(cache / "page"), "newnew");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache), {}), 1);
    EXPECT_TRUE(fails_with([&] { make_private_folder(cache / "page"); }, {"cannot make the folder"}));
}

TEST(Environment, IsInUtf8) {
    set_environment_variable("TARUCA_TEST", "é 模型 🦙");
    EXPECT_EQ(environment_variable("TARUCA_TEST"), "é 模型 🦙");
    EXPECT_EQ(environment_variable("TARUCA_TEST_ABSENT"), "");
}

TEST(Calendar, KnowsWhatChatTemplatesAskFor) {
    std::tm local{.tm_sec = 9, .tm_hour = 15, .tm_mday = 4, .tm_mon = 6, .tm_year = 124, .tm_isdst = -1};
    EXPECT_EQ(format_local_time("%d %b %Y|%A, %B %-d|%e|%F %T|%I %p|%-M|é {} %%", std::mktime(&local)),
              "04 Jul 2024|Thursday, July 4| 4|2024-07-04 15:00:09|03 PM|0|é {} %");
}

TEST(TextSearch, AgreesWithTheLibrarys) {
    std::string text = "a";
    for (std::string before = "b"; text.size() < 200;)
        before = std::exchange(text, std::string(text).append(before));  // full of repeats
    for (size_t start = 0; start < text.size(); ++start) {
        for (const std::string& needle : {text.substr(start, start % 40), text.substr(start, 30) + "b"})
            EXPECT_EQ(find_in_linear_time(text, needle), text.find(needle)) << needle;
    }
}

TEST(Memory, IsZeroedAndCountsOnceTouched) {
    constexpr size_t bytes = 16 << 20;
    const Memory memory(bytes);
    EXPECT_EQ(memory.as<char>()[bytes - 1], 0);
    std::fill_n(memory.as<char>(), bytes, 1);
    EXPECT_GE(peak_memory(), bytes);
    EXPECT_GT(available_memory(), bytes);
    EXPECT_EQ(testing::error_kind_of([] { Memory(size_t{1} << 60); }), ErrorKind::out_of_memory);
}

TEST(Descriptor, ALockLastsUntilItsFileIsClosed) {
    const TemporaryFolder folder;
    Descriptor first = Descriptor::appending(folder.path() / "lock");
    const Descriptor second = Descriptor::appending(folder.path() / "lock");
    EXPECT_TRUE(first.lock(false));
    EXPECT_FALSE(second.lock(false));
    first = Descriptor();
    EXPECT_TRUE(second.lock(false));
}

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanCores) {
    ThreadPool pool(9);
    for (int count = 0; count < 600; ++count) {
        std::vector<int> runs(count % 40);
        std::vector<int> by_thread(pool.size());
        pool.for_each(std::ssize(runs), [&](int64_t index, int thread) {
            ++runs[index];
            ++by_thread.at(thread);
        });
        ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
        ASSERT_EQ(std::reduce(by_thread.begin(), by_thread.end()), runs.size());
    }
}

TEST(ThreadPool, ReadingAheadGivesWayToTasks) {
    // Fetching all of this would take years.
    const std::byte byte{};
    const std::vector<ThreadPool::Reading> readings(3, {&byte, 0, int64_t{1} << 60});
    ThreadPool pool(3);
    pool.read_ahead(readings.data());
    std::atomic<int> count = 0;
    for (int job = 0; job < 5; ++job) {
        testing::Latch all_threads(3);
        pool.for_each(3, [&](int64_t, int) {
            all_threads.arrive_and_wait();
            ++count;
        });
    }
    EXPECT_EQ(count, 15);
}

TEST(ThreadPool, PassesOnAFailureAndGoesOn) {
    ThreadPool pool(3);
    const auto failing = [](int64_t index, int) {
        if (index == 77) fail("task {}", index);
    };
    EXPECT_TRUE(fails_with([&] { pool.for_each(100, failing); }, {"task 77"}));
    std::atomic<int> count = 0;
    pool.for_each(100, [&](int64_t, int) { ++count; });
    EXPECT_EQ(count, 100);
}

TEST(ThreadPool, EfficiencyCoresTakePartOnlyWhenThereAreTooFewFastOnes) {
    const std::vector<int> cpus = allowed_cpus();
    ThreadPool pool(5, {.fast_cores = 4, .efficiency_cpus = {cpus.begin(), cpus.end()}});
    pool.for_each(4, [](int64_t, int thread) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        EXPECT_EQ(thread, 0);  // the caller, wherever it is
    });
    testing::Latch all_threads(5);
    pool.for_each(5, [&](int64_t, int) { all_threads.arrive_and_wait(); });
}

}  // namespace
}  // namespace taruca
