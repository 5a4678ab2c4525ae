#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "os/child_process.h"
#include "os/program.h"
#include "os/system.h"
#include "os/windows/win32.h"

namespace taruca {
namespace {

// A program gets one string, which its C runtime splits. Backslashes count double only before a quote.
// cmd.exe, which runs batch files, would take \" for the end of the quotation, and expands %NAME% within it.
std::string quoted_argument(std::string_view argument, bool for_batch_file) {
    if (for_batch_file && argument.find_first_of("\r\n") != std::string_view::npos)
        fail("a batch file cannot be given an argument with a line end in it");
    const auto is_plain = [](char byte) { return (byte >= 'a' && byte <= 'z') || byte == '-'; };
    if (!argument.empty() && std::ranges::all_of(argument, is_plain)) return std::string(argument);
    std::string text = "\"";
    size_t backslashes = 0;
    for (const char byte : argument) {
        if (byte == '"') text.append(backslashes, '\\') += for_batch_file ? '"' : '\\';
        if (byte == '%' && for_batch_file) text += "%%cd:~,";  // the next % ends an empty part of %cd%
        backslashes = byte == '\\' ? backslashes + 1 : 0;
        text += byte;
    }
    return text.append(backslashes, '\\') + '"';
}

win32::Handle job_with(JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits) {
    win32::Handle job(CreateJobObjectW(nullptr, nullptr));
    if (!job ||
        !SetInformationJobObject(job.get(), JobObjectExtendedLimitInformation, &limits, sizeof limits))
        fail(ErrorKind::internal, "cannot create a job: {}", win32::describe(GetLastError()));
    return job;
}

// Only the end of this process closes it. What its members start, such as a browser, stays out of it.
HANDLE job_of_children() {
    static const HANDLE job =
        job_with({.BasicLimitInformation = {.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
                                                          JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK}})
            .release();
    return job;
}

win32::Handle job_within(const ChildProcess::Limits& limits) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{.ProcessMemoryLimit = limits.memory_bytes};
    job.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_TIME | JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    job.BasicLimitInformation.PerProcessUserTimeLimit.QuadPart = limits.cpu_seconds * int64_t{10'000'000};
    return job_with(job);
}

struct Launch {
    std::filesystem::path file;
    std::span<const std::string> arguments;
    std::array<HANDLE, 3> streams;
    DWORD flags = 0;
    std::optional<ChildProcess::Limits> limits;
};

// The process has no handles of ours but its streams, and ends when this one does.
int start_process(const Launch& launch) {
    std::filesystem::path program = std::filesystem::absolute(launch.file);
    const std::string extension = lower_case(program.extension().string());
    const bool is_batch_file = extension == ".cmd" || extension == ".bat";  // as npm installs commands
    std::string line = quoted_argument(program.string(), is_batch_file);
    for (const std::string& argument : launch.arguments)
        line += " " + quoted_argument(argument, is_batch_file);
    if (is_batch_file) {
        program = std::filesystem::path(environment_variable("SystemRoot")) / "System32" / "cmd.exe";
        line = fmt::format(R"(cmd.exe /d /e:on /v:off /s /c "{}")", line);
    }

    std::array<HANDLE, 3> streams{};
    std::vector<HANDLE> inherited;
    std::vector<win32::Handle> owners;
    for (size_t index = 0; index < streams.size(); ++index) {
        const HANDLE self = GetCurrentProcess();
        if (launch.streams[index] == INVALID_HANDLE_VALUE ||
            !DuplicateHandle(self, launch.streams[index], self, &streams[index], 0, TRUE,
                             DUPLICATE_SAME_ACCESS))
            continue;
        inherited.push_back(owners.emplace_back(streams[index]).get());
    }
    STARTUPINFOEXW startup{{.cb = sizeof(STARTUPINFOEXW),
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = streams[0],
                            .hStdOutput = streams[1],
                            .hStdError = streams[2]}};
    SIZE_T size = 0;
    InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
    std::vector<std::byte> attributes(size);
    startup.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(attributes.data());
    InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size);
    const bool inherits =
        UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                  inherited.data(), inherited.size() * sizeof(HANDLE), nullptr, nullptr);

    const HANDLE children = job_of_children();
    const win32::Handle limits = launch.limits ? job_within(*launch.limits) : nullptr;
    PROCESS_INFORMATION started{};
    const bool runs = CreateProcessW(program.c_str(), win32::widen(line).data(), nullptr, nullptr, inherits,
                                     launch.flags | CREATE_SUSPENDED | EXTENDED_STARTUPINFO_PRESENT, nullptr,
                                     nullptr, &startup.StartupInfo, &started) &&
                      AssignProcessToJobObject(children, started.hProcess) &&
                      (!limits || AssignProcessToJobObject(limits.get(), started.hProcess));
    const DWORD error = GetLastError();
    DeleteProcThreadAttributeList(startup.lpAttributeList);
    win32::Handle process(started.hProcess);
    const win32::Handle thread(started.hThread);
    if (!runs) {
        if (process) TerminateProcess(process.get(), 1);
        fail(ErrorKind::internal, "cannot run {}: {}", launch.file.string(), win32::describe(error));
    }
    ResumeThread(thread.get());
    return HandleToLong(process.release());
}

// Nothing if it still runs after that time.
std::optional<int> status_within(int process, DWORD milliseconds) {
    DWORD status = 1;
    if (WaitForSingleObject(LongToHandle(process), milliseconds) == WAIT_TIMEOUT) return std::nullopt;
    GetExitCodeProcess(LongToHandle(process), &status);
    return static_cast<int>(status);
}

}  // namespace

// Never in the working folder, where cmd.exe would look first.
std::optional<std::filesystem::path> find_program(const std::string& name) {
    for (const std::string_view entry : split(environment_variable("PATH"), ";")) {
        const std::filesystem::path folder = trimmed(entry, "\"");
        for (const char* extension : {".exe", ".cmd", ".bat"}) {
            std::filesystem::path file = folder / (name + extension);
            if (std::error_code absent; file.is_absolute() && std::filesystem::is_regular_file(file, absent))
                return file;
        }
    }
    return std::nullopt;
}

ChildProcess::ChildProcess(std::span<const char* const> arguments, const Descriptor& input,
                           std::optional<Limits> limits) {
    const std::optional<std::filesystem::path> file = find_program(arguments.front());
    if (!file) fail(ErrorKind::unsupported, "cannot run {}: it is not on the PATH", arguments.front());
    HANDLE ends[2];
    if (!win32::succeeded(CreatePipe(&ends[0], &ends[1], nullptr, 64 << 10))) fail_to("create", "a pipe");
    const win32::Handle writing_end(ends[1]);
    output_ = win32::adopt(ends[0]);
    // Ours may be overlapped, which no program expects.
    const Descriptor plain =
        win32::adopt(ReOpenFile(win32::handle_of(input), GENERIC_READ, win32::share_all, 0));
    if (!output_.is_open() || !plain.is_open()) fail_to("run", *file);
    const std::vector<std::string> words(arguments.begin() + 1, arguments.end() - 1);
    process_ = start_process({*file,
                              words,
                              {win32::handle_of(plain), ends[1], win32::handle_of(messages_)},
                              CREATE_NO_WINDOW,
                              limits});
}

ChildProcess::~ChildProcess() {
    if (process_ == 0) return;
    TerminateProcess(LongToHandle(process_), 1);
    wait();
}

// An anonymous pipe cannot be waited for.
Descriptor ChildProcess::take_output() {
    for (DWORD count = 0;
         PeekNamedPipe(win32::handle_of(output_), nullptr, 0, nullptr, &count, nullptr) && count == 0;)
        Sleep(1);
    return std::move(output_);
}

bool ChildProcess::wait() {
    const bool succeeded = status_within(process_, INFINITE) == 0;
    CloseHandle(LongToHandle(std::exchange(process_, 0)));
    return succeeded;
}

// From ffmpeg 6 on.
const char* ffmpeg_input_name() {
    return "fd:";
}

// A new group of processes ignores Ctrl-C, and can be sent a Ctrl-Break of its own.
Program::Program(const std::filesystem::path& file, std::span<const std::string> arguments,
                 const std::filesystem::path& log)
    : has_log_(!log.empty()) {
    Launch launch{
        file,
        arguments,
        {GetStdHandle(STD_INPUT_HANDLE), GetStdHandle(STD_OUTPUT_HANDLE), GetStdHandle(STD_ERROR_HANDLE)}};
    const Descriptor output = has_log_ ? Descriptor::appending(log) : Descriptor();
    if (has_log_) {
        launch.streams[1] = launch.streams[2] = win32::handle_of(output);
        launch.flags = CREATE_NEW_PROCESS_GROUP;
    }
    process_ = start_process(launch);
}

Program::~Program() {
    constexpr DWORD patience = 70'000;  // a server drains for a minute
    const win32::Handle process(LongToHandle(process_));
    if (exit_status()) return;
    if (has_log_ && GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, GetProcessId(process.get())) &&
        status_within(process_, patience))
        return;
    TerminateProcess(process.get(), 1);
    status_within(process_, INFINITE);
}

std::optional<int> Program::exit_status() {
    if (!status_) status_ = status_within(process_, 0);
    return status_;
}

// The console sends its events to that program too.
int Program::wait() {
    const PHANDLER_ROUTINE ignore_keys = [](DWORD event) -> BOOL {
        return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
    };
    SetConsoleCtrlHandler(ignore_keys, TRUE);
    status_ = status_within(process_, INFINITE);
    SetConsoleCtrlHandler(ignore_keys, FALSE);
    return *status_;
}

}  // namespace taruca
