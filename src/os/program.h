#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace taruca {

// Nothing if no folder on the PATH has it.
std::optional<std::filesystem::path> find_program(const std::string& name);

std::filesystem::path this_program();

// For this process and those that it starts. No other thread may be running.
void set_environment_variable(const std::string& name, const std::string& value);

// Another program, which is asked to end when this object or this process does.
class Program {
public:
    // With a `log` it writes there, and the terminal's keys send it no signals. Otherwise it has the
    // terminal.
    Program(const std::filesystem::path& file, std::span<const std::string> arguments,
            const std::filesystem::path& log = {});
    ~Program();
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;

    // As a shell gives it, or nothing while the program runs.
    std::optional<int> exit_status();

    // Meanwhile Ctrl-C is for that program alone, and a signal to end this process goes to it instead.
    int wait();

private:
    bool has_log_;
    int process_ = 0;  // on Windows a handle, which has 32 bits that count
    std::optional<int> status_;
};

}  // namespace taruca
