#include "os/windows/win32.h"
// After windows.h.
#include <aclapi.h>
#include <shellapi.h>

#include <array>
#include <cmath>

#include "base/model_file_name.h"
#include "os/child_process.h"
#include "os/machine.h"
#include "os/private_files.h"
#include "os/program.h"
#include "os/shared_library.h"
#include "os/system.h"
#include "os/weights.h"

namespace taruca::testing {
namespace {

namespace fs = std::filesystem;

// The other tests run this program with this test alone. Windows itself splits the arguments.
TEST(Child, DISABLED_Echo) {
    int count = 0;
    wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
    std::string text = read_standard_input();
    for (int index = 3; index < count; ++index) text += "<" + win32::narrow(words[index]) + ">";
    DWORD written = 0;
    WriteFile(GetStdHandle(STD_ERROR_HANDLE), text.data(), text.size(), &written, nullptr);
    ExitProcess(3);
}

class Children : public ::testing::Test {
protected:
    Children() {
        set_environment_variable("PATH", fmt::format(R"(C:\absent;"{}";{})", folder.path().string(),
                                                     this_program().parent_path().string()));
    }

    std::string echo(const char* program, std::vector<const char*> words) const {
        words.insert(words.begin(), {program, "--gtest_filter=*Echo", "--gtest_also_run_disabled_tests"});
        words.push_back(nullptr);
        ChildProcess child(words, InputFile(folder.write("input", "words")).descriptor(),
                           ChildProcess::Limits{20, 1 << 30});
        EXPECT_TRUE(child.read_output(1000));
        EXPECT_FALSE(child.wait());
        return child.messages(1000);
    }

    const TemporaryFolder folder;
};

TEST_F(Children, GetTheirInputAndTheirArgumentsUnchanged) {
    EXPECT_EQ(echo("test_os", {"", "a b", R"({"k": "\"v\\"})", R"(C:\a b\)", "é 🦙", "%PATH% & ^\n"}),
              "words<><a b>"
              R"(<{"k": "\"v\\"}><C:\a b\>)"
              "<é 🦙><%PATH% & ^\n>");
    EXPECT_TRUE(fails_with([&] { echo("no-such-program", {}); }, {"cannot run no-such-program"}));
}

TEST_F(Children, MayBeBatchFiles) {
    folder.write("shim.cmd", "@test_os.exe %*\r\n");
    EXPECT_EQ(echo("shim", {"a b", "c & echo d", R"(C:\e\)"}), R"(words<a b><c & echo d><C:\e\>)");
    EXPECT_TRUE(fails_with([&] { echo("shim", {"a\nb"}); }, {"line end"}));
}

TEST_F(Children, GiveTheirStatusAndWriteTheirLog) {
    const fs::path script = folder.write("script.cmd", "@echo hello\r\n@exit /b 7\r\n");
    EXPECT_EQ(Program(script, {}, folder.write("log", "old ")).wait(), 7);
    EXPECT_EQ(read_file(folder.path() / "log"), "old hello\r\n");
}

TEST(SharedLibrary, GivesASymbolOrSaysWhatIsAbsent) {
    EXPECT_EQ(reinterpret_cast<double (*)(double)>(library_symbol("msvcrt.dll", "sqrt"))(9), 3);
    EXPECT_TRUE(fails_with([] { library_symbol("msvcrt.dll", "no_such_symbol"); }, {"no_such_symbol"}));
    EXPECT_TRUE(fails_with([] { library_symbol("absent.dll", "sqrt"); }, {"cannot load absent.dll"}));
    EXPECT_TRUE(library_path().empty());
}

TEST_F(Weights, CannotBeRewrittenButOutliveARename) {
    overwrite_a_byte();
    EXPECT_EQ(read(0, 100), contents.substr(0, 100));
    const DirectReads reads;
    EXPECT_TRUE(reads_well());
    EXPECT_GT(reads.bytes(), 0U);
    fs::rename(path, folder.path() / "moved");
    EXPECT_TRUE(read(200'001, 100'000) == contents.substr(200'001));
    EXPECT_TRUE(fails_with([&] { read(200'002, 100'000); }, {"ends at byte 300001"}));
}

TEST(PrivateFiles, GiveNoRightsToEveryone) {
    const TemporaryFolder folder;
    const auto everyone_may_use = [](const fs::path& path) {
        PACL list = nullptr;
        PSECURITY_DESCRIPTOR security = nullptr;
        EXPECT_EQ(GetNamedSecurityInfoW(path.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr,
                                        nullptr, &list, nullptr, &security),
                  0U);
        bool found = list == nullptr;
        for (void* entry = nullptr; list != nullptr && GetAce(list, 0, &entry); DeleteAce(list, 0))
            found |= IsWellKnownSid(&static_cast<ACCESS_ALLOWED_ACE*>(entry)->SidStart, WinWorldSid) != 0;
        LocalFree(security);
        return found;
    };
    make_private_folder(folder.path() / "cache");
    write_privately(folder.path() / "page", {});
    EXPECT_FALSE(everyone_may_use(folder.path() / "cache"));
    EXPECT_FALSE(everyone_may_use(folder.path() / "page"));
}

TEST(Paths, AreUtf8AndADriveIsNotContained) {
    EXPECT_EQ(fs::path("é模🦙\xFFx").native(), L"é模🦙\uFFFDx");
    EXPECT_TRUE(is_contained_path("Q4_0/model v1.5.gguf"));
    for (const char* name :
         {"C:/model.gguf", "C:model.gguf", "model.gguf:stream", ".. /model.gguf", "model."})
        EXPECT_FALSE(is_contained_path(name)) << name;
}

TEST(Machine, HasTheCpusThatWindowsCounts) {
    const std::vector<int> cpus = allowed_cpus();
    EXPECT_EQ(std::ranges::count(cpus, current_cpu()), 1);
    EXPECT_LE(cpus.size(), GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
    EXPECT_LE(default_thread_count(), std::ssize(cpus));
    EXPECT_EQ(hybrid_cores(std::vector{current_cpu()}).fast_cores, 1);
}

// The expected values are glibc's. None is the nearest float, but for the last, which rounding twice would
// miss.
TEST(FloatMath, HasTheBitsOfLinux) {
    const auto opaque = [](float value) { return *static_cast<volatile float*>(&value); };
    EXPECT_EQ(std::sin(opaque(0x1.8001b6p+1F)), 0x1.20e86ep-3F);
    EXPECT_EQ(std::cos(opaque(0x1.80170ap+1F)), -0x1.faed46p-1F);
    EXPECT_EQ(std::sin(opaque(0x1.c21a76p+9F)), 0x1.faf5b4p-1F);
    EXPECT_EQ(std::cos(opaque(0x1.c201c2p+9F)), 0x1.ae647ap-5F);
    EXPECT_EQ(std::exp(opaque(-0x1.7fffd4p+1F)), 0x1.97db98p-5F);
    EXPECT_EQ(std::fma(opaque(0x1.001p0F), 0x1.001p0F, 0x1p-70F), 0x1.002002p+0F);
}

}  // namespace
}  // namespace taruca::testing
